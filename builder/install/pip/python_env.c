#include "builder/install/pip/python_env.h"

#include <string.h>

#include "builder/cuda/version.h"
#include "builder/install/conda/prefix.h"
#include "builder/install/conda/spec.h"
#include "builder/install/python_site.h"
#include "image/config.h"
#include "support/progress.h"
#include "support/text.h"

#define SOLVING_PREFIX "/opt/cukiln-solving"

static char *find_program(const Rootfs *rootfs, const char *const *env)
{
    g_autofree char *on_path = python_find_on_path(rootfs, g_environ_getenv((GStrv)env, "PATH"));
    g_autofree char *marker = on_path ? g_canonicalize_filename("../../pyvenv.cfg", on_path) : NULL;
    if (marker && rootfs_exists(rootfs, marker))
        return g_steal_pointer(&on_path);

    g_autoptr(CondaPrefix) prefix = conda_prefix_find(rootfs, env, NULL);
    g_autofree char *conda = g_build_filename(prefix->path, "bin/python", NULL);
    return prefix->exists && rootfs_exists(rootfs, conda) ? g_steal_pointer(&conda)
                                                          : g_steal_pointer(&on_path);
}

/* Whether `program` is a conda Python of the same minor version. */
static bool is_conda_python(const Rootfs *rootfs, const char *program, const char *version)
{
    g_autofree char *record = g_strdup_printf(
        "../../conda-meta/python-%s.*", version_format(version_cut(version_scan(version), 2)).text);
    g_autofree char *pattern = g_canonicalize_filename(record, program);
    g_autoptr(GPtrArray) records = rootfs_glob(rootfs, pattern);
    return records->len > 0;
}

static void request_python(InstallRequest *request, const char *version)
{
    g_autofree char *spec = g_strconcat("python=", version, NULL);
    request->installer = &conda_installer;
    strv_append(&request->packages, spec);
    strv_extend(&request->channels, NULL);
    strv_extend(&request->args, NULL);
}

/* `pins` are those of this Python alone, if they are known. */
static char *install_for_solving(const InstallContext *context, Pin pin, const json_t *pins,
                                 GError **error)
{
    progress_note("fetching Python %s alone, to solve with", pin.version);
    g_auto(InstallRequest) request = { .prefix = g_strdup(SOLVING_PREFIX) };
    request_python(&request, pin.version);
    strv_extend(&request.channels, STRINGS(pin.channel));
    json_auto_t *config = json_deep_copy(context->config);
    InstallContext aside = *context;
    aside.config = config;
    aside.python = NULL;
    aside.pins = pins;
    aside.planned = NULL;
    aside.sandbox.user = NULL;
    return conda_installer.install(&request, &aside, error) ? g_strdup(SOLVING_PREFIX "/bin/python")
                                                            : NULL;
}

static bool provide(PythonEnv *python, const InstallContext *context, bool solving, GError **error)
{
    if (!context->python) {
        error_set(error, ERROR_USAGE, "the image has no Python for pip to install into");
        return error_hint(error, "add 'python: 3.12' to the recipe, or install one in an earlier "
                                 "step, as with 'apt: [python3]'");
    }
    g_auto(InstallRequest) request = { 0 };
    request_python(&request, context->python);
    json_auto_t *pins = pins_select(context->pins, "conda");
    InstallContext conda = *context;
    conda.pins = json_array_size(pins) ? pins : NULL;
    if (solving)
        return (python->conda_pins = conda_installer.solve(&request, &conda, error)) != NULL;

    progress_note("the image has no Python, so conda installs %s", context->python);
    if (!conda_installer.install(&request, &conda, error))
        return false;
    g_autoptr(Rootfs) rootfs = rootfs_extend(context->sandbox.rootfs, context->sandbox.draft);
    g_autoptr(CondaPrefix) prefix = conda_prefix_find(rootfs, context->sandbox.env, NULL);
    python->program = g_build_filename(prefix->path, "bin/python", NULL);
    return true;
}

static const json_t *get_conda_plan(const PythonEnv *python, const InstallContext *context)
{
    return python->conda_pins ?: json_object_get(context->planned, "conda");
}

static bool find_or_provide(PythonEnv *python, const InstallContext *context, bool solving,
                            GError **error)
{
    g_autoptr(Rootfs) rootfs = rootfs_extend(context->sandbox.rootfs, context->sandbox.draft);
    python->program = find_program(rootfs, context->sandbox.env);
    if (!python->program && !pins_have(get_conda_plan(python, context), "python") &&
        !provide(python, context, solving, error))
        return false;

    Pin planned = pins_find(get_conda_plan(python, context), "python");
    if (planned.json &&
        !(python->program && is_conda_python(rootfs, python->program, planned.version))) {
        g_free(python->program);
        python->program = install_for_solving(context, planned, python->conda_pins, error);
    }
    return python->program != NULL;
}

PythonEnv *python_env_open(const InstallContext *context, bool solving, GError **error)
{
    g_autoptr(PythonEnv) python = g_new0(PythonEnv, 1);
    if (!find_or_provide(python, context, solving, error))
        return NULL;

    g_autoptr(Rootfs) rootfs = rootfs_extend(context->sandbox.rootfs, context->sandbox.draft);
    g_autofree char *programs = g_path_get_dirname(python->program);
    struct stat status;
    if (!rootfs_stat(rootfs, programs, &status, error))
        return NULL;
    python->owner = g_strdup_printf("%u:%u", status.st_uid, status.st_gid);

    /* An entrypoint may be what activates it, and builds look for its tools on PATH. */
    strv_extend(&python->env, context->sandbox.env);
    const char *before = g_environ_getenv(python->env, "PATH") ?: DEFAULT_PATH;
    g_auto(GStrv) folders = g_strsplit(before, ":", 0);
    g_autofree char *path = g_strconcat(programs, ":", before, NULL);
    if (!g_strv_contains((const char *const *)folders, programs))
        python->env = g_environ_setenv(python->env, "PATH", path, TRUE);
    return g_steal_pointer(&python);
}

void python_env_free(PythonEnv *python)
{
    if (!python)
        return;
    g_free(python->program);
    g_free(python->owner);
    g_strfreev(python->env);
    json_decref(python->conda_pins);
    g_free(python);
}

bool python_env_check_version(const InstallContext *context, const char *program,
                              const char *version, GError **error)
{
    if (!context->python ||
        version_has_prefix(version_scan(version), version_scan(context->python)))
        return true;
    error_set(error, ERROR_USAGE, "the recipe says 'python: %s', but the image's %s is Python %s",
              context->python, program, version);
    return error_hint(error,
                      "'python' is for a base that has none: remove it, or put the step "
                      "'conda: [python=%s]' before this one",
                      context->python);
}

json_t *python_env_list_planned(const PythonEnv *python, const InstallContext *context)
{
    json_t *planned = json_object();
    PINS_FOR_EACH (pin, get_conda_plan(python, context)) {
        g_autofree char *indexed = python_dup_index_name(pin.name);
        if (pin.removed || (conda_is_python_code(pin) && !g_str_equal(pin.name, "python")))
            json_object_set_new(planned, indexed, json_text(pin.removed ? "" : pin.version));
    }
    PINS_FOR_EACH (pin, json_object_get(context->planned, "pip"))
        json_object_set_new(planned, pin.name, json_text(pin.version));
    return planned;
}
