#include "builder/sandbox/intercept.h"

#include <errno.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "builder/sandbox/filter.h"
#include "builder/sandbox/identity.h"
#include "support/file.h"

/* Linux 5.19: a signal no longer interrupts a call that is being answered. */
#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif
/* Linux 6.6: caller and reaper take turns on one core. */
#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP (1UL << 0)
#endif

enum {
    OWNERS = INTERCEPT_OWNERS,
    RELAY = INTERCEPT_RELAY,
    BOTH = OWNERS | RELAY
};

typedef struct {
    const char *name;
    CallKind kind;
    int purposes;
    /* A letter for each argument: directory, path, AT_ flags, creat's mode, or any other. */
    const char *layout;
    int flags;
} Signature;

static const Signature signatures[] = {
    { "newfstatat", CALL_STAT, BOTH, "dp.f" },
    { "fstat", CALL_STAT, OWNERS, "d." },
    { "stat", CALL_STAT, BOTH, "p." },
    { "lstat", CALL_STAT, BOTH, "p.", AT_SYMLINK_NOFOLLOW },
    { "statx", CALL_STATX, BOTH, "dpf.." },
    { "openat", CALL_OPEN, BOTH, "dp.." },
    { "open", CALL_OPEN, BOTH, "p.." },
    { "creat", CALL_OPEN, BOTH, "pc" },
    { "access", CALL_ACCESS, BOTH, "p." },
    { "faccessat", CALL_ACCESS, BOTH, "dp." },
    { "faccessat2", CALL_ACCESS, BOTH, "dp.f" },
    { "readlink", CALL_READLINK, RELAY, "p..", AT_SYMLINK_NOFOLLOW },
    { "readlinkat", CALL_READLINK, RELAY, "dp..", AT_SYMLINK_NOFOLLOW },
    { "chmod", CALL_CHMOD, RELAY, "p." },
    { "fchmodat", CALL_CHMOD, RELAY, "dp." },
    { "uname", CALL_UNAME, RELAY, "." },
    { "mkdir", CALL_MKDIR, OWNERS, "p." },
    { "mkdirat", CALL_MKDIR, OWNERS, "dp." },
    { "mknod", CALL_MKNOD, OWNERS, "p.." },
    { "mknodat", CALL_MKNOD, OWNERS, "dp.." },
    { "symlink", CALL_SYMLINK, OWNERS, ".p" },
    { "symlinkat", CALL_SYMLINK, OWNERS, ".dp" },
    { "chown", CALL_CHOWN, OWNERS, "p.." },
    { "lchown", CALL_CHOWN, OWNERS, "p..", AT_SYMLINK_NOFOLLOW },
    { "fchown", CALL_CHOWN, OWNERS, "d.." },
    { "fchownat", CALL_CHOWN, OWNERS, "dp..f" },
    { "execve", CALL_EXEC, OWNERS, "p" },
    { "execveat", CALL_EXEC, OWNERS, "dp..f" },
    { "getuid", CALL_GET_REAL_ID, OWNERS, "" },
    { "getgid", CALL_GET_REAL_ID, OWNERS, "" },
    { "geteuid", CALL_GET_EFFECTIVE_ID, OWNERS, "" },
    { "getegid", CALL_GET_EFFECTIVE_ID, OWNERS, "" },
    { "getresuid", CALL_GET_THREE_IDS, OWNERS, "..." },
    { "getresgid", CALL_GET_THREE_IDS, OWNERS, "..." },
    { "setuid", CALL_SET_ONE_ID, OWNERS, "." },
    { "setgid", CALL_SET_ONE_ID, OWNERS, "." },
    { "setreuid", CALL_SET_TWO_IDS, OWNERS, ".." },
    { "setregid", CALL_SET_TWO_IDS, OWNERS, ".." },
    { "setresuid", CALL_SET_THREE_IDS, OWNERS, "..." },
    { "setresgid", CALL_SET_THREE_IDS, OWNERS, "..." },
    { "getgroups", CALL_GET_GROUPS, OWNERS, ".." },
    { "setgroups", CALL_SET_GROUPS, OWNERS, ".." },
};

static bool add_signature(Filter *filter, const Signature *signature, Interception purposes)
{
    int number = seccomp_syscall_resolve_name(signature->name);
    if (number < 0 || !(signature->purposes & purposes))
        return true;
    const char *open_flags = signature->kind == CALL_OPEN ? strchr(signature->layout, '.') : NULL;
    if (!open_flags || purposes & RELAY)
        return seccomp_rule_add(filter, SCMP_ACT_NOTIFY, number, 0) == 0;

    /* Owners have no say in opening for reading, which is most of what programs do. */
    static const unsigned changing[] = { O_WRONLY, O_RDWR, O_CREAT };
    unsigned position = (unsigned)(open_flags - signature->layout);
    for (size_t i = 0; i < G_N_ELEMENTS(changing); i++) {
        if (seccomp_rule_add(filter, SCMP_ACT_NOTIFY, number, 1,
                             SCMP_CMP(position, SCMP_CMP_MASKED_EQ, changing[i], changing[i])) < 0)
            return false;
    }
    return true;
}

/* su and sudo reset every limit, and one of them holds the process's identity. */
static bool pin_identity(Filter *filter)
{
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(setrlimit), 1,
                            SCMP_A0(SCMP_CMP_EQ, IDENTITY_LIMIT)) == 0 &&
           seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(prlimit64), 2,
                            SCMP_A1(SCMP_CMP_EQ, IDENTITY_LIMIT), SCMP_A2(SCMP_CMP_NE, 0)) == 0;
}

