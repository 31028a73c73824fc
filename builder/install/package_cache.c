#include "builder/install/package_cache.h"

#include "builder/install/overlaps.h"
#include "builder/store/account.h"
#include "builder/store/disk.h"
#include "builder/store/fingerprint.h"
#include "builder/store/tree_access.h"
#include "builder/store/tree_merge.h"
#include "builder/store/tree_normalise.h"
#include "builder/store/tree_scan.h"
#include "builder/store/tree_write.h"
#include "image/entry.h"
#include "support/file.h"
#include "support/parallel.h"
#include "support/root.h"
#include "support/text.h"

/* What the packages are installed over, and by whom. */
typedef struct {
    Rootfs *rootfs;
    Account *installer;
} PackageDestination;

static void add_if_unusual(Hasher *hasher, const PackageDestination *destination,
                           const char *folder)
{
    struct stat status;
    const Tree *tree = rootfs_find(destination->rootfs, folder, &status);
    g_autoptr(Entry) entry = tree ? tree_read_entry(tree, folder, NULL) : NULL;
    if (!entry || (entry->mode == 0755 && entry->uid == destination->installer->uid &&
                   entry->gid == destination->installer->gid && !entry->xattrs))
        return;
    entry->mtime = 0;
    fingerprint_add_metadata(hasher, entry);
}

/*
 * Sums up the image's folders on the way to `paths`, where they are not as the installer would
 * make them. A package's tree has copies of those, and they may hand down a group or an ACL.
 */
static Digest digest_unusual_folders(const PackageDestination *destination, GStrv paths)
{
    g_autoptr(Hasher) hasher = hasher_new();
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (char **path = paths; *path; path++) {
        for (const char *slash = strchr(*path, '/'); slash; slash = strchr(slash + 1, '/')) {
            char *folder = g_strndup(*path, (gsize)(slash - *path));
            if (g_hash_table_add(seen, folder))
                add_if_unusual(hasher, destination, folder);
        }
    }
    return hasher_finish(hasher);
}

/* NULL unless the store has the record and its tree. */
static CachedPackage *cached_package_recall(const Store *store, const Digest *key)
{
    json_auto_t *record = store_read_record(store, RECORDS_PACKAGES, key);
    Digest id;
    Tree *tree =
        digest_parse(json_get_text(record, "tree"), &id, NULL) ? tree_open(store, &id) : NULL;
    if (!tree)
        return NULL;
    CachedPackage package = { tree, json_to_strv(json_object_get(record, "paths")),
                              json_incref(json_object_get(record, "conditions")) };
    return g_memdup2(&package, sizeof package);
}

typedef struct {
    const PackageOrder *order;
    InstalledPackages *installed; /* may be NULL */
    const TreeListener *listener;
    const Store *store;
    Tree *draft;
    Rootfs *stack; /* the step's rootfs, under the trees that are set aside meanwhile */
    PackageDestination destination;
    GHashTable *keys;   /* name -> Digest */
    GHashTable *cached; /* name -> CachedPackage; one that clashes is dropped */
} Reuse;

static void reuse_clear(Reuse *reuse)
{
    rootfs_free(reuse->stack);
    rootfs_free(reuse->destination.rootfs);
    account_free(reuse->destination.installer);
    g_hash_table_unref(reuse->keys);
    g_hash_table_unref(reuse->cached);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reuse, reuse_clear)

static bool set_aside(Reuse *reuse, GError **error)
{
    Tree *aside = tree_set_aside(reuse->draft, reuse->store, error);
    if (aside)
        g_ptr_array_add(reuse->stack->trees, aside);
    return aside != NULL;
}

static Tree *top_of(const Reuse *reuse)
{
    return reuse->stack->trees->pdata[reuse->stack->trees->len - 1];
}

