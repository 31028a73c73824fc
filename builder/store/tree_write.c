#include "builder/store/tree_write.h"

#include <errno.h>
#include <sys/xattr.h>

#include "builder/store/tree_scan.h"
#include "support/file.h"
#include "support/owner.h"
#include "support/root.h"
#include "support/text.h"

struct TreeWriter {
    Tree *draft;
    /* Path -> its Entry, or NULL if only implied. Set last, as writing inside disturbs them. */
    GHashTable *directories;
    GPtrArray *outward_links; /* of Entry: hard links to files in lower layers */
    GPtrArray *late_owners;   /* of Entry: those whose owner is recorded against their folder's */
    /* Entries come grouped by directory, so the latest lookup is remembered. */
    char *parent, *resolved_parent;
};

TreeWriter *tree_writer_new(Tree *draft)
{
    TreeWriter *writer = g_new0(TreeWriter, 1);
    writer->draft = tree_ref(draft);
    writer->directories =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)entry_free);
    writer->outward_links = g_ptr_array_new_with_free_func((GDestroyNotify)entry_free);
    writer->late_owners = g_ptr_array_new_with_free_func((GDestroyNotify)entry_free);
    return writer;
}

void tree_writer_free(TreeWriter *writer)
{
    if (!writer)
        return;
    tree_unref(writer->draft);
    g_hash_table_unref(writer->directories);
    g_ptr_array_unref(writer->outward_links);
    g_ptr_array_unref(writer->late_owners);
    g_free(writer->parent);
    g_free(writer->resolved_parent);
    g_free(writer);
}

static bool has_late_owner(const Entry *entry)
{
    return (entry->kind == ENTRY_SYMLINK || entry->kind == ENTRY_FIFO) &&
           owner_is_by_folder(S_IFLNK);
}

