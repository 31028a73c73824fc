/* What cukiln itself reads of a project's manifest and lock file. */
#include "tests/fuzz/fuzz.h"

#include "builder/install/conda/locks.h"
#include "builder/install/conda/spec.h"
#include "builder/install/pip/pins.h"
#include "builder/install/pip/variants.h"
#include "builder/install/renv.h"

static void try_conda_lock(const char *text, const Target *target)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(YamlNode) root = conda_lock_parse("pixi.lock", text, &error);
    g_auto(LockedEnvironment) environment = { 0 };
    if (!ACCEPTS(root) || !conda_lock_get_format(root) ||
        !ACCEPTS(conda_lock_read(root, NULL, NULL, NULL, &environment, &error)))
        return;
    PINS_FOR_EACH (pin, environment.conda)
        PROPERTY(conda_pin_check(pin, NULL));
    /* These become lines of a requirements file. */
    PINS_FOR_EACH (pin, environment.pip)
        PROPERTY(!strpbrk(pin.name, " \n") && !strpbrk(pin.url ?: "", " \n"));
    conda_lock_judge(&environment, target, &(Pin){ 0 });
    conda_lock_choose_environment(root, target);
}

static void try_python(const char *text, const Target *target)
{
    g_autoptr(GError) error = NULL;
    g_auto(Variant) variant = pip_choose_variant(text, text, target);
    PROPERTY(!variant.name || strstr(text, variant.name));
    pyproject_allows_python(text, "3.12.1");
    g_auto(GStrv) parts = pip_pylock_split(text);
    g_autoptr(Network) network = network_new();
    PipJob job = { .sandbox.network = network };
    json_auto_t *pins = pip_pins_from_lock(&job, parts, PIP_CONTEXT_DIR, &error);
    if (ACCEPTS(pins))
        pip_judge_pins(pins, target, &(Pin){ 0 });
}

void fuzz_project(const char *data, G_GNUC_UNUSED size_t size)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Target) target = target_new();
    Node *node = target_add_node(target);
    PROPERTY(node_set_driver(node, "535", NULL) && node_add_gpu(node, "T4", NULL));
    target_finish(target);
    try_conda_lock(data, target);
    try_python(data, target);

    g_auto(RenvLock) lock = { 0 };
    if (ACCEPTS(renv_lock_parse(&lock, "renv.lock", data, &error)))
        g_free(renv_lock_dup_places(&lock));
}
