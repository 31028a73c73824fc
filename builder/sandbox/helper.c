/*
 * Three processes make a sandbox. The helper creates the namespaces, if any. Its child is the
 * reaper, which mounts the root. That one's child gives up its powers and becomes the command. The
 * helper dies with cukiln, and the reaper then ends everything else.
 */
#include "builder/sandbox/launch.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "builder/sandbox/binfmt.h"
#include "builder/sandbox/filter.h"
#include "builder/sandbox/mounts.h"
#include "builder/sandbox/reaper.h"
#include "support/file.h"
#include "support/size.h"

enum {
    CANNOT_EXECUTE = 126,
    NOT_FOUND = 127
};

static _Noreturn void give_up(const GError *error)
{
    json_auto_t *failure = json_pack("{s:o, s:o}", "message", json_text(error->message), "hint",
                                     json_text(error_get_hint(error)));
    json_dumpfd(failure, REPORT_FD, 0);
    _exit(1);
}

/* Old container runtimes filled this set, whose capabilities would outlast the bounding set's. */
static void forget_inheritable_capabilities(void)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
    if (syscall(SYS_capget, &header, sets) < 0)
        return;
    sets[0].inheritable = sets[1].inheritable = 0;
    syscall(SYS_capset, &header, sets);
}

/* Docker's default set, less MKNOD and NET_RAW: there is no device cgroup or private network. */
static bool drop_capabilities(bool is_needed, GError **error)
{
    const uint64_t kept = 1 << CAP_CHOWN | 1 << CAP_DAC_OVERRIDE | 1 << CAP_FOWNER |
                          1 << CAP_FSETID | 1 << CAP_KILL | 1 << CAP_SETGID | 1 << CAP_SETUID |
                          1 << CAP_SETPCAP | 1 << CAP_NET_BIND_SERVICE | 1 << CAP_SYS_CHROOT |
                          1 << CAP_AUDIT_WRITE | UINT64_C(1) << CAP_SETFCAP;
    for (unsigned capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++) {
        if (!(kept >> capability & 1) && prctl(PR_CAPBSET_DROP, capability) < 0 && is_needed)
            return error_errno(error, "cannot drop capabilities");
    }
    forget_inheritable_capabilities();
    return true;
}

static bool become_user(const Launch *launch, GError **error)
{
    /* A namespace with a single ID refuses setgroups(), even for an empty list. */
    if ((setgroups(launch->groups->len, (gid_t *)launch->groups->data) < 0 && errno != EPERM) ||
        setgid(launch->gid) < 0 || setuid(launch->uid) < 0) {
        error_errno(error, "cannot become user %u:%u", launch->uid, launch->gid);
        return error_hint(error, "your ranges in /etc/subuid and /etc/subgid must be that large");
    }
    return true;
}

static bool enter_workdir(const char *path, GError **error)
{
    if (!directory_make(path, error))
        return false;
    return chdir(path) == 0 || error_errno(error, "cannot enter '%s'", path);
}

/* The one that we were given is on the host's own mount, where root could change its mode. */
static bool reopen_input(GError **error)
{
    auto_fd int null = file_open(AT_FDCWD, "/dev/null", O_RDONLY, error);
    return null >= 0 &&
           (dup2(null, STDIN_FILENO) >= 0 || error_errno(error, "cannot open '/dev/null'"));
}

static bool set_limits(const GArray *limits, GError **error)
{
    for (guint i = 0; i < limits->len; i++) {
        ResourceLimit limit = g_array_index(limits, ResourceLimit, i);
        if (setrlimit((int)limit.resource, &(struct rlimit){ limit.soft, limit.hard }) < 0)
            return error_errno(error, "cannot apply --ulimit");
    }
    return true;
}

static bool confine(const Launch *launch, Reaper *reaper, GError **error)
{
    bool in_chroot = !launch->has_namespaces;
    if (in_chroot && (chroot(launch->root) < 0 || chdir("/") < 0))
        return error_errno(error, "cannot enter the image");
    return (in_chroot || launch->keep_terminal || reopen_input(error)) &&
           filter_confine(in_chroot && launch->offline, error) && reaper_submit(reaper, error) &&
           enter_workdir(launch->workdir, error) && drop_capabilities(!in_chroot, error) &&
           become_user(launch, error) && set_limits(launch->limits, error);
}

