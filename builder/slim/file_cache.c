#include "builder/slim/file_cache.h"

#include <stdio.h>

#include "builder/store/fingerprint.h"
#include "support/file.h"

#define RECORD_KIND "slim-files"

struct Shelf {
    const Store *store;
    const Tree *draft;
    bool no_cache;
    Tree *tree; /* a link to each kept file, named by its key */
    GMutex lock;
    json_t *kept; /* key -> facts */
};

Shelf *shelf_new(const Store *store, const Tree *draft, bool no_cache, GError **error)
{
    Tree *tree = tree_draft_new(store, error);
    if (!tree)
        return NULL;
    Shelf *shelf = g_new0(Shelf, 1);
    *shelf = (Shelf){ store, draft, no_cache, tree, .kept = json_object() };
    g_mutex_init(&shelf->lock);
    return shelf;
}

void shelf_free(Shelf *shelf)
{
    if (!shelf)
        return;
    tree_unref(shelf->tree);
    json_decref(shelf->kept);
    g_mutex_clear(&shelf->lock);
    g_free(shelf);
}

Digest shelf_make_key(const Shelf *shelf, const char *path, const char *change)
{
    struct stat status;
    g_autoptr(Hasher) hasher = hasher_new();
    if (fstatat(shelf->draft->fd, path, &status, AT_SYMLINK_NOFOLLOW) < 0 || status.st_nlink == 1 ||
        !fingerprint_add_inode(hasher, shelf->draft, path))
        return (Digest){ "" };
    hasher_add(hasher, path, strlen(path) + 1);
    hasher_add(hasher, change, strlen(change));
    return hasher_finish(hasher);
}

json_t *shelf_fetch(const Shelf *shelf, const Digest *key, const char *path)
{
    if (shelf->no_cache || !*key->text)
        return NULL;
    json_auto_t *record = store_read_record(shelf->store, RECORD_KIND, key);
    Digest id;
    if (!digest_parse(json_get_text(record, "tree"), &id, NULL))
        return NULL;
    g_autoptr(Tree) holder = tree_open(shelf->store, &id);
    /* By way of a second name, so that a failure leaves the old file. */
    const char *name = digest_get_hex(key);
    if (!holder || linkat(holder->fd, name, shelf->tree->fd, name, 0) < 0 ||
        renameat(shelf->tree->fd, name, shelf->draft->fd, path) < 0)
        return NULL;
    return g_steal_pointer(&record);
}

void shelf_keep(Shelf *shelf, const Digest *key, const char *path, const json_t *facts)
{
    if (!*key->text || linkat(shelf->draft->fd, path, shelf->tree->fd, digest_get_hex(key), 0) < 0)
        return;
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&shelf->lock);
    json_object_set_new(shelf->kept, key->text, json_deep_copy(facts));
}

bool shelf_finish(Shelf *shelf, GError **error)
{
    Digest id = tree_fresh_id(), key;
    if (json_object_size(shelf->kept) && !tree_commit(shelf->tree, shelf->store, &id, error))
        return false;
    const char *text;
    json_t *record;
    json_object_foreach (shelf->kept, text, record) {
        json_object_set_new(record, "tree", json_string(id.text));
        if (!digest_parse(text, &key, error) ||
            !store_write_record(shelf->store, RECORD_KIND, &key, record, error))
            return false;
    }
    return true;
}
