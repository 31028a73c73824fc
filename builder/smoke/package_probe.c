/* Imports the packages that an image is for, if they have native code, with data/packages.py. */
#include "builder/smoke/probes.h"

#include <string.h>

#include "builder/cuda/target.h"
#include "builder/install/python_site.h"
#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "image/config.h"
#include "support/text.h"

/* What a program imports to get at this file: a folder or a file in site-packages. Or NULL. */
static const InventoryFile *find_top_module(const Inventory *inventory, const InventoryFile *file)
{
    while (file->parent && !g_str_has_suffix(file->parent->name, "-packages"))
        file = file->parent;
    /* The others are private, or belong to a namespace, as NVIDIA's libraries do. */
    if (!file->parent || g_str_equal(file->name, "nvidia") ||
        !g_regex_match_simple("^(?!tests?$)[A-Za-z]\\w*(\\.(cpython-[\\w-]+|abi3)\\.so)?$",
                              file->name, G_REGEX_RAW, 0))
        return NULL;
    return !file->children || inventory_find_in(inventory, file, "__init__.py") ? file : NULL;
}

static bool is_tried_as_framework(const Inventory *inventory, const InventoryFile *module)
{
    for (guint i = 0; i < inventory->frameworks->len; i++) {
        const Framework *framework = inventory->frameworks->pdata[i];
        if (!framework->is_ignored && framework->marker->owner &&
            framework->marker->owner == module->owner)
            return true;
    }
    return false;
}

static json_t *ensure_entry(json_t *entries, const Package *package, const InventoryFile *module)
{
    g_autofree char *key = g_strconcat(package->name, " ", module->parent->path, NULL);
    if (!json_object_get(entries, key))
        json_object_set_new(
            entries, key,
            json_pack("{s:o, s:o, s:o, s:o, s:b, s:[]}", "name", json_text(package->name),
                      "version", json_text(package->version), "path", json_text(module->path),
                      "folder", json_text(module->parent->path), "after_torch",
                      package_mentions(package, "torch") || package_mentions(package, "pytorch"),
                      "modules"));
    return json_object_get(entries, key);
}

json_t *smoke_list_packages(const Smoke *smoke)
{
    json_auto_t *entries = json_object();
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < smoke->inventory->binaries->len; i++) {
        const InventoryFile *file = smoke->inventory->binaries->pdata[i];
        /* Triton comes with PyTorch, and torch.compile fails if it does not know the GPU. */
        bool is_wanted = purpose_includes(smoke->purpose, file->owner) ||
                         (file->owner && g_str_equal(file->owner->package->name, "triton") &&
                          smoke_has_target(smoke->config));
        const InventoryFile *module = is_wanted ? find_top_module(smoke->inventory, file) : NULL;
        if (!module || is_tried_as_framework(smoke->inventory, file) ||
            !g_hash_table_add(seen, (void *)module))
            continue;
        json_array_append_new(
            json_object_get(ensure_entry(entries, file->owner->package, module), "modules"),
            json_stringn(module->name, strcspn(module->name, ".")));
    }
    json_t *packages = json_array(), *entry;
    const char *key;
    json_object_foreach (entries, key, entry)
        json_array_append(packages, entry);
    return packages;
}

static json_t *list_capabilities(const json_t *config)
{
    json_t *capabilities = json_array();
    g_autoptr(Target) target = target_from_config(config);
    for (guint i = 0; i < target->nodes->len; i++) {
        const GArray *gpus = ((Node *)target->nodes->pdata[i])->gpus;
        for (guint j = 0; j < gpus->len; j++)
            json_array_append_new(capabilities,
                                  json_integer(g_array_index(gpus, Gpu, j).capability));
    }
    return capabilities;
}