static _Noreturn void run_command(const Launch *launch, Reaper *reaper)
{
    g_autoptr(GError) error = NULL;
    /* A program of the host keeps root's powers, which it needs to make a root of its own. */
    if (*launch->root ? !confine(launch, reaper, &error) : !reaper_submit(reaper, &error))
        give_up(error);

    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    environ = launch->env;
    execvp(launch->argv[0], launch->argv);
    int status = errno == ENOENT ? NOT_FOUND : CANNOT_EXECUTE;
    fprintf(stderr, "cannot run '%s': %m\n", launch->argv[0]);
    _exit(status);
}

/* Returns in the child, with a pipe that closes if the parent dies. That one exits as it does. */
static int fork_and_follow(void)
{
    int lifeline[2];
    pid_t child = pipe2(lifeline, O_CLOEXEC) == 0 ? fork() : -1;
    g_autoptr(GError) error = NULL;
    if (child < 0) {
        error_errno(&error, "cannot start a process");
        give_up(error);
    }
    if (child == 0) {
        close(lifeline[1]);
        return lifeline[0];
    }
    int status = 0;
    (void)TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    _exit(outcome_status_of(status));
}

static _Noreturn void become_reaper(const Launch *launch, int lifeline)
{
    g_autoptr(GError) error = NULL;
    if (launch->has_namespaces) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        /* Keeps the command away from this process, whose /proc entries lead to the host. */
        prctl(PR_SET_DUMPABLE, 0);
        if (!mounts_enter(launch, &error))
            give_up(error);
    }
    Reaper *reaper = reaper_fork(launch, &error);
    if (!reaper)
        give_up(error);
    if (reaper_is_in_child(reaper))
        run_command(launch, reaper);

    g_autofree char *link = NULL;
    int status = reaper_watch(reaper, lifeline, &link);
    json_auto_t *report = json_pack("{s:o}", "inexact_link", json_text(link));
    if (link)
        json_dumpfd(report, REPORT_FD, 0);
    _exit(outcome_status_of(status));
}

static bool raise_loopback(GError **error)
{
    struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
    auto_fd int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request) < 0)
        return error_errno(error, "cannot start the loopback interface");
    return true;
}

static bool create_namespaces(const Launch *launch, GError **error)
{
    if (*launch->emulator && !binfmt_enter(launch->emulator, error))
        return false;
    if (unshare(LAUNCH_NAMESPACES | (launch->offline ? CLONE_NEWNET : 0)) < 0)
        return error_errno(error, "cannot create namespaces");
    if (sethostname(launch->hostname, strlen(launch->hostname)) < 0)
        return error_errno(error, "cannot set the host name");
    return !launch->offline || raise_loopback(error);
}

/*
 * mmdebstrap mounts the host's /dev/shm in its tree wherever it may. If it were killed, that mount
 * would stay, and the tree with it. Where this is refused, mmdebstrap mounts nothing.
 */
static bool keep_mounts_private(GError **error)
{
    return unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 ||
           errno == EPERM || errno == EACCES ||
           error_errno(error, "cannot make the mounts private");
}

void sandbox_helper_intercept(const char *program_name)
{
    if (g_strcmp0(program_name, HELPER_NAME) != 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* Ctrl-C is for the command, or for cukiln, whose end is ours. */
    signal(SIGINT, SIG_IGN);
    signal(SIGQUIT, SIG_IGN);
    fcntl(REPORT_FD, F_SETFD, FD_CLOEXEC);
    umask(022);

    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) bytes = fd_read_all(LAUNCH_FD, 64 * MIB, "the launch", &error);
    if (!bytes)
        give_up(error);
    close(LAUNCH_FD);
    g_autoptr(Launch) launch = launch_decode(bytes);
    if (getppid() != launch->parent)
        _exit(1);
    if (!launch->keep_terminal)
        setsid();
    if (launch->has_namespaces ? !create_namespaces(launch, &error)
                               : !*launch->root && !keep_mounts_private(&error))
        give_up(error);
    become_reaper(launch, fork_and_follow());
}
