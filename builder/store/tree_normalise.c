#include "builder/store/tree_normalise.h"

#include "builder/store/bytecode.h"
#include "builder/store/fingerprint.h"
#include "builder/store/tree_scan.h"
#include "builder/store/tree_write.h"
#include "support/file.h"
#include "support/root.h"

static bool remove_special_file(const char *path, const struct stat *status, void *draft)
{
    bool device = S_ISCHR(status->st_mode) || S_ISBLK(status->st_mode);
    if ((device || S_ISSOCK(status->st_mode)) && !tree_is_whiteout(status))
        return unlinkat(((Tree *)draft)->fd, path, 0) < 0;
    return true;
}

/* Leaves out a folder's time, which its contents decide. */
static Digest digest_metadata(Entry entry)
{
    entry.mtime = entry.kind == ENTRY_DIRECTORY ? 0 : entry.mtime;
    g_autoptr(Hasher) hasher = hasher_new();
    fingerprint_add_metadata(hasher, &entry);
    return hasher_finish(hasher);
}

/* `entry` may be NULL. */
static bool has_same_metadata(const Tree *tree, const Entry *entry)
{
    g_autoptr(Entry) other = entry ? tree_read_entry(tree, entry->path, NULL) : NULL;
    return other && g_str_equal(digest_metadata(*entry).text, digest_metadata(*other).text);
}

static bool is_beneath_opaque(const Tree *draft, const char *path)
{
    g_autofree char *parent = root_dup_parent(path);
    return *path && (tree_is_opaque(draft, parent) || is_beneath_opaque(draft, parent));
}

/* A temporary file leaves its folder in the draft, although nothing about it has changed. */
static bool drop_idle_directory(Tree *draft, const Rootfs *below, const Entry *entry)
{
    struct stat status;
    const Tree *lower = rootfs_find(below, entry->path, &status);
    return lower && has_same_metadata(lower, entry) && !is_beneath_opaque(draft, entry->path) &&
           unlinkat(draft->fd, entry->path, AT_REMOVEDIR) == 0;
}

static bool drop_idle_deletion(Tree *draft, const Rootfs *below, const Entry *entry)
{
    struct stat status;
    if (rootfs_find(below, entry->path, &status))
        return false;
    return entry->kind == ENTRY_OPAQUE ? tree_clear_opaque(draft, entry->path)
                                       : unlinkat(draft->fd, entry->path, 0) == 0;
}

/* Gives the entries that change something, last first, and takes the rest out of the draft. */
static GPtrArray *drop_idle_entries(Tree *draft, const Rootfs *below, const GPtrArray *entries)
{
    GPtrArray *kept = g_ptr_array_new();
    for (guint i = entries->len; i > 0; i--) {
        Entry *entry = entries->pdata[i - 1];
        const Entry *next = kept->len ? kept->pdata[kept->len - 1] : NULL;
        bool dropped = false;
        if (entry->kind == ENTRY_WHITEOUT || entry->kind == ENTRY_OPAQUE)
            dropped = drop_idle_deletion(draft, below, entry);
        else if (entry->kind == ENTRY_DIRECTORY &&
                 !(next && root_contains(entry->path, next->path)))
            dropped = drop_idle_directory(draft, below, entry);
        if (!dropped)
            g_ptr_array_add(kept, entry);
    }
    return kept;
}

/*
 * Python trusts bytecode while its source's time and size are unchanged. With one time for all
 * sources, an edit that kept the size would go unnoticed, so theirs comes from their content.
 */
static bool choose_source_time(const Tree *draft, const char *path, int64_t *time, GError **error)
{
    Digest digest;
    auto_fd int fd = file_open(draft->fd, path, O_RDONLY | O_NOFOLLOW, error);
    g_autoptr(Sink) hash = sink_sha256_new(NULL, &digest, NULL);
    if (fd < 0 || !sink_write_fd(hash, fd, path, error) || !sink_finish(hash, error))
        return false;
    g_autofree char *bits = g_strndup(digest_get_hex(&digest), 7); /* within nine years */
    *time = FIXED_TIME - g_ascii_strtoll(bits, NULL, 16);
    return true;
}

typedef struct {
    int64_t before, after;
} TimeChange;