bool tree_set_metadata(const Tree *draft, const char *path, const Entry *entry, GError **error)
{
    /* In this order, since chown clears setuid bits and capabilities. */
    g_autofree char *host_path = tree_dup_host_path(draft, path);
    if (!has_late_owner(entry) && !owner_set(host_path, entry->uid, entry->gid, error))
        return false;
    for (guint i = 0; entry->xattrs && i < entry->xattrs->len; i++) {
        const Xattr *xattr = entry->xattrs->pdata[i];
        gsize size;
        const void *value = g_bytes_get_data(xattr->value, &size);
        /* Capabilities and ACLs can need IDs that this user lacks. The layer still has them. */
        if (lsetxattr(host_path, xattr->name, value, size, 0) < 0 && errno != EPERM &&
            errno != EINVAL && errno != ENOTSUP)
            return error_errno(error, "cannot set %s on '%s'", xattr->name, path);
    }
    struct timespec times[2] = { { .tv_sec = entry->mtime }, { .tv_sec = entry->mtime } };
    if ((entry->kind != ENTRY_SYMLINK && fchmodat(draft->fd, path, entry->mode, 0) < 0) ||
        utimensat(draft->fd, path, times, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(error, "cannot set the mode and time of '%s'", path);
    return true;
}

bool tree_make_opaque(const Tree *draft, const char *directory, GError **error)
{
    g_autofree char *host_path = tree_dup_host_path(draft, directory);
    if (lsetxattr(host_path, OPAQUE_XATTR, "y", 1, 0) == 0)
        return true;
    g_autofree char *marker = g_build_filename(host_path, OPAQUE_MARKER, NULL);
    if (errno != ENOTSUP || (mknod(marker, PLAIN_WHITEOUT_MODE, 0) < 0 && errno != EEXIST))
        return error_errno(error, "cannot mark '%s' as opaque", host_path);
    return true;
}

bool tree_clear_opaque(const Tree *draft, const char *directory)
{
    g_autofree char *host_path = tree_dup_host_path(draft, directory);
    g_autofree char *marker = g_build_filename(host_path, OPAQUE_MARKER, NULL);
    return lremovexattr(host_path, OPAQUE_XATTR) == 0 || unlink(marker) == 0;
}

bool tree_make_whiteout(const Tree *draft, const char *path, GError **error)
{
    if (mknodat(draft->fd, path, S_IFCHR, 0) == 0)
        return true;
    bool refused = errno == EPERM || errno == ENOTSUP || errno == EINVAL;
    return (refused && mknodat(draft->fd, path, PLAIN_WHITEOUT_MODE, 0) == 0) ||
           error_errno(error, "cannot mark '%s' as deleted", path);
}

static bool remove_old(TreeWriter *writer, const char *path, GError **error)
{
    g_clear_pointer(&writer->parent, g_free);
    return path_remove(writer->draft->fd, path, error);
}

static bool make_directory(TreeWriter *writer, const char *path, GError **error)
{
    struct stat old;
    bool exists = fstatat(writer->draft->fd, root_at(path), &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (exists && S_ISDIR(old.st_mode))
        return true;
    g_autofree char *parent = root_dup_parent(path);
    if (exists ? !remove_old(writer, path, error) : !make_directory(writer, parent, error))
        return false;
    if (mkdirat(writer->draft->fd, path, 0700) < 0)
        return error_errno(error, "cannot create '%s'", path);
    g_hash_table_replace(writer->directories, g_strdup(path), NULL);
    /* What it replaced was hiding the layers below. */
    return !exists || tree_make_opaque(writer->draft, path, error);
}

/* Where an entry lands, once links among its parents are followed and missing parents made. */
static char *prepare_place(TreeWriter *writer, const char *path, GError **error)
{
    if (g_strv_contains(STRINGS(".", ".."), root_get_leaf(path))) {
        error_set(error, ERROR_FAILED, "'%s' cannot be the name of a file", path);
        return NULL;
    }
    g_autofree char *parent = root_dup_parent(path);
    if (g_strcmp0(parent, writer->parent) != 0) {
        g_autofree char *resolved = root_resolve(writer->draft->fd, parent, error);
        if (!resolved || !make_directory(writer, resolved, error))
            return NULL;
        text_assign(&writer->parent, parent);
        text_assign(&writer->resolved_parent, resolved);
    }
    return root_join(writer->resolved_parent, root_get_leaf(path));
}

static bool write_file(const Tree *draft, const char *path, Source *content, GError **error)
{
    auto_fd int fd = file_open(draft->fd, path, O_WRONLY | O_CREAT | O_EXCL, error);
    if (fd < 0)
        return false;
    g_autoptr(Sink) file = sink_sparse_new(fd, path);
    if (content && !(source_copy(content, file, error) && sink_finish(file, error)))
        return false;
    return fd_finish(&fd, path, error);
}

static bool write_hardlink(TreeWriter *writer, const char *path, const Entry *entry, GError **error)
{
    int root = writer->draft->fd;
    g_autofree char *parent = root_dup_parent(entry->link);
    g_autofree char *resolved = root_resolve(root, parent, error);
    if (!resolved)
        return false;
    g_autofree char *target = root_join(resolved, root_get_leaf(entry->link));
    if (linkat(root, target, root, path, 0) == 0)
        return true;
    if (errno != ENOENT)
        return error_errno(error, "cannot link '%s' to '%s'", path, entry->link);
    g_ptr_array_add(writer->outward_links, entry_dup(entry));
    return true;
}

/* A whiteout affects only the layers below, whatever this one has already put there. */
static bool write_whiteout(TreeWriter *writer, const char *path, GError **error)
{
    struct stat status;
    if (fstatat(writer->draft->fd, path, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return !S_ISDIR(status.st_mode) || tree_make_opaque(writer->draft, path, error);
    return tree_make_whiteout(writer->draft, path, error);
}

static bool write_leaf(TreeWriter *writer, const char *path, const Entry *entry, Source *content,
                       GError **error)
{
    const Tree *draft = writer->draft;
    struct stat old;
    if (fstatat(draft->fd, path, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
        !remove_old(writer, path, error))
        return false;
    if (entry->kind == ENTRY_HARDLINK)
        return write_hardlink(writer, path, entry, error);
    if (entry->kind == ENTRY_FILE && !write_file(draft, path, content, error))
        return false;
    if ((entry->kind == ENTRY_SYMLINK && symlinkat(entry->link, draft->fd, path) < 0) ||
        (entry->kind == ENTRY_FIFO && mkfifoat(draft->fd, path, 0600) < 0))
        return error_errno(error, "cannot create '%s'", path);
    if (has_late_owner(entry)) {
        Entry *placed = entry_dup(entry);
        text_assign(&placed->path, path);
        g_ptr_array_add(writer->late_owners, placed);
    }
    return tree_set_metadata(draft, path, entry, error);
}

bool tree_writer_add(TreeWriter *writer, const Entry *entry, Source *content, GError **error)
{
    g_autofree char *path = prepare_place(writer, entry->path, error);
    if (!path)
        return false;
    switch (entry->kind) {
    case ENTRY_DIRECTORY:
        if (!make_directory(writer, path, error))
            return false;
        g_hash_table_replace(writer->directories, g_strdup(path), entry_dup(entry));
        return true;
    case ENTRY_OPAQUE:
        return make_directory(writer, path, error) && tree_make_opaque(writer->draft, path, error);
    case ENTRY_WHITEOUT:
        return write_whiteout(writer, path, error);
    default:
        return write_leaf(writer, path, entry, content, error);
    }
}

bool tree_writer_link(TreeWriter *writer, const Entry *entry, const Tree *source, GError **error)
{
    if (entry->kind != ENTRY_FILE)
        return tree_writer_add(writer, entry, NULL, error);
    g_autofree char *path = prepare_place(writer, entry->path, error);
    return path && (linkat(source->fd, entry->path, writer->draft->fd, path, 0) == 0 ||
                    error_errno(error, "cannot link '%s'", path));
}

static bool add_visited(const Entry *entry, Source *content, void *writer, GError **error)
{
    return tree_writer_add(writer, entry, content, error);
}

bool tree_writer_add_layer(TreeWriter *writer, const Store *store, const Digest *blob,
                           const Digest *diff_id, Meter *meter, GError **error)
{
    return store_read_layer(store, blob, diff_id, meter, add_visited, writer, error);
}

static bool copy_from_below(TreeWriter *writer, const Entry *link, const Rootfs *below,
                            GError **error)
{
    auto_fd int fd = rootfs_open(below, link->link, error);
    if (fd < 0)
        return error_wrap(error, "cannot link '%s'", link->path);
    g_autoptr(Source) content = source_fd_new(fd, link->link);
    Entry copy = *link;
    copy.kind = ENTRY_FILE;
    return tree_writer_add(writer, &copy, content, error);
}

static Entry *imply_directory(const Rootfs *below, const char *path, GError **error)
{
    struct stat status;
    const Tree *lower = rootfs_find(below, path, &status);
    if (lower && S_ISDIR(status.st_mode))
        return tree_read_entry(lower, path, error);
    Entry *entry = entry_new(ENTRY_DIRECTORY, path);
    entry->mode = 0755;
    return entry;
}

static bool finish_directory(TreeWriter *writer, const char *path, const Rootfs *below,
                             GError **error)
{
    /* A later entry may have put something else here, or a link in place of a parent. */
    struct stat status;
    g_autofree char *resolved = root_resolve(writer->draft->fd, path, NULL);
    if (g_strcmp0(resolved, path) != 0 || fstatat(writer->draft->fd, path, &status, 0) < 0 ||
        !S_ISDIR(status.st_mode))
        return true;
    const Entry *entry = g_hash_table_lookup(writer->directories, path);
    g_autoptr(Entry) implied = entry ? NULL : imply_directory(below, path, error);
    return (entry || implied) && tree_set_metadata(writer->draft, path, entry ?: implied, error);
}

static bool set_late_owner(const Tree *draft, const Entry *entry, GError **error)
{
    /* Again, a later entry may have taken its place. */
    struct stat status;
    g_autofree char *parent = root_dup_parent(entry->path);
    g_autofree char *resolved = root_resolve(draft->fd, parent, NULL);
    g_autofree char *host_path = tree_dup_host_path(draft, entry->path);
    return g_strcmp0(resolved, parent) != 0 || lstat(host_path, &status) < 0 ||
           !owner_is_by_folder(status.st_mode) ||
           owner_set(host_path, entry->uid, entry->gid, error);
}

bool tree_writer_finish(TreeWriter *writer, const Rootfs *below, GError **error)
{
    for (guint i = 0; i < writer->outward_links->len; i++) {
        if (!copy_from_below(writer, writer->outward_links->pdata[i], below, error))
            return false;
    }
    g_autoptr(GList) paths =
        g_list_sort(g_hash_table_get_keys(writer->directories), (GCompareFunc)strcmp);
    /* Children first, while their parents can still be entered. */
    for (GList *path = g_list_last(paths); path; path = path->prev) {
        if (!finish_directory(writer, path->data, below, error))
            return false;
    }
    for (guint i = 0; i < writer->late_owners->len; i++) {
        if (!set_late_owner(writer->draft, writer->late_owners->pdata[i], error))
            return false;
    }
    return true;
}
