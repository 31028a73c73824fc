#include "builder/sandbox/mount_copy.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

#include "builder/sandbox/clone.h"
#include "builder/sandbox/workspace.h"
#include "support/file_draft.h"
#include "support/root.h"

struct MountCopy {
    char *source, *place;
    bool writable;
    struct stat status; /* of the source, when it was copied */
    /* Of a folder. */
    Tree *original;
    Workspace *workspace;
};

void mount_copy_free(MountCopy *copy)
{
    if (!copy)
        return;
    g_free(copy->source);
    g_free(copy->place);
    tree_unref(copy->original);
    workspace_free(copy->workspace);
    g_free(copy);
}

/* Builds share a cache mount, and none may copy it while another writes back. */
static int lock_source(const MountCopy *copy, int operation)
{
    int fd = file_open(AT_FDCWD, copy->source, O_RDONLY, NULL);
    if (fd >= 0)
        (void)TEMP_FAILURE_RETRY(flock(fd, operation));
    return fd;
}

static bool copy_folder(MountCopy *copy, GError **error)
{
    if (root_contains(copy->source + 1, copy->place + 1)) {
        error_set(error, ERROR_USAGE, "'%s' holds the folder that it would be copied to",
                  copy->source);
        return error_hint(error, "choose a folder outside it with --work-dir");
    }
    if (!directory_make(copy->place, error) || !(copy->original = tree_wrap(copy->source, error)) ||
        !(copy->workspace = workspace_new(copy->place, error)))
        return false;
    G_GNUC_UNUSED auto_fd int lock = lock_source(copy, LOCK_SH);
    g_autoptr(Rootfs) original = rootfs_of_tree(copy->original);
    if (!workspace_update(copy->workspace, original, NULL, error))
        return false;
    workspace_watch(copy->workspace, NULL);
    return true;
}

static bool make_copy(MountCopy *copy, GError **error)
{
    if (S_ISDIR(copy->status.st_mode))
        return copy_folder(copy, error);
    if (!S_ISSOCK(copy->status.st_mode))
        return clone_file(copy->source, copy->place, &copy->status, error);

    if (link(copy->source, copy->place) == 0)
        return true;
    /* Not an error, since the driver's daemon has one that few programs use. */
    progress_warn("the socket '%s' reaches a chroot only from the disk of --work-dir",
                  copy->source);
    return clone_file(copy->source, copy->place, &copy->status, error);
}

MountCopy *mount_copy_new(const char *source, const char *place, bool writable, GError **error)
{
    g_autoptr(MountCopy) copy = g_new(MountCopy, 1);
    *copy = (MountCopy){ realpath(source, NULL), g_strdup(place), writable };
    if (!copy->source || stat(copy->source, &copy->status) < 0) {
        error_errno(error, "cannot read '%s'", source);
        return NULL;
    }
    return make_copy(copy, error) ? g_steal_pointer(&copy) : NULL;
}

/* In these, `path` is in `changes`, and `to` is its place on the host. */
static bool apply_directory(const Tree *changes, const char *path, const char *to, GError **error);

static bool copy_out(const Tree *changes, const char *path, const struct stat *status,
                     const char *to, GError **error)
{
    g_autofree char *from = tree_dup_host_path(changes, path);
    if (!S_ISDIR(status->st_mode))
        return clone_file(from, to, status, error);
    return directory_make(to, error) && apply_directory(changes, path, to, error) &&
           clone_metadata(from, to, status, error);
}

static bool apply_path(const Tree *changes, const char *path, const char *to, GError **error)
{
    struct stat status, old;
    if (fstatat(changes->fd, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(error, "cannot read '%s'", path);
    if (tree_is_whiteout(&status))
        return path_remove(AT_FDCWD, to, error);
    bool is_folder = S_ISDIR(status.st_mode);
    bool was_folder = lstat(to, &old) == 0 && S_ISDIR(old.st_mode);
    if (is_folder && was_folder && !tree_is_opaque(changes, path))
        return copy_out(changes, path, &status, to, error);

    /* By rename, so that a kill or a full disk leaves the old or the new, and never a part. */
    g_autoptr(TempDir) draft = file_draft_name_beside(to);
    return copy_out(changes, path, &status, draft, error) &&
           (!(is_folder || was_folder) || path_remove(AT_FDCWD, to, error)) &&
           (rename(draft, to) == 0 || error_errno(error, "cannot write '%s'", to));
}

static bool apply_directory(const Tree *changes, const char *path, const char *to, GError **error)
{
    g_autoptr(GPtrArray) names = directory_list(changes->fd, root_at(path), error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *child = root_join(path, names->pdata[i]);
        g_autofree char *place = g_build_filename(to, names->pdata[i], NULL);
        if (!apply_path(changes, child, place, error))
            return false;
    }
    return names != NULL;
}

static bool carry_back_folder(const MountCopy *copy, const Store *store, GError **error)
{
    g_autoptr(Tree) changes = tree_draft_new(store, error);
    g_autoptr(Rootfs) original = rootfs_of_tree(copy->original);
    G_GNUC_UNUSED auto_fd int lock = lock_source(copy, LOCK_EX);
    return changes && workspace_collect(copy->workspace, original, changes, NULL, error) &&
           (apply_directory(changes, "", copy->source, error) ||
            error_wrap(error, "cannot carry the command's changes back to '%s'", copy->source));
}

static bool carry_back_file(const MountCopy *copy, GError **error)
{
    struct stat now;
    auto_fd int from = file_open(AT_FDCWD, copy->place, O_RDONLY | O_NOFOLLOW, error);
    if (from < 0)
        return false;
    if (fstat(from, &now) == 0 && now.st_size == copy->status.st_size &&
        now.st_mtim.tv_sec == copy->status.st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == copy->status.st_mtim.tv_nsec)
        return true;
    auto_fd int to = file_open(AT_FDCWD, copy->source, O_WRONLY | O_TRUNC, error);
    return to >= 0 && fd_copy(from, to, copy->source, error);
}

bool mount_copy_carry_back(const MountCopy *copy, const Store *store, GError **error)
{
    if (!copy->writable)
        return true;
    if (copy->workspace)
        return carry_back_folder(copy, store, error);
    return !S_ISREG(copy->status.st_mode) || carry_back_file(copy, error);
}