/* Whether installing it here would give other files. */
static gboolean misfits(G_GNUC_UNUSED void *name, void *item, void *context)
{
    const CachedPackage *package = item;
    const Reuse *reuse = context;
    const char *rival;
    json_t *its_key;
    json_object_foreach (json_object_get(package->conditions, "rivals"), rival, its_key) {
        const Digest *key = g_hash_table_lookup(reuse->keys, rival);
        if (!key || g_strcmp0(key->text, json_string_value(its_key)) != 0)
            return true;
    }
    return g_strcmp0(json_get_text(package->conditions, "folders"),
                     digest_unusual_folders(&reuse->destination, package->paths).text) != 0;
}

static void recall_packages(const Reuse *reuse, Sandbox sandbox)
{
    g_autoptr(GHashTable) unknown = g_hash_table_new(g_str_hash, g_str_equal);
    GHashTableIter each;
    void *name, *value;
    for (g_hash_table_iter_init(&each, reuse->keys);
         g_hash_table_iter_next(&each, &name, &value);) {
        CachedPackage *package = cached_package_recall(reuse->store, value);
        if (package)
            g_hash_table_insert(reuse->cached, g_strdup(name), package);
        else
            g_hash_table_insert(unknown, name, value);
    }
    sandbox.rootfs = reuse->stack;
    g_autoptr(GHashTable) packed = packed_packages_open(&sandbox, reuse->order->origin, unknown);
    for (g_hash_table_iter_init(&each, packed); g_hash_table_iter_next(&each, &name, &value);) {
        g_hash_table_insert(reuse->cached, name, value);
        g_hash_table_iter_steal(&each);
    }
    g_hash_table_foreach_remove(reuse->cached, misfits, (void *)reuse);
}

static bool make_keys(Reuse *reuse, GError **error)
{
    Account *account = account_lookup(reuse->stack, reuse->order->user, error);
    if (!account)
        return false;
    reuse->destination = (PackageDestination){ rootfs_extend(reuse->stack, NULL), account };
    /* A setgid folder hands its group down to all that is made in it. */
    struct stat home = { 0 };
    rootfs_stat(reuse->stack, reuse->order->home, &home, NULL);
    json_int_t inherited_group = home.st_mode & S_ISGID ? (json_int_t)home.st_gid : -1;

    const char *name;
    json_t *identity;
    json_object_foreach ((json_t *)reuse->order->identities, name, identity) {
        json_auto_t *everything = json_pack("[i, s, o, I, I, I, O]", STEP_SEMANTICS,
                                            origin_get_name(reuse->order->origin),
                                            json_text(reuse->order->home), (json_int_t)account->uid,
                                            (json_int_t)account->gid, inherited_group, identity);
        Digest key = digest_of_json(everything);
        g_hash_table_insert(reuse->keys, (char *)name, g_memdup2(&key, sizeof key));
    }
    return true;
}

static gboolean holds_path(G_GNUC_UNUSED void *name, void *package, void *path)
{
    for (char **held = ((CachedPackage *)package)->paths; *held; held++) {
        if (root_contains(path, *held))
            return true;
    }
    return false;
}

/* Whether two trees that both have `path` disagree about it. */
static bool clash(const Reuse *reuse, const Tree *a, const Tree *b, const char *path)
{
    Digest sums[2];
    const Tree *trees[] = { a, b };
    for (int i = 0; i < 2; i++) {
        g_autoptr(Entry) entry = tree_read_entry(trees[i], path, NULL);
        g_autoptr(Hasher) hasher = hasher_new();
        if (!entry || !fingerprint_add(hasher, reuse->store, trees[i], path, entry, NULL))
            return true;
        sums[i] = hasher_finish(hasher);
    }
    return !digest_equal(&sums[0], &sums[1]);
}

/* A folder that the image has already stays as it is there. */
static bool link_directory(const Reuse *reuse, const Tree *source, const char *path,
                           TreeWriter *writer)
{
    struct stat status;
    if (fstatat(reuse->draft->fd, root_at(path), &status, AT_SYMLINK_NOFOLLOW) == 0)
        return S_ISDIR(status.st_mode);
    g_autofree char *parent = root_dup_parent(path);
    const Tree *existing = rootfs_find(reuse->stack, path, &status);
    g_autoptr(Entry) entry = tree_read_entry(existing ?: source, path, NULL);
    return entry && entry->kind == ENTRY_DIRECTORY &&
           link_directory(reuse, source, parent, writer) &&
           tree_writer_add(writer, entry, NULL, NULL);
}

