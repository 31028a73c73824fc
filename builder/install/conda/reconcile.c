#include "builder/install/conda/reconcile.h"

#include <string.h>

#include "builder/install/conda/spec.h"
#include "support/embed.h"
#include "support/root.h"
#include "support/text.h"

EMBED_FILE(remove_script, "builder/install/conda/data/remove.py");

#define RELOCK_HINT "if the lock file chose it, run 'cukiln lock --update'"

/* A step that only adds programs to an environment at the back of PATH leaves it there. */
static bool takes_over(const CondaSession *session, const json_t *pins)
{
    PINS_FOR_EACH (pin, pins) {
        if (conda_is_python_code(pin))
            return true;
    }
    return session->request->prefix || *session->input->pip || pins_have(pins, "python");
}

static void append_examples(GString *text, const ExistingPackages *existing)
{
    g_autoptr(GPtrArray) names = text_array_new();
    g_autoptr(GList) all = g_hash_table_get_values(existing->packages);
    for (const GList *item = all; item; item = item->next) {
        const ExistingPackage *entry = item->data;
        if (entry->foreign && !existing_package_is_tool(entry))
            text_array_add_once(names, entry->package->name);
    }
    text_array_sort(names);
    for (guint i = 0; i < MIN(names->len, 3); i++)
        g_string_append_printf(text, "%s%s", i ? ", " : " (", (char *)names->pdata[i]);
    if (names->len > 3)
        g_string_append_printf(text, " and %u more", names->len - 3);
    g_string_append(text, names->len ? ")" : "");
}

bool conda_check_python(const CondaSession *session, const ExistingPackages *existing,
                        const json_t *pins, GError **error)
{
    g_autofree char *site = conda_find_site(session);
    const char *version = pins_find(pins, "python").version;
    if (!version && site && takes_over(session, pins))
        version = g_strrstr(site, "/python") + strlen("/python");
    Version coming = version_cut(version_scan(version), 2);
    if (!coming.count || !existing->python.count || version_has_prefix(coming, existing->python))
        return true;

    const VersionText needed = version_format(existing->python);
    g_autoptr(GString) lost = g_string_new("the packages ");
    if (existing->inherits)
        g_string_append_printf(lost, "of %s", existing->hidden);
    else
        g_string_append_printf(lost, "that pip put in %s", session->prefix->path);
    append_examples(lost, existing);
    error_set(error, ERROR_USAGE,
              "the step puts Python %s first on PATH, which cannot use %s: they are for Python %s",
              version_format(coming).text, lost->str, needed.text);
    return error_hint(error,
                      "ask for python=%s, or start from a base with Python %s; " RELOCK_HINT
                      ". To do without those packages, give the step 'python=%s', a new 'prefix' "
                      "and 'env: {PATH: \"PREFIX/bin:$PATH\"}'",
                      needed.text, version_format(coming).text, version_format(coming).text);
}

static bool check_replacement(const ExistingPackage *old, const Package *new, GError **error)
{
    Version was = version_scan(old->package->version), is = version_scan(new->version);
    const char *broken = old->held && version_compare(was, is) != 0 ? "" : NULL;
    for (char **versions = old->pinned; versions && *versions; versions++)
        broken = python_version_meets(new->version, *versions) ? broken : *versions;
    if (!broken)
        return true;
    error_set(error, ERROR_USAGE, "conda's %s %s would take the place of %s, which %s%s%s",
              new->name, new->version, old->package->version,
              *broken ? "a pip step pinned as " : "pip installed", *broken ? new->name : "",
              broken);
    return error_hint(error, "ask both installers for the same version; " RELOCK_HINT);
}

static void list_leftovers(const CondaSession *session, const Package *old, GHashTable *owners,
                           json_t *leftovers)
{
    g_autoptr(GPtrArray) files = python_site_list_files(session->context->sandbox.rootfs, old);
    for (guint i = 0; i < files->len; i++) {
        if (!g_hash_table_contains(owners, files->pdata[i]))
            json_array_append_new(leftovers, json_sprintf("/%s", (char *)files->pdata[i]));
    }
}

/* Folders that end up empty go too. The prefix must have a Python. */
static bool remove_files(const CondaSession *session, const json_t *paths, GError **error)
{
    if (!json_array_size(paths))
        return true;
    g_autofree char *python = g_build_filename(session->prefix->path, "bin/python", NULL);
    return conda_session_write_json(session, "remove.json", paths, error) &&
           conda_session_run(
               session, STRINGS(python, "-BSE", "-c", remove_script, CONDA_LENT_DIR "/remove.json"),
               NULL, error);
}

