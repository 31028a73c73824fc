#include "builder/store/store.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "builder/store/placeholders.h"
#include "builder/store/privacy.h"
#include "builder/store/remote.h"
#include "builder/store/scratch.h"
#include "builder/store/verify.h"
#include "support/file_draft.h"
#include "support/size.h"

enum {
    STORE_FORMAT = 1
};

struct Store {
    char *dir;
    char *trees_dir;
    TempDir *temp_home; /* holds the scratch folder of a read-only store */
    Scratch *blob_scratch;
    Scratch *tree_scratch;
    Cleaner *cleaner;
    /* Shared by all but a collector. Trees have their own, as stores may share a --work-dir. */
    int lock, trees_lock;
    Remote *remote;
    Verified *verified;
    Placeholders *placeholders;
    GHashTable *renewed; /* the names of cache folders */
};

static bool write_format(const char *path, bool was_closed, GError **error)
{
    json_auto_t *format = json_pack("{s:i, s:b}", "version", STORE_FORMAT, "closed", was_closed);
    g_autoptr(GBytes) bytes = json_to_bytes(format);
    return file_publish(path, bytes, error);
}

/* A store is closed to other users once, so that its owner can open it again. */
static bool check_format(const Store *store, GError **error)
{
    g_autofree char *path = g_build_filename(store->dir, "format", NULL);
    if (access(path, F_OK) < 0 && !write_format(path, false, error))
        return false;
    g_autoptr(GBytes) bytes = file_read(AT_FDCWD, path, MIB, error);
    json_auto_t *format = bytes ? json_parse_bytes(bytes, error) : NULL;
    if (!format)
        return error_wrap(error, "cannot read its format");
    if (json_get_integer(format, "version") == STORE_FORMAT) {
        /* On a full disk, where gc must still work, the next command does it again. */
        if (!json_is_true(json_object_get(format, "closed")) && privacy_close_store(store->dir))
            write_format(path, true, NULL);
        return true;
    }
    error_set(error, ERROR_FAILED, "it has format %d, and this cukiln reads format %d",
              (int)json_get_integer(format, "version"), STORE_FORMAT);
    return error_hint(error, "upgrade cukiln, or choose another store with --store");
}

static bool make_folder(const Store *store, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(store_get_write_dir(store), name, NULL);
    return directory_make(path, error);
}

static int lock_whole(const char *folder, StoreAccess access, GError **error)
{
    g_autofree char *path = g_build_filename(folder, "lock", NULL);
    int operation = access == STORE_ALONE ? LOCK_EX : LOCK_SH;
    int fd = lock_file_open(path, operation | LOCK_NB, NULL);
    if (fd >= 0)
        return fd;
    if (errno == EWOULDBLOCK)
        progress_note("waiting for %s to finish with '%s'",
                      access == STORE_ALONE ? "other commands" : "gc", folder);
    return lock_file_open(path, operation, error);
}

static bool lists(GPtrArray *names, const char *name)
{
    return g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL);
}

/* A mistyped --store must not cost the user a folder called cache, now or in a later gc. */
static bool refuse_foreign_folder(const Store *store, StoreAccess access, GError **error)
{
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, store->dir, NULL);
    /* A draft is of the format file, in a store that another process is making. */
    while (names && names->len && g_str_has_prefix(names->pdata[0], FILE_DRAFT_PREFIX))
        g_ptr_array_remove_index(names, 0);
    if (!names || !names->len || lists(names, "format") ||
        (access != STORE_ALONE && !lists(names, "cache")))
        return true;
    return error_set(error, ERROR_USAGE, "it holds other files, and is not a store");
}

static bool open_trees(Store *store, const char *work_dir, StoreAccess access, GError **error)
{
    if (!private_folder_make(work_dir, error))
        return false;
    /* Trees hold setuid programs, so they are closed to other users. */
    if (mkdir(store->trees_dir, 0700) < 0 && errno != EEXIST)
        return error_errno(error, "cannot create '%s'", store->trees_dir);
    return (store->trees_lock = lock_whole(store->trees_dir, access, error)) >= 0;
}

static bool is_read_only(const Store *store)
{
    return access(store->dir, W_OK) < 0;
}

/* All goes below the scratch folder, which the cleaner removes. So do the trees, by default. */
static bool prepare_read_only(Store *store, const char *work_dir, GError **error)
{
    /* This keeps away the gc of whoever can write. */
    g_autofree char *lock_path = g_build_filename(store->dir, "lock", NULL);
    if ((store->lock = file_open(AT_FDCWD, lock_path, O_RDONLY, NULL)) >= 0)
        (void)TEMP_FAILURE_RETRY(flock(store->lock, LOCK_SH));
    if (!(store->temp_home = temp_dir_new(g_get_tmp_dir(), error)) ||
        !(store->blob_scratch = scratch_new(store->temp_home, error)))
        return error_hint(error, "it is read-only, so set TMPDIR to a folder that is not");
    if (g_str_equal(work_dir, store->dir))
        work_dir = store->blob_scratch->path;
    g_free(store->trees_dir);
    store->trees_dir = g_build_filename(work_dir, "trees", NULL);
    g_autofree char *tree_temp = g_build_filename(store->trees_dir, "tmp", NULL);
    if (!open_trees(store, work_dir, STORE_SHARED, error))
        return error_hint(error, "choose a folder of your own with --work-dir");
    scratch_remove_abandoned(tree_temp);
    return make_folder(store, "blobs/sha256", error) && make_folder(store, "locks", error) &&
           (store->tree_scratch = scratch_new(tree_temp, error));
}