static bool link_path(const Reuse *reuse, const Tree *source, const char *path, TreeWriter *writer,
                      GHashTable *directories)
{
    /* Each folder is checked from the top down, so that no link is ever followed. */
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        char *directory = g_strndup(path, (gsize)(slash - path));
        if (g_hash_table_add(directories, directory) &&
            !link_directory(reuse, source, directory, writer))
            return false;
    }
    if (linkat(source->fd, path, reuse->draft->fd, path, 0) == 0)
        return true;
    struct stat status;
    if (fstatat(source->fd, path, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode))
        return link_directory(reuse, source, path, writer);
    return !clash(reuse, source, reuse->draft, path);
}

/* Fills the draft with the cached packages. Gives the first path that will not go in, or NULL. */
static const char *link_cached(const Reuse *reuse, TreeWriter *writer)
{
    g_autoptr(GHashTable) directories =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GList) packages = g_hash_table_get_values(reuse->cached);
    for (const GList *item = packages; item; item = item->next) {
        const CachedPackage *package = item->data;
        for (char **path = package->paths; *path; path++) {
            if (!link_path(reuse, package->tree, *path, writer, directories))
                return *path;
        }
    }
    return NULL;
}

static bool discard_draft(const Reuse *reuse, GError **error)
{
    g_autoptr(Tree) discarded = tree_set_aside(reuse->draft, reuse->store, error);
    return discarded != NULL;
}

static bool gather_cached(Reuse *reuse, GError **error)
{
    for (;;) {
        g_autoptr(TreeWriter) writer = tree_writer_new(reuse->draft);
        g_autofree char *obstacle = g_strdup(link_cached(reuse, writer));
        if (!obstacle)
            return tree_writer_finish(writer, reuse->stack, error);
        g_hash_table_foreach_remove(reuse->cached, holds_path, obstacle);
        if (!discard_draft(reuse, error))
            return false;
    }
}

