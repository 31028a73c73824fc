#include "builder/sandbox/host_probe.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "builder/sandbox/caller.h"
#include "builder/sandbox/stack.h"
#include "support/file.h"
#include "support/idmap.h"
#include "support/owner.h"

#define LOCAL_DISK_REMEDY                                                                          \
    "choose a folder on a local disk with --work-dir; in a container, on a volume"

/* Lies in memory that the child shares. */
typedef struct {
    const char *failed, *remedy; /* constants */
    int number;
} Finding;

/* Runs in a forked child, so it keeps to system calls. */
typedef void (*Attempt)(Finding *finding, const Launch *launch);

static void require(bool works, Finding *finding, const char *failed, const char *remedy)
{
    if (works)
        return;
    *finding = (Finding){ failed, remedy, errno };
    _exit(1);
}

static bool attempt_in_child(Attempt attempt, const Launch *launch, GError **error)
{
    Finding *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return error_errno(error, "cannot probe the host");
    pid_t child = fork();
    if (child == 0) {
        attempt(shared, launch);
        _exit(0);
    }
    int status = 0;
    if (child < 0)
        *shared = (Finding){ "cannot start a process", NULL, errno };
    else if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && WIFSIGNALED(status))
        *shared = (Finding){ "the host's seccomp filter ended the attempt", NULL, EPERM };
    Finding finding = *shared;
    munmap(shared, sizeof *shared);
    if (!finding.failed)
        return true;
    errno = finding.number;
    error_errno(error, "%s", finding.failed);
    /* A passing shortage is no reason to settle for less. */
    if (finding.number == ENOSPC || finding.number == EDQUOT || finding.number == ENOMEM ||
        finding.number == EAGAIN)
        return false;
    error_recode(error, ERROR_DENIED);
    return finding.remedy && error_hint(error, "%s", finding.remedy);
}

static void enter_namespaces(Finding *finding, int kinds)
{
    bool made = unshare(kinds) == 0;
    if (!made && errno == ENOSPC) {
        errno = EPERM;
        require(false, finding, "no more namespaces are allowed",
                "raise the limits that 'sysctl user' lists as max_*_namespaces");
    }
    require(made, finding, "cannot create namespaces",
            "start the container with --cap-add SYS_ADMIN --security-opt apparmor=unconfined");
    require(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0, finding, "cannot mount",
            "start the container with --security-opt apparmor=unconfined");
}

static void attempt_namespaces(Finding *finding, G_GNUC_UNUSED const Launch *launch)
{
    enter_namespaces(finding, LAUNCH_NAMESPACES);
    pid_t first = fork();
    require(first >= 0, finding, "cannot start a process", NULL);
    if (first)
        waitpid(first, NULL, 0);
    else
        require(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0,
                finding, "cannot mount /proc",
                "start the container with --security-opt systempaths=unconfined");
}

bool host_probe_namespaces(GError **error)
{
    return idmap_require(error) && attempt_in_child(attempt_namespaces, NULL, error);
}

static void attempt_chroot(Finding *finding, G_GNUC_UNUSED const Launch *launch)
{
    require(chroot("/") == 0, finding, "cannot chroot",
            "start the container with --cap-add SYS_CHROOT");
    require(access("/proc/self/exe", F_OK) == 0, finding, "cannot read /proc",
            "mount -t proc proc /proc");
}

bool host_probe_chroot(GError **error)
{
    return idmap_require(error) && attempt_in_child(attempt_chroot, NULL, error);
}

static void attempt_interception(Finding *finding, G_GNUC_UNUSED const Launch *launch)
{
    static const char failed[] = "cannot intercept system calls";
    static const char remedy[] = "use a host with Linux 5.9 or later";
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    int listener =
        (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                     &(struct sock_fprog){ 1, &allow });
    require(listener >= 0, finding, failed,
            errno == EBUSY ? "run cukiln outside whatever intercepts them already" : remedy);
    /* A kernel that knows this request only misses the call that it is for. */
    struct seccomp_notif_addfd request = { .srcfd = (uint32_t)listener };
    require(ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &request) < 0 && errno == ENOENT, finding,
            failed, remedy);
    require(path_open_plainly(AT_FDCWD, "/", true, 0) >= 0, finding, failed, remedy);
}

bool host_probe_interception(GError **error)
{
    return attempt_in_child(attempt_interception, NULL, error);
}

static void attempt_overlay(Finding *finding, const Launch *launch)
{
    /* overlayfs would mount without these, and then lose deletions. */
    require(chdir(launch->folder) == 0 && setxattr(".", OPAQUE_XATTR, "y", 1, 0) == 0, finding,
            "the trees' disk keeps no extended attributes", LOCAL_DISK_REMEDY);
    require(mknod("whiteout", S_IFCHR, 0) == 0, finding, "the trees' disk keeps no whiteouts",
            LOCAL_DISK_REMEDY);
    enter_namespaces(finding, CLONE_NEWNS);
    require(mount("overlay", launch->root, "overlay", MS_NODEV, launch->overlay) == 0, finding,
            "cannot mount overlayfs", "on Linux 5.11 or later, " LOCAL_DISK_REMEDY);
    /* It falls back to read-only where it cannot use its work folder. */
    require(access(launch->root, W_OK) == 0, finding, "cannot write to overlayfs",
            LOCAL_DISK_REMEDY);
}

bool host_probe_overlay(const Store *store, GError **error)
{
    g_autoptr(TempDir) folder =
        idmap_require(error) ? temp_dir_new(store_get_temp_dir(store), error) : NULL;
    g_autoptr(Tree) lower = folder ? tree_draft_new(store, error) : NULL;
    g_autoptr(Tree) upper = lower ? tree_draft_new(store, error) : NULL;
    if (!upper)
        return false;
    g_autoptr(Rootfs) below = rootfs_of_tree(lower);
    g_autoptr(Launch) launch = launch_new();
    launch->folder = g_strdup(folder);
    return stack_prepare_overlay(below, upper, launch, error) &&
           attempt_in_child(attempt_overlay, launch, error);
}

bool host_probe_owners(const Store *store, GError **error)
{
    g_autoptr(TempDir) folder = temp_dir_new(store_get_temp_dir(store), error);
    return folder && owner_set(folder, 1, 1, error);
}