static bool prepare(Store *store, const char *work_dir, StoreAccess access, GError **error)
{
    if (!refuse_foreign_folder(store, access, error) || !private_folder_make(store->dir, error) ||
        !check_format(store, error))
        return false;
    if (is_read_only(store))
        return access == STORE_SHARED ? prepare_read_only(store, work_dir, error)
                                      : error_set(error, ERROR_DENIED, "it is read-only");
    if ((store->lock = lock_whole(store->dir, access, error)) < 0)
        return false;
    if (!open_trees(store, work_dir, access, error))
        return !g_str_equal(work_dir, store->dir) &&
               error_hint(error, "choose a folder of your own with --work-dir");
    if (access != STORE_SHARED)
        return true;

    g_autofree char *blob_temp = g_build_filename(store->dir, "blobs", "tmp", NULL);
    g_autofree char *tree_temp = g_build_filename(store->trees_dir, "tmp", NULL);
    /* Both come first, since what a killed process left in either may be filling the disk. */
    scratch_remove_abandoned(tree_temp);
    scratch_remove_abandoned(blob_temp);
    return make_folder(store, "blobs/sha256", error) && make_folder(store, "locks", error) &&
           (store->blob_scratch = scratch_new(blob_temp, error)) &&
           (store->tree_scratch = scratch_new(tree_temp, error));
}

Store *store_open(const char *dir, const char *work_dir, const Network *network, StoreAccess access,
                  GError **error)
{
    g_autofree char *work = g_canonicalize_filename(work_dir ?: dir, NULL);
    g_autoptr(Store) store = g_new0(Store, 1);
    store->lock = store->trees_lock = -1;
    store->dir = g_canonicalize_filename(dir, NULL);
    store->trees_dir = g_build_filename(work, "trees", NULL);
    store->remote = remote_new(network);
    store->verified = verified_new();
    store->placeholders = placeholders_new();
    store->renewed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (!prepare(store, work, access, error)) {
        error_wrap(error, "cannot open the store '%s'", dir);
        error_hint(error, "choose another folder with --store");
        return NULL;
    }
    return g_steal_pointer(&store);
}

void store_free(Store *store)
{
    if (!store)
        return;
    remote_free(store->remote);
    verified_free(store->verified);
    placeholders_free(store->placeholders);
    g_hash_table_unref(store->renewed);
    scratch_free(store->blob_scratch);
    scratch_free(store->tree_scratch);
    cleaner_free(store->cleaner);
    temp_dir_free(store->temp_home);
    fd_clear(&store->trees_lock);
    fd_clear(&store->lock);
    g_free(store->dir);
    g_free(store->trees_dir);
    g_free(store);
}

bool store_require_writable(const Store *store, GError **error)
{
    if (!store->temp_home)
        return true;
    error_set(error, ERROR_DENIED, "the store '%s' is read-only", store->dir);
    return error_hint(error, "choose a folder that you can write to with --store");
}

void store_start_cleaner(Store *store)
{
    if (store->tree_scratch)
        store->cleaner = cleaner_start(store->tree_scratch, store->blob_scratch);
}

bool store_is_shared(const Store *store)
{
    return scratch_is_shared(store->tree_scratch) || scratch_is_shared(store->blob_scratch);
}

const char *store_get_temp_dir(const Store *store)
{
    return store->tree_scratch->path;
}

const char *store_get_blob_temp_dir(const Store *store)
{
    return store->blob_scratch->path;
}

const char *store_get_dir(const Store *store)
{
    return store->dir;
}

const char *store_get_write_dir(const Store *store)
{
    return store->temp_home ? store->blob_scratch->path : store->dir;
}

char *store_dup_path(const Store *store, const char *name)
{
    g_autofree char *written = g_build_filename(store_get_write_dir(store), name, NULL);
    return !store->temp_home || access(written, F_OK) == 0
               ? g_steal_pointer(&written)
               : g_build_filename(store->dir, name, NULL);
}

const char *store_get_trees_dir(const Store *store)
{
    return store->trees_dir;
}

Remote *store_get_remote(const Store *store)
{
    return store->remote;
}

Placeholders *store_get_placeholders(const Store *store)
{
    return store->placeholders;
}

Verified *store_get_verified(const Store *store)
{
    return store->verified;
}

char *store_dup_cache_dir(const Store *store, const char *name, GError **error)
{
    /* Closed as the trees are, since a step may leave a setuid program in a cache mount. */
    g_autofree char *parent = g_build_filename(store_get_write_dir(store), "cache", NULL);
    (void)mkdir(parent, 0700);
    g_autofree char *path = g_build_filename(parent, name, NULL);
    path_touch(path);
    return directory_make(path, error) ? g_steal_pointer(&path) : NULL;
}

bool store_renew_cache_dir(const Store *store, const char *name, GError **error)
{
    if (!g_hash_table_add(store->renewed, g_strdup(name)))
        return true;
    g_autofree char *path = store_dup_cache_dir(store, name, error);
    if (!path)
        return false;
    g_autofree char *unique = g_uuid_string_random();
    g_autofree char *aside = g_strconcat(path, "-", unique, NULL);
    if (rename(path, aside) < 0 && errno != ENOENT)
        return error_errno(error, "cannot empty '%s'", path);
    /* Another build may have it mounted, so with others at work it is left to gc. */
    return store_is_shared(store) || path_remove(AT_FDCWD, aside, error);
}

int store_lock_key(const Store *store, const Digest *key, GError **error)
{
    g_autofree char *path =
        g_build_filename(store_get_write_dir(store), "locks", digest_get_hex(key), NULL);
    return lock_file_open(path, LOCK_EX, error);
}
