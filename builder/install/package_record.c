#include "builder/install/package_record.h"

#include "builder/store/fingerprint.h"
#include "builder/store/tree_scan.h"
#include "image/entry.h"
#include "support/root.h"
#include "support/text.h"

static void add_if_unusual(Hasher *hasher, const PackageGround *ground, const char *folder)
{
    struct stat status;
    const Tree *tree = rootfs_find(ground->rootfs, folder, &status);
    g_autoptr(Entry) entry = tree ? tree_read_entry(tree, folder, NULL) : NULL;
    if (!entry || (entry->mode == 0755 && entry->uid == ground->installer->uid &&
                   entry->gid == ground->installer->gid && !entry->xattrs))
        return;
    entry->mtime = 0;
    fingerprint_add_metadata(hasher, entry);
}

/*
 * Sums up the image's folders on the way to `paths`, where they are not as the installer would
 * make them. A package's tree has copies of those, and they may hand down a group or an ACL.
 */
static Digest digest_unusual_folders(const PackageGround *ground, GStrv paths)
{
    g_autoptr(Hasher) hasher = hasher_new();
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (char **path = paths; *path; path++) {
        for (const char *slash = strchr(*path, '/'); slash; slash = strchr(slash + 1, '/')) {
            char *folder = g_strndup(*path, (gsize)(slash - *path));
            if (g_hash_table_add(seen, folder))
                add_if_unusual(hasher, ground, folder);
        }
    }
    return hasher_finish(hasher);
}

CachedPackage *cached_package_recall(const Store *store, const Digest *key,
                                     const PackageGround *ground)
{
    json_auto_t *record = store_read_record(store, RECORDS_PACKAGES, key);
    g_auto(GStrv) paths = json_to_strv(json_object_get(record, "paths"));
    Digest id, folders = digest_unusual_folders(ground, paths);
    bool fits = g_strcmp0(json_get_text(record, "folders"), folders.text) == 0 &&
                digest_parse(json_get_text(record, "tree"), &id, NULL);
    Tree *tree = fits ? tree_open(store, &id) : NULL;
    if (!tree)
        return NULL;
    CachedPackage *package = g_new0(CachedPackage, 1);
    *package = (CachedPackage){ tree, g_steal_pointer(&paths) };
    return package;
}

void cached_package_free(CachedPackage *package)
{
    tree_unref(package->tree);
    g_strfreev(package->paths);
    g_free(package);
}

/* The line of a wheel's RECORD, with its hash, for one of its files. */
static char *dup_wheel_claim(const Rootfs *stack, const Package *package, const char *path)
{
    if (package->origin != ORIGIN_PIP || !root_contains(package->home, path))
        return NULL;
    g_autofree char *record = rootfs_read_text(stack, package->metadata, NULL);
    g_autofree char *start = g_strconcat(path + strlen(package->home) + 1, ",", NULL);
    g_auto(GStrv) lines = text_split_lines(record ?: "");
    for (char **line = lines; *line; line++) {
        /* Without a hash, only bytecode is known to be the same: its source has a line too. */
        if (g_str_has_prefix(*line, start))
            return (*line)[strlen(start)] != ',' || g_str_has_suffix(path, ".pyc") ? g_strdup(*line)
                                                                                   : NULL;
    }
    return NULL;
}

/* NVIDIA's wheels all ship the same nvidia/__init__.py, which is no dispute. */
static GHashTable *find_disputed_paths(const Rootfs *stack, const GPtrArray *packages)
{
    g_autoptr(GHashTable) owners = package_owners_new(packages);
    GHashTable *disputed = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < packages->len; i++) {
        const Package *package = packages->pdata[i];
        for (guint j = 0; j < package->files->len; j++) {
            char *path = package->files->pdata[j];
            const Package *first = g_hash_table_lookup(owners, path);
            if (first == package)
                continue;
            g_autofree char *ours = dup_wheel_claim(stack, package, path);
            g_autofree char *theirs = dup_wheel_claim(stack, first, path);
            if (!ours || g_strcmp0(ours, theirs) != 0)
                g_hash_table_add(disputed, path);
        }
    }
    return disputed;
}

static json_t *list_whole_package(const Rootfs *stack, const Package *package, GHashTable *written,
                                  GHashTable *disputed)
{
    json_auto_t *paths = json_array();
    for (guint i = 0; i < package->files->len; i++) {
        const char *path = package->files->pdata[i];
        /* Bytecode that failed to compile is listed but nowhere; a file behind a link is not ours.
         */
        if (g_hash_table_contains(disputed, path) ||
            (!g_hash_table_contains(written, path) && rootfs_exists(stack, path)))
            return NULL;
        if (g_hash_table_contains(written, path))
            json_array_append_new(paths, json_text(path));
    }
    return json_incref(paths);
}

bool cached_packages_record(const Store *store, const Rootfs *stack, const GPtrArray *entries,
                            PackageOrigin origin, GHashTable *keys, const PackageGround *ground,
                            GError **error)
{
    const Tree *tree = stack->trees->pdata[stack->trees->len - 1];
    g_autoptr(GPtrArray) packages = packages_in_tree(tree, entries, error);
    if (!packages)
        return false;
    g_autoptr(GHashTable) disputed = find_disputed_paths(stack, packages);
    g_autoptr(GHashTable) written = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        if (entry->kind != ENTRY_WHITEOUT)
            g_hash_table_add(written, entry->path);
    }

    for (guint i = 0; i < packages->len; i++) {
        const Package *package = packages->pdata[i];
        const Digest *key = g_hash_table_lookup(keys, package->name);
        if (!key || package->origin != origin)
            continue;
        json_t *paths = list_whole_package(stack, package, written, disputed);
        if (!paths)
            continue;
        g_auto(GStrv) list = json_to_strv(paths);
        Digest folders = digest_unusual_folders(ground, list);
        json_auto_t *record = json_pack("{s:s, s:o, s:s}", "tree", tree->id.text, "paths", paths,
                                        "folders", folders.text);
        if (!store_write_record(store, RECORDS_PACKAGES, key, record, error))
            return false;
    }
    return true;
}
