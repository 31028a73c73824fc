#include "builder/sandbox/chroot_mounts.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "builder/sandbox/caller.h"
#include "builder/sandbox/mount_copy.h"
#include "builder/sandbox/mounts.h"
#include "support/file.h"
#include "support/root.h"
#include "support/text.h"

typedef struct {
    char *target;
    char *place;  /* the same, on the host */
    char *aside;  /* where what it hides is kept meanwhile */
    char *origin; /* where it was moved from, if it was */
    MountCopy *copy;
    int fd; /* follows it, wherever the command puts it */
} ChrootMount;

struct ChrootMounts {
    const Store *store;
    const Launch *launch;
    int root;
    GPtrArray *placed; /* of ChrootMount */
    GPtrArray *targets;
};

static void chroot_mount_free(void *item)
{
    ChrootMount *placed = item;
    g_free(placed->target);
    g_free(placed->place);
    g_free(placed->aside);
    g_free(placed->origin);
    mount_copy_free(placed->copy);
    fd_clear(&placed->fd);
    g_free(placed);
}

static bool make_folder(const char *path, mode_t mode, GError **error)
{
    return (mkdir(path, 0) == 0 && chmod(path, mode) == 0) ||
           error_errno(error, "cannot create '%s'", path);
}

/* Where devices cannot be made, or do not work on this disk, the relay opens the host's. */
static bool make_device(const ChrootMounts *mounts, const char *source, const char *place,
                        GError **error)
{
    struct stat status;
    if (stat(source, &status) == 0 && mknod(place, S_IFCHR, status.st_rdev) == 0 &&
        chmod(place, status.st_mode & 0777) == 0)
        return true;
    if (mounts->launch->interception & INTERCEPT_RELAY)
        return file_write(AT_FDCWD, place, "", 0, 0666, error);
    error_errno(error, "cannot create the device '%s'", source);
    return error_hint(error, "before Linux 5.9, a chroot needs CAP_MKNOD");
}

static bool furnish_dev(const ChrootMounts *mounts, GError **error)
{
    const char *root = mounts->launch->root;
    for (const char *const *device = STRINGS(SYSTEM_DEVICES); *device; device++) {
        g_autofree char *place = g_strconcat(root, *device, NULL);
        if (!make_device(mounts, *device, place, error))
            return false;
    }
    g_autofree char *memory = g_strconcat(root, "/dev/shm", NULL);
    g_autofree char *terminals = g_strconcat(root, "/dev/pts", NULL);
    return make_folder(memory, 01777, error) && make_folder(terminals, 0755, error) &&
           device_links_make(mounts->root, error);
}

/* A source may lie in a folder that has been moved already. */
static char *locate_source(const ChrootMounts *mounts, const char *source)
{
    for (guint i = 0; i < mounts->placed->len; i++) {
        const ChrootMount *placed = mounts->placed->pdata[i];
        if (placed->origin && root_contains(placed->origin, source))
            return g_strconcat(placed->place, source + strlen(placed->origin), NULL);
    }
    return g_strdup(source);
}

static bool is_own_scratch(const ChrootMounts *mounts, const char *source)
{
    return root_contains(store_get_temp_dir(mounts->store), source);
}

static bool put(const ChrootMounts *mounts, ChrootMount *placed, const LaunchMount *mount,
                const char *source, GError **error)
{
    if (!*source)
        return make_folder(placed->place, 01777, error);
    if (launch_mount_is_device(mount))
        return make_device(mounts, source, placed->place, error);
    if (!is_own_scratch(mounts, mount->source))
        return (placed->copy = mount_copy_new(source, placed->place, mount->writable, error)) !=
               NULL;
    if (rename(source, placed->place) < 0)
        return error_errno(error, "cannot move '%s'", source);
    placed->origin = g_strdup(source);
    return true;
}

static bool place(ChrootMounts *mounts, const LaunchMount *mount, GError **error)
{
    g_autofree char *target = root_resolve(mounts->root, mount->target, error);
    if (!target)
        return false;
    g_autofree char *path = g_build_filename(mounts->launch->root, target, NULL);
    g_autofree char *source = locate_source(mounts, mount->source);
    if (g_str_equal(source, path))
        return true;
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *aside = g_strdup_printf("%s/%u", mounts->launch->folder, mounts->placed->len);
    if (!*target || !directory_make(parent, NULL) || (rename(path, aside) < 0 && errno != ENOENT))
        return error_set(error, ERROR_FAILED, "cannot make room for it");

    ChrootMount *placed = g_new(ChrootMount, 1);
    *placed = (ChrootMount){ g_strdup(target), g_strdup(path), g_strdup(aside), .fd = -1 };
    g_ptr_array_add(mounts->placed, placed);
    g_ptr_array_add(mounts->targets, g_strdup(target));
    return put(mounts, placed, mount, source, error) &&
           (placed->fd = file_open(AT_FDCWD, path, O_PATH | O_NOFOLLOW, error)) >= 0;
}

