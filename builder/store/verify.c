#include "builder/store/verify.h"

#include <sys/stat.h>

#include "support/file.h"

struct Verified {
    GMutex lock;       /* over `sound` */
    GHashTable *sound; /* digests */
    unsigned removals; /* atomic */
};

Verified *verified_new(void)
{
    Verified *verified = g_new0(Verified, 1);
    g_mutex_init(&verified->lock);
    verified->sound = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return verified;
}

void verified_free(Verified *verified)
{
    if (!verified)
        return;
    g_mutex_clear(&verified->lock);
    g_hash_table_unref(verified->sound);
    g_free(verified);
}

void store_mark_blob_verified(const Store *store, const Digest *digest)
{
    Verified *verified = store_get_verified(store);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&verified->lock);
    g_hash_table_add(verified->sound, g_strdup(digest->text));
}

static bool is_vouched_for(const Store *store, const Digest *digest)
{
    Verified *verified = store_get_verified(store);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&verified->lock);
    return g_hash_table_contains(verified->sound, digest->text);
}

/* An uncompressed first layer has the same digest as a blob and as a tree. */
static Digest name_tree(const Digest *id)
{
    return digest_of_data(id->text, strlen(id->text));
}

void store_mark_tree_verified(const Store *store, const Digest *id)
{
    Digest name = name_tree(id);
    store_mark_blob_verified(store, &name);
}

bool store_tree_is_verified(const Store *store, const Digest *id)
{
    Digest name = name_tree(id);
    return is_vouched_for(store, &name);
}

/* Unless another process has replaced it with a sound copy meanwhile. */
static void remove_damaged(const Store *store, int fd, const char *path)
{
    struct stat hashed, current;
    if (fstat(fd, &hashed) < 0 || stat(path, &current) < 0 || hashed.st_ino != current.st_ino ||
        unlink(path) < 0)
        return;
    progress_warn("removed '%s', which was damaged", path);
    g_atomic_int_inc(&store_get_verified(store)->removals);
}

bool store_verify_blob(const Store *store, const Descriptor *blob)
{
    g_autofree char *path = store_dup_blob_path(store, &blob->digest);
    auto_fd int fd = file_open(AT_FDCWD, path, O_RDONLY, NULL);
    struct stat status;
    /* The size may be the descriptor's mistake, so it is no reason to remove the blob. */
    if (fd < 0 || fstat(fd, &status) < 0 || (uint64_t)status.st_size != blob->size)
        return false;
    if (is_vouched_for(store, &blob->digest))
        return true;

    g_autoptr(Sink) verifier = sink_verify_new(NULL, &blob->digest, blob->size);
    if (!sink_write_fd(verifier, fd, path, NULL) || !sink_finish(verifier, NULL)) {
        remove_damaged(store, fd, path);
        return false;
    }
    store_mark_blob_verified(store, &blob->digest);
    return true;
}

bool store_has_intact_blob(const Store *store, const Descriptor *blob)
{
    return store_has_blob(store, blob) && store_verify_blob(store, blob);
}

unsigned store_count_damaged_blobs(const Store *store)
{
    return g_atomic_int_get(&store_get_verified(store)->removals);
}
