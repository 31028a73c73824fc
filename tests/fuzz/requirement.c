/* The small languages in which things are asked for. The input's first byte, a digit, picks one. */
#include "tests/fuzz/fuzz.h"

#include "builder/install/conda/input.h"
#include "builder/install/conda/spec.h"
#include "builder/install/inputs/record.h"
#include "builder/install/pip/requirements.h"
#include "support/text.h"

static char *none[] = { NULL };

static void try_pip_requirement(const PipRequirement *requirement)
{
    g_autofree char *line = requirement_format(requirement, "/context");
    PROPERTY(!strpbrk(line, "\r\n"));
    if (requirement->url || requirement->path)
        return;
    g_autoptr(PipRequirement) again = requirement_parse(line, NULL);
    PROPERTY(again && !g_strcmp0(again->name, requirement->name) &&
             g_str_equal(again->extras, requirement->extras) &&
             g_str_equal(again->versions, requirement->versions));
}

static void fuzz_pip_file(const char *data, size_t size)
{
    g_free(fuzz_write("requirements.txt", data, size));
    InstallRequest request = { .file = "requirements.txt", .packages = none, .args = none };
    g_autoptr(Inputs) inputs = inputs_new((InputSources){ .context_dir = fuzz_get_folder() });
    InstallContext context = { .sandbox.env = STRINGS("V=1.0"), .inputs = inputs };
    g_autoptr(GError) error = NULL;
    g_autoptr(Requirements) requirements = requirements_read(&request, &context, &error);
    if (!ACCEPTS(requirements))
        return;
    for (guint i = 0; i < requirements->wanted->len; i++)
        try_pip_requirement(requirements->wanted->pdata[i]);
}

static void try_conda_request(const InstallRequest *request)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Inputs) inputs = inputs_new((InputSources){ .context_dir = fuzz_get_folder() });
    g_autoptr(CondaInput) input = conda_input_read(request, NULL, inputs, &error);
    if (!ACCEPTS(input))
        return;
    for (char **spec = input->specs; *spec; spec++) {
        g_autofree char *name = conda_spec_dup_name(*spec);
        g_autofree char *channel = conda_spec_dup_channel(*spec);
        PROPERTY(*name && !strchr(name, '/') && g_str_has_prefix(*spec, channel ?: ""));
    }
    PINS_FOR_EACH (pin, input->urls) {
        g_autofree char *id = conda_package_dup_id(pin);
        PROPERTY(!strpbrk(id, "/\n") && *id != '.');
    }
}

static void try_conda_file(char *name, const char *data, size_t size)
{
    g_free(fuzz_write(name, data, size));
    try_conda_request(
        &(InstallRequest){ .file = name, .packages = none, .channels = none, .args = none });
}

static void fuzz_conda_list(const char *data, size_t size)
{
    try_conda_file("specs.txt", data, size);
}

static void fuzz_conda_environment(const char *data, size_t size)
{
    try_conda_file("environment.yml", data, size);
}

static void fuzz_conda_arguments(const char *text, G_GNUC_UNUSED size_t size)
{
    g_autoptr(GError) error = NULL;
    g_auto(InstallRequest) request = { 0 };
    /* A file would be one that an earlier input left, and the finding would not repeat. */
    if (ACCEPTS(conda_request_parse(text, &request, &error)) && !request.file)
        try_conda_request(&request);
}

static void fuzz_pip_settings(const char *text, G_GNUC_UNUSED size_t size)
{
    g_autoptr(GError) error = NULL;
    json_auto_t *sections = json_object();
    if (!ACCEPTS(pip_conf_parse(text, sections, &error)))
        return;
    const char *name;
    json_t *section;
    json_object_foreach (sections, name, section)
        PROPERTY(json_is_object(section) && strstr(text, name));
}

void fuzz_requirement(const char *data, size_t size)
{
    static FuzzFunction *const languages[] = {
        fuzz_nvidia_require,    fuzz_range,           fuzz_pip_file,     fuzz_conda_list,
        fuzz_conda_environment, fuzz_conda_arguments, fuzz_pip_settings, fuzz_workloads,
    };
    size_t chosen = (size_t)(*data - '0');
    if (chosen < G_N_ELEMENTS(languages))
        languages[chosen](data + 1, size - 1);
}