ChrootMounts *chroot_mounts_place(const Store *store, const Launch *launch, GError **error)
{
    g_autoptr(ChrootMounts) mounts = g_new(ChrootMounts, 1);
    *mounts = (ChrootMounts){ .store = store,
                              .launch = launch,
                              .root = file_open(AT_FDCWD, launch->root, O_PATH, error),
                              .placed = g_ptr_array_new_with_free_func(chroot_mount_free),
                              .targets = text_array_new() };
    if (mounts->root < 0)
        return NULL;
    for (const char *const *path = STRINGS(SYSTEM_MOUNT_POINTS); *path; path++) {
        if (!place(mounts, &(LaunchMount){ "", (char *)*path }, error))
            return NULL;
    }
    if (!furnish_dev(mounts, error))
        return NULL;
    for (guint i = 0; i < launch->mounts->len; i++) {
        const LaunchMount *mount = launch->mounts->pdata[i];
        if (!place(mounts, mount, error)) {
            error_wrap(error, "cannot lend '/%s' to a chroot", mount->target);
            return NULL;
        }
    }
    return g_steal_pointer(&mounts);
}

const GPtrArray *chroot_mounts_get_targets(const ChrootMounts *mounts)
{
    return mounts->targets;
}

/* The command may have put a link in place of a parent, which from here would lead to the host. */
static bool is_reachable(const ChrootMounts *mounts, const ChrootMount *placed)
{
    g_autofree char *parent = root_dup_parent(placed->target);
    g_autofree char *resolved = root_resolve(mounts->root, parent, NULL);
    return g_strcmp0(parent, resolved) == 0;
}

static bool is_in_place(const ChrootMounts *mounts, const ChrootMount *placed)
{
    struct stat original, found;
    return is_reachable(mounts, placed) && fstat(placed->fd, &original) == 0 &&
           lstat(placed->place, &found) == 0 && original.st_ino == found.st_ino;
}

/* Whether it is in the root at all: not deleted, nor set aside for a later mount. */
static bool is_in_root(const ChrootMounts *mounts, const ChrootMount *placed)
{
    struct stat status;
    g_autofree char *path = root_read_link(AT_FDCWD, fd_path(placed->fd).text);
    return fstat(placed->fd, &status) == 0 && status.st_nlink && !S_ISSOCK(status.st_mode) &&
           (!path || root_contains(mounts->launch->root, path));
}

bool chroot_mounts_check(const ChrootMounts *mounts, GError **error)
{
    for (guint i = 0; i < mounts->placed->len; i++) {
        const ChrootMount *placed = mounts->placed->pdata[i];
        if (!is_in_place(mounts, placed) && is_in_root(mounts, placed))
            return error_set(error, ERROR_FAILED, "the command moved '/%s', which is only lent",
                             placed->target);
    }
    return true;
}

static bool take_out(const ChrootMounts *mounts, ChrootMount *placed, bool carry_back,
                     GError **error)
{
    bool in_place = is_in_place(mounts, placed);
    fd_clear(&placed->fd);
    if (!is_reachable(mounts, placed))
        return true;
    if (in_place && placed->origin && rename(placed->place, placed->origin) < 0)
        return error_errno(error, "cannot take back '/%s'", placed->target);
    if (in_place && carry_back && placed->copy &&
        !mount_copy_carry_back(placed->copy, mounts->store, error))
        return false;
    if (!path_remove(mounts->root, placed->target, error))
        return false;
    /* If this fails, the workspace's next update mends it. */
    (void)rename(placed->aside, placed->place);
    return true;
}

static bool take_out_last(ChrootMounts *mounts, bool carry_back, GError **error)
{
    guint last = mounts->placed->len - 1;
    bool taken = take_out(mounts, mounts->placed->pdata[last], carry_back, error);
    g_ptr_array_remove_index(mounts->placed, last);
    return taken;
}

bool chroot_mounts_return(ChrootMounts *mounts, GError **error)
{
    while (mounts->placed->len) {
        if (!take_out_last(mounts, true, error))
            return false;
    }
    return true;
}

void chroot_mounts_free(ChrootMounts *mounts)
{
    if (!mounts)
        return;
    while (mounts->placed->len)
        take_out_last(mounts, false, NULL);
    g_ptr_array_unref(mounts->placed);
    g_ptr_array_unref(mounts->targets);
    fd_clear(&mounts->root);
    g_free(mounts);
}
