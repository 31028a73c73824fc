#include "builder/sandbox/mounts.h"

#include <errno.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "builder/sandbox/caller.h"
#include "support/file.h"
#include "support/root.h"
#include "support/text.h"

const DeviceLink device_links[] = {
    { "dev/fd", "/proc/self/fd" },       { "dev/stdin", "/proc/self/fd/0" },
    { "dev/stdout", "/proc/self/fd/1" }, { "dev/stderr", "/proc/self/fd/2" },
    { "dev/ptmx", "pts/ptmx" },          { NULL },
};

bool device_links_make(int root, GError **error)
{
    for (const DeviceLink *link = device_links; link->path; link++) {
        if (symlinkat(link->target, root, link->path) < 0)
            return error_errno(error, "cannot create '/%s'", link->path);
    }
    return true;
}

/* After the image is mounted, it is the working directory and targets are relative to it. */

static bool mount_new(const char *type, const char *target, unsigned long flags,
                      const char *options, GError **error)
{
    if (!directory_make(target, error))
        return false;
    if (mount(type, target, type, flags, options) < 0)
        return error_errno(error, "cannot mount %s on '/%s'", type, target);
    return true;
}

bool mount_make_read_only(const char *target)
{
    /* struct mount_attr, for C libraries that lack it. Only this call reaches the mounts below. */
    struct {
        uint64_t set, clear, propagation, user_namespace;
    } attributes = { .set = MS_RDONLY };
    enum {
        RECURSIVE = 0x8000
    };
    if (syscall(SYS_mount_setattr, AT_FDCWD, target, RECURSIVE, &attributes, sizeof attributes) ==
        0)
        return true;

    /* Before Linux 5.12. A user namespace must repeat the flags that the mount came with. */
    struct statvfs status;
    return statvfs(target, &status) == 0 &&
           mount(NULL, target, NULL,
                 MS_REMOUNT | MS_BIND | MS_RDONLY |
                     (status.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC)),
                 NULL) == 0;
}

static bool make_mount_point(const char *target, bool directory, GError **error)
{
    if (access(target, F_OK) == 0)
        return true;
    g_autofree char *parent = g_path_get_dirname(target);
    return directory
               ? directory_make(target, error)
               : directory_make(parent, error) && file_write(AT_FDCWD, target, "", 0, 0644, error);
}

static bool mount_bind(const char *source, const char *target, bool writable, GError **error)
{
    if (!make_mount_point(target, g_file_test(source, G_FILE_TEST_IS_DIR), error))
        return false;
    if (mount(source, target, NULL, MS_BIND | MS_REC, NULL) < 0)
        return error_errno(error, "cannot mount '%s' on '/%s'", source, target);
    return writable || mount_make_read_only(target) ||
           error_errno(error, "cannot make '/%s' read-only", target);
}

static bool mount_proc(GError **error)
{
    g_autoptr(GPtrArray) names =
        mount_new("proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL, error)
            ? directory_list(AT_FDCWD, "proc", error)
            : NULL;
    /* What is not about a process lets the host's real root change the host, with no capability. */
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        g_autofree char *path = root_join("proc", name);
        struct stat status;
        if (!g_ascii_isdigit(*name) && lstat(path, &status) == 0 && !S_ISLNK(status.st_mode) &&
            !mount_bind(path, path, false, error))
            return false;
    }
    return names != NULL;
}

static bool mount_dev(GError **error)
{
    if (!mount_new("tmpfs", "dev", MS_NOSUID | MS_NODEV, "mode=755", error) ||
        !mount_new("tmpfs", "dev/shm", MS_NOSUID | MS_NODEV, "mode=1777", error) ||
        !mount_new("devpts", "dev/pts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=666", error))
        return false;
    for (const char *const *device = STRINGS(SYSTEM_DEVICES); *device; device++) {
        if (!mount_bind(*device, *device + 1, false, error))
            return false;
    }
    return device_links_make(AT_FDCWD, error);
}

static bool mount_image(const Launch *launch, GError **error)
{
    if (chdir(launch->folder) < 0)
        return error_errno(error, "cannot enter '%s'", launch->folder);
    int result = *launch->overlay
                     ? mount("overlay", launch->root, "overlay", MS_NODEV, launch->overlay)
                     : mount(launch->root, launch->root, NULL, MS_BIND, NULL);
    return (result == 0 && chdir(launch->root) == 0) ||
           error_errno(error, "cannot mount the image");
}

/* Through descriptors, since the options have no way to quote a path. */
static bool try_overlay(const Launch *launch, const char *source, const char *target)
{
    g_autofree char *folder = g_build_filename(launch->folder, "volume-XXXXXX", NULL);
    auto_fd int lower = file_open(AT_FDCWD, source, O_PATH | O_DIRECTORY, NULL);
    auto_fd int scratch = lower >= 0 && g_mkdtemp(folder) ? open(folder, O_PATH | O_CLOEXEC) : -1;
    if (scratch < 0 || mkdirat(scratch, "work", 0700) < 0 || mkdirat(scratch, "upper", 0700) < 0 ||
        fchmodat(scratch, "upper", 0777, 0) < 0)
        return false;
    g_autofree char *options = g_strdup_printf(
        "userxattr,volatile,index=off,lowerdir=%s,upperdir=%s/upper,workdir=%s/work",
        fd_path(lower).text, fd_path(scratch).text, fd_path(scratch).text);
    return make_mount_point(target, true, NULL) &&
           mount("overlay", target, "overlay", MS_NODEV, options) == 0;
}

static bool mount_requested(const Launch *launch, const LaunchMount *wanted, GError **error)
{
    /* An earlier mount may have brought links that cukiln could not see from outside. */
    g_autofree char *target = root_resolve(AT_FDCWD, wanted->target, error);
    if (!target)
        return false;
    if (wanted->discards_writes && try_overlay(launch, wanted->source, target))
        return true;
    if (*wanted->source)
        return mount_bind(wanted->source, target, wanted->writable, error);
    g_autofree char *options = wanted->size
                                   ? g_strdup_printf("mode=1777,size=%ju", (uintmax_t)wanted->size)
                                   : g_strdup("mode=1777");
    return mount_new("tmpfs", target, MS_NODEV, options, error);
}

bool mounts_enter(const Launch *launch, GError **error)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_errno(error, "cannot make the mounts private");
    if (!*launch->root)
        return mount_new("proc", "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL, error);

    if (!mount_image(launch, error) || !mount_proc(error) || !mount_dev(error) ||
        !mount_bind("/sys", "sys", false, error))
        return false;
    for (guint i = 0; i < launch->mounts->len; i++) {
        if (!mount_requested(launch, launch->mounts->pdata[i], error))
            return false;
    }
    /* Stacks the old root on the new one, to be dropped without a folder to hold it. */
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return error_errno(error, "cannot enter the image");
    return true;
}