static bool add_rules(Filter *filter, Interception purposes)
{
    for (size_t i = 0; i < G_N_ELEMENTS(signatures); i++) {
        if (!add_signature(filter, &signatures[i], purposes))
            return false;
    }
    /* Whatever uses openat2() falls back to openat(). */
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(openat2), 0) == 0 &&
           seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ALLOW) == 0 &&
           (!(purposes & OWNERS) || pin_identity(filter));
}

int intercept_start(Interception purposes, GError **error)
{
    g_autoptr(Filter) filter = seccomp_init(SCMP_ACT_ALLOW);
    if (!filter || !add_rules(filter, purposes)) {
        error_set(error, ERROR_FAILED, "cannot compile the seccomp filter");
        return -1;
    }
    int listener = filter_load(filter, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                               SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    if (listener < 0)
        error_errno(error, "cannot intercept system calls");
    else
        (void)ioctl(listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
    return listener;
}

static const Signature *find_signature(int number)
{
    static int numbers[G_N_ELEMENTS(signatures)];
    for (size_t i = 0; i < G_N_ELEMENTS(signatures); i++) {
        numbers[i] = numbers[i] ?: seccomp_syscall_resolve_name(signatures[i].name);
        if (numbers[i] == number)
            return &signatures[i];
    }
    return NULL;
}

/* False if the kernel is sure to refuse the call, which it then may. */
static bool decode(Call *call, const struct seccomp_data *data)
{
    const Signature *signature = find_signature(data->nr);
    if (!signature)
        return false;
    call->kind = signature->kind;
    call->is_for_group = g_str_has_suffix(signature->name, "gid");
    call->flags = signature->flags;
    uint64_t *next = call->arguments;
    for (size_t i = 0; signature->layout[i]; i++) {
        char letter = signature->layout[i];
        if (letter == 'c')
            *next++ = O_CREAT | O_WRONLY | O_TRUNC;
        if (letter == 'd')
            call->dir = (int)data->args[i];
        else if (letter == 'f')
            call->flags = (int)data->args[i];
        else if (letter != 'p')
            *next++ = data->args[i];
        else if (data->args[i] && !call_read_path(call, data->args[i], call->path))
            return false;
    }
    return *call->path || call->flags & AT_EMPTY_PATH || !strchr(signature->layout, 'p');
}

/* Without CAP_SYS_PTRACE, as in a container, even root must become a process's user to see in. */
static int open_memory(pid_t pid, bool *disguised)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/mem", pid);
    int memory = file_open(AT_FDCWD, path, O_RDWR, NULL);
    struct stat status;
    if (memory >= 0 || stat(path, &status) < 0)
        return memory;
    setfsgid(status.st_gid);
    setfsuid(status.st_uid);
    *disguised = true;
    return file_open(AT_FDCWD, path, O_RDWR, NULL);
}

static bool respond(const Call *call, struct seccomp_notif_resp response)
{
    response.id = call->id;
    /* Fails only if the caller has stopped waiting. */
    (void)ioctl(call->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
    return true;
}

void intercept_serve(int listener, CallHandler handler, void *context)
{
    struct seccomp_notif notice = { 0 };
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0)
        return;
    bool disguised = false;
    auto_fd int memory = open_memory((pid_t)notice.pid, &disguised);
    Call call = { .pid = (pid_t)notice.pid,
                  .dir = AT_FDCWD,
                  .listener = listener,
                  .memory = memory,
                  .id = notice.id };
    /* While the call is valid, its PID cannot have passed to another process. */
    if (memory < 0 || ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &notice.id) < 0 ||
        !decode(&call, &notice.data) || !handler(&call, context))
        respond(&call, (struct seccomp_notif_resp){ .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE });
    if (disguised) {
        setfsuid(0);
        setfsgid(getegid());
    }
}

bool call_return(const Call *call, int64_t value)
{
    return respond(call, (struct seccomp_notif_resp){ .val = value });
}

bool call_fail(const Call *call, int number)
{
    return respond(call, (struct seccomp_notif_resp){ .error = -number });
}

bool call_return_data(const Call *call, uint64_t address, const void *data, size_t size,
                      int64_t value)
{
    return call_write(call, address, data, size) ? call_return(call, value)
                                                 : call_fail(call, EFAULT);
}

bool call_return_fd(const Call *call, int fd)
{
    struct seccomp_notif_addfd request = { .id = call->id,
                                           .srcfd = (uint32_t)fd,
                                           .newfd_flags = call->arguments[0] & O_CLOEXEC };
    int theirs = ioctl(call->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &request);
    return theirs < 0 ? call_fail(call, errno) : call_return(call, theirs);
}

bool call_read(const Call *call, uint64_t address, void *data, size_t size)
{
    return pread(call->memory, data, size, (off_t)address) == (ssize_t)size;
}

bool call_read_path(const Call *call, uint64_t address, char path[PATH_MAX])
{
    ssize_t count = pread(call->memory, path, PATH_MAX, (off_t)address);
    return count > 0 && memchr(path, '\0', (size_t)count);
}

bool call_write(const Call *call, uint64_t address, const void *data, size_t size)
{
    return pwrite(call->memory, data, size, (off_t)address) == (ssize_t)size;
}
