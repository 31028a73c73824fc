/* Imports the packages that an image is for, if they have or need native code, with
 * data/packages.py. */
#include "builder/smoke/probes.h"

#include <string.h>

#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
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

static json_t *ensure_entry(json_t *entries, const InventoryFile *file, const InventoryFile *module)
{
    const Package *package = file->owner->package;
    g_autofree char *key = g_strconcat(package->name, " ", module->parent->path, NULL);
    if (!json_object_get(entries, key))
        json_object_set_new(
            entries, key,
            json_pack("{s:o, s:o, s:o, s:o, s:o, s:b, s:b, s:[], s:[]}", "name",
                      json_text(package->name), "version", json_text(package->version), "path",
                      json_text(module->path), "file", json_text(file->path), "folder",
                      json_text(module->parent->path), "native", file->binary != NULL,
                      "after_torch",
                      package_requires(package, "torch") || package_requires(package, "pytorch"),
                      "modules", "extensions"));
    return json_object_get(entries, key);
}

static void add_module(json_t *entry, const InventoryFile *module)
{
    json_array_append_new(json_object_get(entry, "modules"),
                          json_stringn(module->name, strcspn(module->name, ".")));
}

/* The one that a package cannot do without is called _C by custom, or else is its only one. */
static void add_extension(const Smoke *smoke, json_t *entry, const InventoryFile *file)
{
    guint count = 0;
    for (guint i = 0; i < smoke->inventory->binaries->len; i++) {
        const InventoryFile *other = smoke->inventory->binaries->pdata[i];
        count += other->owner == file->owner && binary_extends_framework(other->binary);
    }
    if (count == 1 || g_str_has_prefix(file->name, "_C."))
        json_array_append_new(json_object_get(entry, "extensions"), json_text(file->path));
}

static void add_native_packages(const Smoke *smoke, json_t *entries, GHashTable *native)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < smoke->inventory->binaries->len; i++) {
        const InventoryFile *file = smoke->inventory->binaries->pdata[i];
        if (!file->owner || !strstr(file->path, "-packages/"))
            continue;
        g_hash_table_add(native, file->owner);
        /* Triton comes with PyTorch, and torch.compile fails if it does not know the GPU. */
        bool is_wanted =
            purpose_includes(smoke->purpose, file->owner) ||
            (g_str_equal(file->owner->package->name, "triton") && smoke_has_target(smoke->config));
        const InventoryFile *module = is_wanted ? find_top_module(smoke->inventory, file) : NULL;
        if (!module || is_tried_as_framework(smoke->inventory, file))
            continue;
        json_t *entry = ensure_entry(entries, file, module);
        if (g_hash_table_add(seen, (void *)module))
            add_module(entry, module);
        if (binary_extends_framework(file->binary))
            add_extension(smoke, entry, file);
    }
}

static bool requires_any(const Package *package, GHashTable *others)
{
    GHashTableIter iterator;
    void *other;
    for (g_hash_table_iter_init(&iterator, others);
         g_hash_table_iter_next(&iterator, &other, NULL);)
        if (package_requires(package, ((InventoryPackage *)other)->package->name))
            return true;
    return false;
}

/* The __init__.py of the folder that is named after the package, or else of its only one. */
static const InventoryFile *find_main_module(const Inventory *inventory, const Package *package)
{
    const InventoryFile *only = NULL;
    guint count = 0;
    for (guint i = 0; i < package->files->len; i++) {
        const char *path = package->files->pdata[i];
        const InventoryFile *file =
            g_str_has_suffix(path, "/__init__.py") ? inventory_find(inventory, path) : NULL;
        if (!file || !file->owner || find_top_module(inventory, file) != file->parent)
            continue;
        g_autofree char *name = g_strdelimit(g_ascii_strdown(file->parent->name, -1), "_", '-');
        if (g_str_equal(name, package->name))
            return file;
        only = count++ ? NULL : file;
    }
    return only;
}

json_t *smoke_list_packages(const Smoke *smoke)
{
    json_auto_t *entries = json_object();
    g_autoptr(GHashTable) native = g_hash_table_new(NULL, NULL);
    add_native_packages(smoke, entries, native);
    /* Only its own import tells which of its requirements a package of plain Python loads. */
    for (guint i = 0; i < smoke->purpose->packages->len; i++) {
        const InventoryPackage *asked = smoke->purpose->packages->pdata[i];
        bool is_wanted = !g_hash_table_contains(native, asked) &&
                         requires_any(asked->package, native) &&
                         !package_is_local(smoke->inventory, asked->package);
        const InventoryFile *file =
            is_wanted ? find_main_module(smoke->inventory, asked->package) : NULL;
        if (file && !is_tried_as_framework(smoke->inventory, file))
            add_module(ensure_entry(entries, file, file->parent), file->parent);
    }
    json_t *packages = json_array(), *entry;
    const char *key;
    json_object_foreach (entries, key, entry)
        json_array_append(packages, entry);
    return packages;
}

/* `line` is a word for the outcome, and then the reason. */
static void judge(const Smoke *smoke, const json_t *package, const char *line, ProbeResult *result)
{
    const char *name = json_get_text(package, "name"), *reason = probe_output_skip_word(line);
    bool is_certain = g_str_has_prefix(line, "unfit ") ||
                      (g_str_has_prefix(line, "broken ") &&
                       !(strstr(reason, "shared object") &&
                         startup_may_set_variables(smoke->inventory, smoke->config)));
    bool is_waived = smoke->policy &&
                     (check_policy_find_waiver(smoke->policy, RULE_BROKEN_IMPORT, name, 0) ||
                      check_policy_find_waiver(smoke->policy, RULE_BROKEN_IMPORT, result->path, 0));
    const InventoryFile *file = inventory_find(smoke->inventory, json_get_text(package, "file"));
    bool is_asked = file && purpose_includes(smoke->purpose, file->owner);
    SmokeStatus status = g_str_has_prefix(line, "done ")        ? SMOKE_PASSED
                         : g_str_has_prefix(line, "skip ")      ? SMOKE_SKIPPED
                         : is_certain && is_asked && !is_waived ? SMOKE_FAILED
                                                                : SMOKE_WARNED;
    probe_result_set(result, status, "%s", reason);
    if (!file || status < SMOKE_WARNED || g_str_has_prefix(line, "doubt "))
        return;
    g_autofree char *fix = smoke_advise_on_import(smoke, file->owner->package, reason);
    result->hint = g_strdup_printf("pass --ignore %s:%s if the image does without it, or else %s",
                                   rule_get_name(RULE_BROKEN_IMPORT), name, fix);
}

bool smoke_try_packages(const Smoke *smoke, ProbeRunner *runner, json_t *packages,
                        SmokeReport *report, GError **error)
{
    g_auto(ImportRun) run = { 0 };
    if (!import_run_ask(smoke, runner, PROBE_PACKAGES_SCRIPT, "packages", packages, &run, error))
        return false;

    bool failed = false;
    size_t i;
    const json_t *package;
    json_array_foreach (packages, i, package) {
        g_autofree char *key = g_strdup_printf("package-%zu", i);
        g_autofree char *title =
            g_strjoin(" ", json_get_text(package, "name"), json_get_text(package, "version"), NULL);
        /* The others are in an environment that is not on PATH. */
        if (!run.output || !probe_output_get(run.output, key))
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