/* Drops the cached packages that the installer wrote over, and says whether there were any. */
static bool drop_overwritten(Reuse *reuse, const GPtrArray *entries)
{
    guint dropped = 0;
    for (guint i = 0; g_hash_table_size(reuse->cached) && i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        struct stat status;
        if (fstatat(top_of(reuse)->fd, entry->path, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            (entry->kind == ENTRY_DIRECTORY && S_ISDIR(status.st_mode)))
            continue;
        if (entry->kind == ENTRY_WHITEOUT || entry->kind == ENTRY_OPAQUE ||
            clash(reuse, reuse->draft, top_of(reuse), entry->path))
            dropped += g_hash_table_foreach_remove(reuse->cached, holds_path, entry->path);
    }
    return dropped > 0;
}

static json_t *list_missing(const Reuse *reuse)
{
    json_t *missing = json_array();
    PINS_FOR_EACH (pin, reuse->order->pins) {
        if (!g_hash_table_contains(reuse->cached, pin.name))
            json_array_append(missing, pin.json);
    }
    return missing;
}

/* uv makes a wheel's empty folders, as pip does not. No record lists them, so no reuse could. */
static void remove_empty_folders(const Reuse *reuse, GPtrArray *entries)
{
    for (guint i = entries->len; reuse->order->origin == ORIGIN_PIP && i-- > 0;) {
        const Entry *entry = entries->pdata[i];
        if (entry->kind == ENTRY_DIRECTORY && strstr(entry->path, "-packages/") &&
            !rootfs_exists(reuse->stack, entry->path) &&
            unlinkat(reuse->draft->fd, entry->path, AT_REMOVEDIR) == 0)
            g_ptr_array_remove_index(entries, i);
    }
}

/* Stacks the cached packages, installs the rest in the draft, and gives the draft's entries. */
static GPtrArray *install_missing(Reuse *reuse, GError **error)
{
    const PackageOrder *order = reuse->order;
    if (!gather_cached(reuse, error) || !set_aside(reuse, error) ||
        (order->downloads &&
         !tree_take_back(reuse->draft, reuse->destination.rootfs, order->downloads, error)))
        return NULL;

    json_auto_t *missing = list_missing(reuse);
    bool empty;
    if (!order->install(reuse->stack, missing, order->data, error) ||
        !tree_normalise(reuse->draft, reuse->stack, &empty, error))
        return NULL;
    g_autoptr(GPtrArray) entries = tree_scan(reuse->draft, error);
    if (!entries || !tree_inherit_access(reuse->draft, reuse->stack, entries, error))
        return NULL;
    remove_empty_folders(reuse, entries);
    if (!drop_overwritten(reuse, entries))
        return g_steal_pointer(&entries);

    progress_note("new packages overwrite cached ones, so those are installed too");
    g_ptr_array_remove_index(reuse->stack->trees, reuse->stack->trees->len - 1);
    return discard_draft(reuse, error) ? install_missing(reuse, error) : NULL;
}

/*
 * NULL if more than the rivals' keys decides who wins, as among conda packages, whose order depends
 * on all the others.
 */
static json_t *list_rivals(const Reuse *reuse, const Package *package, const json_t *overlaps)
{
    json_auto_t *rivals = json_object();
    for (guint i = 0; i < package->files->len; i++) {
        const char *name;
        json_t *owns;
        json_object_foreach (json_object_get(overlaps, package->files->pdata[i]), name, owns) {
            const Digest *key = g_hash_table_lookup(reuse->keys, name);
            if (!key || package->origin != ORIGIN_PIP)
                return NULL;
            json_object_set_new(rivals, name, json_string(key->text));
        }
    }
    return json_incref(rivals);
}

/* NULL if it is to be reused, but relies on files that were there before. */
static GStrv list_written(const Reuse *reuse, const Package *package, GHashTable *written)
{
    bool is_reusable = g_hash_table_contains(reuse->keys, package->name);
    g_autoptr(GStrvBuilder) paths = g_strv_builder_new();
    for (guint i = 0; i < package->files->len; i++) {
        const char *path = package->files->pdata[i];
        /* Bytecode that did not compile is listed but absent; a file behind a link is not ours. */
        if (g_hash_table_contains(written, path))
            g_strv_builder_add(paths, path);
        else if (is_reusable && rootfs_exists(reuse->stack, path))
            return NULL;
    }
    return g_strv_builder_end(paths);
}

static void note_installed(const Reuse *reuse, const char *name, const Digest *key,
                           const CachedPackage *package)
{
    PackageLabel label = { reuse->order->origin, name, key, package->conditions };
    if (reuse->installed && key)
        installed_packages_add(reuse->installed, label, package->tree, package->paths);
}

static void note_cached(void *name, void *package, void *context)
{
    const Reuse *reuse = context;
    note_installed(reuse, name, g_hash_table_lookup(reuse->keys, name), package);
}

/* No order looks for such a key, but it tells an import's record that the package is the same. */
static bool note_by_content(const Reuse *reuse, const char *name, const CachedPackage *package,
                            GError **error)
{
    g_autoptr(Hasher) hasher = hasher_new();
    for (char **path = package->paths; *path; path++) {
        g_autoptr(Entry) entry = tree_read_entry(package->tree, *path, error);
        if (!entry || !fingerprint_add(hasher, reuse->store, package->tree, *path, entry, error))
            return false;
    }
    Digest key = hasher_finish(hasher);
    note_installed(reuse, name, &key, package);
    return true;
}

static bool record_package(const Reuse *reuse, const char *name, GStrv paths, json_t *rivals,
                           GError **error)
{
    json_auto_t *conditions =
        json_pack("{s:s, s:O*}", "folders", digest_unusual_folders(&reuse->destination, paths).text,
                  "rivals", json_object_size(rivals) ? rivals : NULL);
    CachedPackage package = { top_of(reuse), paths, conditions };
    const Digest *key = g_hash_table_lookup(reuse->keys, name);
    if (!key)
        return note_by_content(reuse, name, &package, error);
    note_installed(reuse, name, key, &package);
    json_auto_t *record =
        json_pack("{s:s, s:o, s:O}", "tree", package.tree->id.text, "paths",
                  json_from_strv((const char *const *)paths), "conditions", conditions);
    return store_write_record(reuse->store, RECORDS_PACKAGES, key, record, error);
}

/* Records the packages in the top tree, whose entries these are. */
static bool record_packages(const Reuse *reuse, const GPtrArray *entries, GError **error)
{
    g_autoptr(GPtrArray) packages = packages_in_tree(top_of(reuse), entries, error);
    if (!packages)
        return false;
    json_auto_t *overlaps = overlaps_find(reuse->stack, packages);
    g_autoptr(GHashTable) written = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        if (entry->kind != ENTRY_WHITEOUT)
            g_hash_table_add(written, entry->path);
    }

    for (guint i = 0; i < packages->len; i++) {
        const Package *package = packages->pdata[i];
        if (package->origin != reuse->order->origin ||
            g_hash_table_contains(reuse->cached, package->name))
            continue;
        json_auto_t *rivals = list_rivals(reuse, package, overlaps);
        g_auto(GStrv) paths = rivals ? list_written(reuse, package, written) : NULL;
        if (paths && !record_package(reuse, package->name, paths, rivals, error))
            return false;
    }
    return true;
}

