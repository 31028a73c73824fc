#include "builder/slim/file_cache.h"

#include <stdio.h>

#include "builder/store/fingerprint.h"
#include "support/file.h"

struct FileCache {
    const Store *store;
    const Tree *draft;
    bool no_cache;
    Tree *tree; /* a link to each kept file, named by its key */
    GMutex lock;
    json_t *kept; /* key -> facts */
};

FileCache *file_cache_new(const Store *store, const Tree *draft, bool no_cache, GError **error)
{
    Tree *tree = tree_draft_new(store, error);
    if (!tree)
        return NULL;
    FileCache *cache = g_new0(FileCache, 1);
    *cache = (FileCache){ store, draft, no_cache, tree, .kept = json_object() };
    g_mutex_init(&cache->lock);
    return cache;
}

void file_cache_free(FileCache *cache)
{
    if (!cache)
        return;
    tree_unref(cache->tree);
    json_decref(cache->kept);
    g_mutex_clear(&cache->lock);
    g_free(cache);
}

Digest file_cache_make_key(const FileCache *cache, const char *path, const char *change)
{
    struct stat status;
    g_autoptr(Hasher) hasher = hasher_new();
    if (fstatat(cache->draft->fd, path, &status, AT_SYMLINK_NOFOLLOW) < 0 || status.st_nlink == 1 ||
        !fingerprint_add_inode(hasher, cache->draft, path))
        return (Digest){ "" };
    hasher_add(hasher, path, strlen(path) + 1);
    hasher_add(hasher, change, strlen(change));
    return hasher_finish(hasher);
}

json_t *file_cache_fetch(const FileCache *cache, const Digest *key, const char *path)
{
    if (cache->no_cache || !*key->text)
        return NULL;
    json_auto_t *record = store_read_record(cache->store, RECORDS_SLIM_FILES, key);
    Digest id;
    if (!digest_parse(json_get_text(record, "tree"), &id, NULL))
        return NULL;
    g_autoptr(Tree) holder = tree_open(cache->store, &id);
    /* By way of a second name, so that a failure leaves the old file. */
    const char *name = digest_get_hex(key);
    if (!holder || linkat(holder->fd, name, cache->tree->fd, name, 0) < 0 ||
        renameat(cache->tree->fd, name, cache->draft->fd, path) < 0)
        return NULL;
    return g_steal_pointer(&record);
}

void file_cache_keep(FileCache *cache, const Digest *key, const char *path, const json_t *facts)
{
    if (!*key->text || linkat(cache->draft->fd, path, cache->tree->fd, digest_get_hex(key), 0) < 0)
        return;
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&cache->lock);
    json_object_set_new(cache->kept, key->text, json_deep_copy(facts));
}

bool file_cache_finish(FileCache *cache, GError **error)
{
    Digest id = tree_fresh_id(), key;
    if (json_object_size(cache->kept) && !tree_commit(cache->tree, cache->store, &id, error))
        return false;
    const char *text;
    json_t *record;
    json_object_foreach (cache->kept, text, record) {
        json_object_set_new(record, "tree", json_string(id.text));
        if (!digest_parse(text, &key, error) ||
            !store_write_record(cache->store, RECORDS_SLIM_FILES, &key, record, error))
            return false;
    }
    return true;
}