/* `changes` maps the path of each Python source to its TimeChange. */
static bool retime(const Tree *draft, const Entry *entry, GHashTable *changes, GError **error)
{
    int64_t time = FIXED_TIME;
    if (entry->kind == ENTRY_FILE && g_str_has_suffix(entry->path, ".py")) {
        if (!choose_source_time(draft, entry->path, &time, error))
            return false;
        TimeChange change = { entry->mtime, time };
        g_hash_table_insert(changes, entry->path, g_memdup2(&change, sizeof change));
    }
    struct timespec times[2] = { { .tv_sec = time }, { .tv_sec = time } };
    return utimensat(draft->fd, entry->path, times, AT_SYMLINK_NOFOLLOW) == 0 ||
           error_errno(error, "cannot set the time of '%s'", entry->path);
}

static bool follow_source(const Tree *draft, const Entry *entry, GHashTable *changes,
                          GError **error)
{
    g_autofree char *source = entry->kind == ENTRY_FILE ? bytecode_dup_source(entry->path) : NULL;
    const TimeChange *change = source ? g_hash_table_lookup(changes, source) : NULL;
    /* Bytecode that has the fixed time already may be shared with a committed tree. */
    return !change || change->before == change->after || entry->mtime == FIXED_TIME ||
           (bytecode_retime(draft->fd, entry->path, change->before, change->after, error) &&
            retime(draft, entry, changes, error));
}

bool tree_normalise(Tree *draft, const Rootfs *below, bool *empty, GError **error)
{
    g_autoptr(GPtrArray) scanned = tree_scan_below(draft, "", remove_special_file, draft, error);
    if (!scanned)
        return false;
    g_autoptr(GPtrArray) entries = drop_idle_entries(draft, below, scanned);
    *empty = entries->len == 0;

    g_autoptr(GHashTable) changes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        if (g_str_has_prefix(root_get_leaf(entry->path), WHITEOUT_PREFIX)) {
            error_set(error, ERROR_FAILED, "a layer cannot hold '/%s'", entry->path);
            return error_hint(error, "names that start with '.wh.' mark deletions; rename it");
        }
        bool has_time = entry->kind != ENTRY_WHITEOUT && entry->kind != ENTRY_OPAQUE &&
                        entry->kind != ENTRY_HARDLINK;
        if (has_time && !retime(draft, entry, changes, error))
            return false;
    }
    for (guint i = 0; i < entries->len; i++) {
        if (!follow_source(draft, entries->pdata[i], changes, error))
            return false;
    }
    return true;
}

static bool are_same_file(const Tree *a, const Tree *b, const char *path)
{
    g_autoptr(Entry) entry = tree_read_entry(a, path, NULL);
    if (!has_same_metadata(b, entry))
        return false;
    auto_fd int first = file_open(a->fd, path, O_RDONLY | O_NOFOLLOW, NULL);
    auto_fd int second = file_open(b->fd, path, O_RDONLY | O_NOFOLLOW, NULL);
    if (first < 0 || second < 0)
        return false;
    char ours[64 * 1024], theirs[sizeof ours];
    ssize_t count;
    while ((count = read(first, ours, sizeof ours)) > 0) {
        if (read(second, theirs, (size_t)count) != count ||
            memcmp(ours, theirs, (size_t)count) != 0)
            return false;
    }
    return count == 0;
}

static bool look_alike(const struct stat *a, const struct stat *b)
{
    return S_ISREG(a->st_mode) && a->st_mode == b->st_mode && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* Enters only folders that `lower` has too, and so never what a step has just installed. */
static bool prune(Tree *draft, const GPtrArray *lower, const char *directory, nlink_t own_links,
                  GError **error)
{
    if (tree_is_opaque(draft, directory))
        return true;
    g_autoptr(GPtrArray) names = directory_list(draft->fd, root_at(directory), error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = root_join(directory, names->pdata[i]);
        struct stat ours, theirs;
        g_autoptr(GPtrArray) trees = rootfs_descend(lower, path, &theirs);
        if (!trees->len || fstatat(draft->fd, path, &ours, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (S_ISDIR(ours.st_mode) && S_ISDIR(theirs.st_mode) &&
            !prune(draft, trees, path, own_links, error))
            return false;
        if (ours.st_nlink == own_links && look_alike(&ours, &theirs) &&
            are_same_file(draft, trees->pdata[0], path) && !path_remove(draft->fd, path, error))
            return false;
    }
    return names != NULL;
}

bool tree_prune_untouched(Tree *draft, const Rootfs *below, nlink_t own_links, GError **error)
{
    g_autoptr(GPtrArray) lower = rootfs_dup_visible_trees(below);
    return prune(draft, lower, "", own_links, error);
}