static gboolean lacks_identity(void *name, G_GNUC_UNUSED void *key, void *identities)
{
    return json_is_null(json_object_get(identities, name));
}

static bool keep_installed(Reuse *reuse, const GPtrArray *entries, GError **error)
{
    g_hash_table_foreach_remove(reuse->keys, lacks_identity, (json_t *)reuse->order->identities);
    g_hash_table_foreach(reuse->cached, note_cached, reuse);
    if (g_hash_table_size(reuse->cached) == json_array_size(reuse->order->pins))
        return true;
    bool can_reuse_any = g_hash_table_size(reuse->cached) < g_hash_table_size(reuse->keys);
    Digest id = tree_fresh_id();
    if (!set_aside(reuse, error) ||
        (can_reuse_any && !tree_commit(top_of(reuse), reuse->store, &id, error)) ||
        !record_packages(reuse, entries, error))
        return false;
    if (can_reuse_any && reuse->listener->hear)
        reuse->listener->hear(top_of(reuse), entries, reuse->listener->context);
    return true;
}

static Reuse reuse_of(const InstallContext *context, const PackageOrder *order, const Rootfs *below,
                      Tree *draft)
{
    return (Reuse){
        .order = order,
        .listener = &context->on_packages,
        .store = context->sandbox.store,
        .draft = draft,
        .stack = rootfs_extend(below, NULL),
        .keys = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free),
        .cached = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                        (GDestroyNotify)cached_package_free),
    };
}

/* Large packages on their way into the cache, each by itself. */
typedef struct {
    const InstallContext *context;
    Reuse *whole;
    GPtrArray *pins;
    GMutex lock; /* over `whole->cached` and forking */
} Solos;

