#include "builder/install/packed_packages.h"

#include <string.h>

#include "builder/layers/packing.h"
#include "builder/sandbox/opens.h"
#include "builder/store/tree_scan.h"
#include "support/file.h"
#include "support/text.h"

typedef struct {
    Digest key;
    json_t *record;
    GString *paths; /* each with its NUL, since there may be hundreds of thousands */
    Digest state;
} InstalledPackage;

struct InstalledPackages {
    GArray *packages;
};

static void installed_package_clear(void *item)
{
    InstalledPackage *package = item;
    json_decref(package->record);
    g_string_free(package->paths, TRUE);
}

InstalledPackages *installed_packages_new(void)
{
    InstalledPackages *installed = g_new0(InstalledPackages, 1);
    installed->packages = g_array_new(FALSE, FALSE, sizeof(InstalledPackage));
    g_array_set_clear_func(installed->packages, installed_package_clear);
    return installed;
}

void installed_packages_free(InstalledPackages *installed)
{
    if (installed)
        g_array_unref(installed->packages);
    g_free(installed);
}

static GString *join_paths(GStrv paths)
{
    GString *joined = g_string_new(NULL);
    for (; *paths; paths++)
        g_string_append_len(joined, *paths, (gssize)strlen(*paths) + 1);
    return joined;
}

/* Any change gives a file another inode or time. Folders are shared, and judged when linking. */
static Digest digest_state(const Tree *tree, const GString *paths)
{
    g_autoptr(Hasher) hasher = hasher_new();
    for (const char *path = paths->str; path < paths->str + paths->len; path += strlen(path) + 1) {
        struct stat file = { 0 };
        if (fstatat(tree->fd, path, &file, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(file.st_mode))
            continue;
        const uint64_t state[] = {
            file.st_ino, (uint64_t)file.st_size, (uint64_t)file.st_mtime, file.st_mode, file.st_uid,
            file.st_gid
        };
        hasher_add(hasher, state, sizeof state);
    }
    return hasher_finish(hasher);
}

void installed_packages_add(InstalledPackages *installed, PackageLabel label, const Tree *tree,
                            GStrv paths)
{
    InstalledPackage package = { *label.key, .paths = join_paths(paths) };
    package.state = digest_state(tree, package.paths);
    package.record =
        json_pack("{s:s, s:o, s:O, s:s}", "installer", origin_get_name(label.origin), "name",
                  json_text(label.name), "conditions", label.conditions, "paths",
                  digest_of_data(package.paths->str, package.paths->len).text);
    g_array_append_val(installed->packages, package);
}

json_t *installed_packages_list(const InstalledPackages *installed, const Tree *draft)
{
    json_t *list = json_object();
    for (guint i = 0; i < installed->packages->len; i++) {
        const InstalledPackage *package = &g_array_index(installed->packages, InstalledPackage, i);
        Digest state = digest_state(draft, package->paths);
        if (digest_equal(&state, &package->state))
            json_object_set(list, package->key.text, package->record);
    }
    return list;
}

json_t *packed_packages_index(const json_t *step)
{
    json_t *index = json_object(), *package;
    const char *key;
    json_object_foreach (json_object_get(step, "packages"), key, package) {
        json_auto_t *record = json_copy(package);
        if (digest_parse(key, &(Digest){ 0 }, NULL) &&
            json_object_set(record, "tree", json_object_get(step, "tree")) == 0)
            json_object_set(index, key, record);
    }
    return index;
}

void cached_package_free(CachedPackage *package)
{
    tree_unref(package->tree);
    g_strfreev(package->paths);
    json_decref(package->conditions);
    g_free(package);
}

/* `records` are those of the wanted packages, by name. */
static Tree *open_step(const Sandbox *sandbox, const Digest *id, json_t *records)
{
    Tree *kept = tree_open(sandbox->store, id);
    g_autoptr(Packing) packing = kept ? NULL : packing_recall(sandbox->store, id, NULL);
    if (!packing)
        return kept;
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    const char *name;
    json_t *record;
    json_object_foreach (records, name, record)
        g_hash_table_add(names, (char *)name);
    packing_keep_packages(packing, names);
    g_autoptr(GError) problem = NULL;
    Tree *unpacked = packing_unpack(sandbox->store, packing, sandbox->rootfs,
                                    sandbox_allows_placeholders(sandbox), &problem);
    if (!unpacked)
        progress_warn("cannot take packages from cached layers: %s", problem->message);
    return unpacked;
}

static void take_packages(Tree *tree, PackageOrigin origin, const json_t *records,
                          GHashTable *found)
{
    g_autoptr(GPtrArray) entries = tree_scan(tree, NULL);
    g_autoptr(GPtrArray) packages = entries ? packages_in_tree(tree, entries, NULL) : NULL;
    g_autoptr(GHashTable) present = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; packages && i < entries->len; i++)
        g_hash_table_add(present, ((Entry *)entries->pdata[i])->path);
    for (guint i = 0; packages && i < packages->len; i++) {
        const Package *package = packages->pdata[i];
        const json_t *record = json_object_get(records, package->name);
        g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
        for (guint j = 0; record && j < package->files->len; j++) {
            if (g_hash_table_contains(present, package->files->pdata[j]))
                g_strv_builder_add(builder, package->files->pdata[j]);
        }
        g_auto(GStrv) paths = g_strv_builder_end(builder);
        g_autoptr(GString) joined = join_paths(paths);
        if (package->origin != origin || g_strcmp0(json_get_text(record, "paths"),
                                                   digest_of_data(joined->str, joined->len).text))
            continue;
        CachedPackage cached = { tree_ref(tree), g_steal_pointer(&paths),
                                 json_incref(json_object_get(record, "conditions")) };
        g_hash_table_insert(found, g_strdup(package->name), g_memdup2(&cached, sizeof cached));
    }
}

GHashTable *packed_packages_open(const Sandbox *sandbox, PackageOrigin origin, GHashTable *keys)
{
    json_auto_t *by_tree = json_object();
    GHashTableIter each;
    void *name, *key;
    for (g_hash_table_iter_init(&each, keys); g_hash_table_iter_next(&each, &name, &key);) {
        json_auto_t *record = store_read_record(sandbox->store, RECORDS_PACKED, key);
        if (json_get_text(record, "tree"))
            json_object_set(json_ensure_object(by_tree, json_get_text(record, "tree")), name,
                            record);
    }
    GHashTable *found =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)cached_package_free);
    const char *text;
    json_t *records;
    json_object_foreach (by_tree, text, records) {
        Digest id;
        g_autoptr(Tree) tree =
            digest_parse(text, &id, NULL) ? open_step(sandbox, &id, records) : NULL;
        if (tree)
            take_packages(tree, origin, records, found);
    }
    return found;
}
