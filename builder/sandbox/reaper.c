#include "builder/sandbox/reaper.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "builder/sandbox/identity.h"
#include "builder/sandbox/ownership.h"
#include "builder/sandbox/relay.h"
#include "support/file.h"
#include "support/idmap.h"
#include "support/size.h"

struct Reaper {
    const Launch *launch;
    pid_t command;
    int deaths;  /* a signalfd */
    int channel; /* over which the listener passes */
    Ownership ownership;
};

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
} FdMessage;

static bool send_fd(int channel, int fd)
{
    FdMessage control = { .header = { .cmsg_len = CMSG_LEN(sizeof fd),
                                      .cmsg_level = SOL_SOCKET,
                                      .cmsg_type = SCM_RIGHTS } };
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct msghdr message = { .msg_control = &control, .msg_controllen = sizeof control };
    return sendmsg(channel, &message, 0) == 0;
}

/* -1 if the other end closes without sending one. */
static int receive_fd(int channel)
{
    FdMessage control = { 0 };
    struct msghdr message = { .msg_control = &control, .msg_controllen = sizeof control };
    int fd = -1;
    if (recvmsg(channel, &message, MSG_CMSG_CLOEXEC) == 0 && message.msg_controllen)
        memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    return fd;
}

Reaper *reaper_fork(const Launch *launch, GError **error)
{
    g_autofree Reaper *reaper = g_new0(Reaper, 1);
    reaper->launch = launch;
    if (launch->interception & INTERCEPT_OWNERS) {
        idmap_inherit_single();
        reaper->ownership = (Ownership){ identities_new(), owner_table_new() };
    }

    /* Whatever ends the whole process group must leave the reaper to clear up. */
    sigset_t all, deaths;
    sigfillset(&all);
    sigemptyset(&deaths);
    sigaddset(&deaths, SIGCHLD);
    signal(SIGCHLD, SIG_DFL);
    int ends[2];
    if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
        (reaper->deaths = signalfd(-1, &deaths, SFD_CLOEXEC)) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ||
        (reaper->command = fork()) < 0) {
        error_errno(error, "cannot start a process");
        return NULL;
    }
    bool in_child = reaper_is_in_child(reaper);
    reaper->channel = ends[in_child];
    close(ends[!in_child]);
    if (in_child)
        sigprocmask(SIG_UNBLOCK, &all, NULL);
    return g_steal_pointer(&reaper);
}

bool reaper_is_in_child(const Reaper *reaper)
{
    return reaper->command == 0;
}

bool reaper_submit(Reaper *reaper, GError **error)
{
    auto_fd int channel = fd_steal(&reaper->channel);
    if (!reaper->launch->interception)
        return true;
    auto_fd int listener = intercept_start(reaper->launch->interception, error);
    return listener >= 0 &&
           (send_fd(channel, listener) || error_errno(error, "cannot intercept system calls"));
}

static bool answer(Call *call, void *context)
{
    const Reaper *reaper = context;
    const Launch *launch = reaper->launch;
    return (launch->interception & INTERCEPT_RELAY && relay_answer(launch, call)) ||
           (launch->interception & INTERCEPT_OWNERS && ownership_answer(&reaper->ownership, call));
}

/* Returns whether the command was among the dead. */
static bool reap(const Reaper *reaper, int *status)
{
    struct signalfd_siginfo notice;
    if (read(reaper->deaths, &notice, sizeof notice) < 0)
        return false;
    int ending;
    for (pid_t pid; (pid = waitpid(-1, &ending, WNOHANG)) > 0;) {
        if (pid == reaper->command) {
            *status = ending;
            return true;
        }
    }
    return false;
}

static bool is_own_child(const char *pid)
{
    g_autofree char *path = g_strconcat("/proc/", pid, "/stat", NULL);
    g_autofree char *fields = file_read_text(AT_FDCWD, path, MIB, NULL);
    /* "PID (NAME) STATE PARENT", where the name may hold anything. */
    const char *name_end = fields ? strrchr(fields, ')') : NULL;
    return name_end && g_ascii_strtoll(name_end + strlen(") S "), NULL, 10) == getpid();
}

/* A child's PID stays its own until it is reaped, and its death makes its children ours. */
static void kill_descendants(void)
{
    for (pid_t dead; (dead = waitpid(-1, NULL, WNOHANG)) >= 0;) {
        if (dead)
            continue;
        g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, "/proc", NULL);
        for (guint i = 0; names && i < names->len; i++) {
            const char *name = names->pdata[i];
            if (g_ascii_isdigit(*name) && is_own_child(name))
                kill((pid_t)g_ascii_strtoll(name, NULL, 10), SIGKILL);
        }
        wait(NULL);
    }
}

int reaper_watch(Reaper *reaper, int lifeline, char **inexact_link)
{
    struct pollfd watched[] = { { reaper->deaths, POLLIN },
                                { lifeline, POLLIN },
                                { receive_fd(reaper->channel), POLLIN } };
    const struct pollfd *deaths = &watched[0], *parent = &watched[1];
    struct pollfd *calls = &watched[2];
    int status = SIGKILL;
    while (!parent->revents && !(deaths->revents && reap(reaper, &status))) {
        if (calls->revents & POLLIN)
            intercept_serve(calls->fd, answer, reaper);
        else if (calls->revents)
            fd_clear(&calls->fd);
        poll(watched, G_N_ELEMENTS(watched), -1);
    }
    if (!reaper->launch->has_namespaces)
        kill_descendants();
    *inexact_link = reaper->ownership.owners ? owner_table_close(reaper->ownership.owners) : NULL;
    return status;
}