/* By the names in the packages' own metadata, which conda's names only suggest. */
static bool settle_replaced(const CondaSession *session, const ExistingPackages *existing,
                            const json_t *pins, const char *site, GError **error)
{
    g_autoptr(GPtrArray) records = conda_list_packages(session);
    g_autoptr(GHashTable) owners = package_owners_new(records);
    g_autoptr(GPtrArray) present = python_site_list(session->rootfs, site);
    json_auto_t *leftovers = json_array();
    for (guint i = 0; i < present->len; i++) {
        const Package *new = present->pdata[i];
        const Package *owner = g_hash_table_lookup(owners, new->metadata);
        const ExistingPackage *old = g_hash_table_lookup(existing->packages, new->name);
        if (!old || !owner || !pins_have(pins, owner->name))
            continue;
        if (!check_replacement(old, new, error))
            return false;
        if (old->foreign)
            progress_note("conda's %s %s takes the place of %s", new->name, new->version,
                          old->package->version);
        if (old->foreign && old->inside)
            list_leftovers(session, old->package, owners, leftovers);
    }
    return remove_files(session, leftovers, error);
}

/* torchrun, say, must start the Python that has the packages of both. */
static bool copy_command(const CondaSession *session, const char *path, GError **error)
{
    g_autofree char *folder = root_dup_parent(path);
    g_autofree char *copy =
        g_build_filename(session->prefix->path, "bin", root_get_leaf(path), NULL);
    if (!g_str_has_suffix(folder, "/bin") || strstr(folder, "-packages/") ||
        rootfs_exists(session->rootfs, copy))
        return true;
    g_autofree char *script = rootfs_read_text(session->rootfs, path, NULL);
    g_autoptr(GRegex) interpreter = g_regex_new("^#!\\s*/\\S*/python[\\d.]*", G_REGEX_RAW, 0, NULL);
    if (!script || !g_regex_match(interpreter, script, 0, NULL))
        return true;
    g_autofree char *line = g_strdup_printf("#!%s/bin/python", session->prefix->path);
    g_autofree char *text = g_regex_replace_literal(interpreter, script, -1, 0, line, 0, NULL);
    return conda_session_add_file(session, copy, text, 0755, error);
}

static bool copy_commands(const CondaSession *session, const ExistingPackages *existing,
                          GError **error)
{
    g_autoptr(GList) all = g_hash_table_get_values(existing->packages);
    g_autoptr(GPtrArray) files = text_array_new();
    for (const GList *item = all; item; item = item->next) {
        const ExistingPackage *entry = item->data;
        g_autoptr(GPtrArray) own =
            entry->inside ? NULL : python_site_list_files(session->rootfs, entry->package);
        for (guint i = 0; own && i < own->len; i++) {
            if (strstr(own->pdata[i], "/bin/"))
                g_ptr_array_add(files, g_strdup(own->pdata[i]));
        }
    }
    text_array_sort(files);
    for (guint i = 0; i < files->len; i++) {
        if (!copy_command(session, files->pdata[i], error))
            return false;
    }
    return true;
}

/* A plain list of folders would pass over their own .pth files, and so editable projects. */
static bool write_pth_file(const CondaSession *session, const ExistingPackages *existing,
                           const char *site, GError **error)
{
    g_autofree char *path = g_build_filename(site, CONDA_PTH_FILE, NULL);
    g_autofree char *old = rootfs_read_text(session->rootfs, path, NULL);
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "# %s\n", existing->hidden);
    for (char **folder = existing->site.folders; *folder; folder++) {
        g_autofree char *real = rootfs_resolve(session->rootfs, *folder, NULL);
        json_auto_t *string = json_text(*folder);
        g_autofree char *literal = json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
        if (g_strcmp0(real, site) != 0)
            g_string_append_printf(text, "import site; site.addsitedir(%s)\n", literal);
    }
    if (g_strcmp0(old, text->str) == 0)
        return true;
    progress_note("%s/bin/python also has the packages of %s", session->prefix->path,
                  existing->hidden);
    return conda_session_add_file(session, path, text->str, 0644, error);
}

bool conda_reconcile(const CondaSession *session, const ExistingPackages *existing,
                     const json_t *pins, bool *first, GError **error)
{
    g_autofree char *site = conda_find_site(session);
    bool listed = conda_prefix_is_on_path(session->prefix, session->context->config);
    bool hides = site && existing->hidden && takes_over(session, pins);
    *first = hides || session->request->prefix || (!listed && !(site && existing->inherits));
    if (site && g_hash_table_size(existing->packages) &&
        !settle_replaced(session, existing, pins, site, error))
        return false;
    return !hides || !existing->inherits ||
           (write_pth_file(session, existing, site, error) &&
            copy_commands(session, existing, error));
}