static bool install_alone(size_t index, void *context, GError **error)
{
    Solos *solos = context;
    const PackageOrder *whole = solos->whole->order;
    Pin pin = pin_of(solos->pins->pdata[index]);
    g_autoptr(Tree) draft = tree_draft_new(solos->whole->store, error);
    json_auto_t *pins = json_pack("[O]", pin.json);
    json_auto_t *identities =
        json_pack("{s:O}", pin.name, json_object_get(whole->identities, pin.name));
    PackageOrder order = *whole;
    order.pins = pins;
    order.identities = identities;
    g_mutex_lock(&solos->lock);
    order.data = draft ? whole->fork(whole->data, draft, identities, error) : NULL;
    g_mutex_unlock(&solos->lock);
    if (!order.data)
        return false;

    g_auto(Reuse) reuse = reuse_of(solos->context, &order, solos->whole->stack, draft);
    g_autoptr(GPtrArray) entries = make_keys(&reuse, error) ? install_missing(&reuse, error) : NULL;
    whole->free_fork(order.data);
    if (!entries || !keep_installed(&reuse, entries, error))
        return false;
    const Digest *key = g_hash_table_lookup(reuse.keys, pin.name);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&solos->lock);
    CachedPackage *package = key ? cached_package_recall(reuse.store, key) : NULL;
    if (package && digest_equal(&package->tree->id, &top_of(&reuse)->id))
        g_hash_table_insert(solos->whole->cached, g_strdup(pin.name), package);
    else if (package)
        cached_package_free(package);
    return true;
}

static int larger_first(const void *a, const void *b)
{
    int64_t one = pin_of(*(json_t *const *)a).size, other = pin_of(*(json_t *const *)b).size;
    return (one < other) - (one > other);
}

/* So that the listener can pack the first while others download. The rest finds them cached. */
static bool install_large_ones(Reuse *reuse, const InstallContext *context, GError **error)
{
    g_autoptr(GPtrArray) pins = g_ptr_array_new();
    PINS_FOR_EACH (pin, reuse->order->large) {
        if (g_hash_table_contains(reuse->keys, pin.name) &&
            !g_hash_table_contains(reuse->cached, pin.name))
            g_ptr_array_add(pins, pin.json);
    }
    if (!pins->len || !context->on_packages.hear)
        return true;
    SandboxMode mode;
    if (!sandbox_runtime_settle(context->sandbox.runtime, reuse->store, &mode, error))
        return false;
    /* The other has one workspace, which commands would have to take turns at. */
    if (mode.snapshotter != SNAPSHOTTER_OVERLAY)
        return true;
    g_ptr_array_sort(pins, larger_first);
    Solos solos = { .context = context, .whole = reuse, .pins = pins };
    /* What fails is tried again with the rest, which can fall back on other mirrors. */
    parallel_for(pins->len, context->jobs, install_alone, &solos, NULL);
    g_mutex_clear(&solos.lock);
    return true;
}

static bool fill_cache(Reuse *reuse, const InstallContext *context, GError **error)
{
    if (!make_keys(reuse, error))
        return false;
    if (!context->no_cache)
        recall_packages(reuse, context->sandbox);
    if (g_hash_table_size(reuse->cached))
        progress_note("%u of %zu packages are cached", g_hash_table_size(reuse->cached),
                      json_array_size(reuse->order->pins));
    json_auto_t *missing = list_missing(reuse);
    return disk_check_install(reuse->store, pins_sum_sizes(missing), error) &&
           install_large_ones(reuse, context, error);
}

bool package_cache_install(const InstallContext *context, const PackageOrder *order, GError **error)
{
    g_auto(Reuse) reuse = reuse_of(context, order, context->sandbox.rootfs, context->sandbox.draft);
    reuse.installed = context->installed;
    if (!set_aside(&reuse, error) || !fill_cache(&reuse, context, error))
        return false;
    g_autoptr(GPtrArray) entries = install_missing(&reuse, error);
    if (!entries || !keep_installed(&reuse, entries, error) ||
        (order->finish && !order->finish(reuse.stack, order->pins, order->data, error)))
        return false;
    if (order->finish && !tree_inherit_access(reuse.draft, reuse.stack, NULL, error))
        return false;

    for (guint i = reuse.stack->trees->len; i > context->sandbox.rootfs->trees->len; i--) {
        if (!tree_merge_under(reuse.draft, reuse.stack->trees->pdata[i - 1], error))
            return false;
    }
    return true;
}