static const char *advise(const char *reason)
{
    static const char *const remedies[][2] = {
        { "libGL.so", "install the system's libgl1 and libglib2.0-0, or a -headless build" },
        { "shared object", "install the package that has this library, or put its folder on "
                           "LD_LIBRARY_PATH" },
        { "numpy", "it was built for NumPy 1: install 'numpy<2', or a later release of it" },
        { "_ARRAY_API", "it was built for NumPy 1: install 'numpy<2', or a later release of it" },
        { "No module named", "install the package that has this module" },
        { "not found", "use a newer base image, or an earlier release of it" },
        { "ptxas", "install a later Triton, with the PyTorch that it belongs to" },
        { "has no library", "install a release that has one" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(remedies); i++)
        if (strstr(reason, remedies[i][0]))
            return remedies[i][1];
    return "install the release of it that was built for the image's framework";
}

/* `line` is a word for the outcome, and then the reason. */
static void judge(const Smoke *smoke, const json_t *package, const char *line, ProbeResult *result)
{
    const char *name = json_get_text(package, "name"), *reason = strchrnul(line, ' ');
    reason += *reason != '\0';
    bool is_certain = g_str_has_prefix(line, "unfit ") ||
                      (g_str_has_prefix(line, "broken ") &&
                       !(strstr(reason, "shared object") &&
                         startup_may_set_variables(smoke->inventory, smoke->config)));
    bool is_waived = smoke->policy &&
                     (check_policy_find_waiver(smoke->policy, RULE_BROKEN_IMPORT, name, 0) ||
                      check_policy_find_waiver(smoke->policy, RULE_BROKEN_IMPORT, result->path, 0));
    const InventoryFile *module = inventory_find(smoke->inventory, result->path);
    const InventoryFile *start =
        inventory_find_in(smoke->inventory, module, "__init__.py") ?: module;
    bool is_asked = start && purpose_includes(smoke->purpose, start->owner);
    SmokeStatus status = g_str_has_prefix(line, "done ")        ? SMOKE_PASSED
                         : g_str_has_prefix(line, "skip ")      ? SMOKE_SKIPPED
                         : is_certain && is_asked && !is_waived ? SMOKE_FAILED
                                                                : SMOKE_WARNED;
    probe_result_set(result, status, "%s", reason);
    if (status == SMOKE_FAILED)
        result->hint = g_strdup_printf("%s; if the image does without it, pass --ignore %s:%s",
                                       advise(reason), rule_get_name(RULE_BROKEN_IMPORT), name);
}

bool smoke_try_packages(const Smoke *smoke, ProbeRunner *runner, json_t *packages,
                        SmokeReport *report, GError **error)
{
    g_autofree char *python =
        python_find_on_path(smoke->rootfs, config_get_env(smoke->config, "PATH"));
    if (!python || !json_array_size(packages))
        return true;
    json_auto_t *request = json_pack("{s:O, s:o}", "packages", packages, "capabilities",
                                     list_capabilities(smoke->config));
    g_autoptr(GBytes) bytes = json_to_bytes(request);
    g_autofree char *text = g_strndup(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    g_autofree char *script = probe_runner_dup_file_path(runner, PROBE_PACKAGES_SCRIPT);
    g_auto(ImportRun) run = { .argv = STRINGS(python, "-B", script, text), .folder = python };
    if (!import_run_start(smoke, runner, &run, error))
        return error_wrap(error, "cannot import the image's packages");
    if (run.outcome.status != 0) {
        g_autofree char *ending = outcome_describe(&run.outcome);
        progress_warn("%s could not try the image's packages: it %s", python, ending);
    }

    bool failed = false;
    size_t i;
    const json_t *package;
    json_array_foreach (packages, i, package) {
        g_autofree char *key = g_strdup_printf("package-%zu", i);
        g_autofree char *title =
            g_strjoin(" ", json_get_text(package, "name"), json_get_text(package, "version"), NULL);
        /* The others are in an environment that is not on PATH. */
        if (!probe_output_get(run.output, key))
            continue;
        ProbeResult *result =
            probe_result_new(PROBE_PACKAGE, title, json_get_text(package, "path"));
        result->cached = run.cached;
        judge(smoke, package, probe_output_get(run.output, key), result);
        failed |= result->status == SMOKE_FAILED;
        smoke_report_take(report, result);
    }
    return failed || import_run_remember(smoke, runner, &run, error);
}
