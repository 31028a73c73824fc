#include "builder/sandbox/ownership.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "builder/sandbox/caller.h"
#include "builder/sandbox/identity.h"
#include "support/file.h"
#include "support/root.h"

/* Gives -1 where the kernel is better placed to say what is wrong. */
static int open_subject(const Ownership *ownership, const Call *call, struct stat *status)
{
    auto_fd int fd = caller_open(call, call->path, !(call->flags & AT_SYMLINK_NOFOLLOW));
    return fd >= 0 && owner_table_stat(ownership->owners, fd, status) ? fd_steal(&fd) : -1;
}

/* In /proc, "self" has led to the reaper's own files. */
static bool is_in_proc(int fd)
{
    struct statfs disk;
    return fstatfs(fd, &disk) == 0 && disk.f_type == PROC_SUPER_MAGIC;
}

static bool may_write(const Identity *who, int fd, const struct stat *status)
{
    if (!who->user.effective || owner_is_by_folder(status->st_mode) || is_in_proc(fd))
        return true;
    if (who->user.effective == status->st_uid)
        return status->st_mode & S_IWUSR;
    return status->st_mode & (identity_is_in_group(who, status->st_gid) ? S_IWGRP : S_IWOTH);
}

static bool answer_stat(const Ownership *ownership, const Call *call)
{
    struct stat status;
    auto_fd int fd = open_subject(ownership, call, &status);
    return fd >= 0 && (status.st_uid || status.st_gid) && caller_return_status(call, fd, &status);
}

static bool answer_access(const Ownership *ownership, const Call *call, Identity who)
{
    if (!(call->flags & AT_EACCESS)) {
        who.user.effective = who.user.real;
        who.group.effective = who.group.real;
    }
    struct stat status;
    auto_fd int fd = call->arguments[0] & W_OK ? open_subject(ownership, call, &status) : -1;
    return fd >= 0 && !may_write(&who, fd, &status) && call_fail(call, EACCES);
}

static bool may_chown(const Identity *who, const struct stat *status, Owner wanted)
{
    uid_t user = who->user.effective;
    return !user || (user == status->st_uid && user == wanted.uid &&
                     (wanted.gid == status->st_gid || identity_is_in_group(who, wanted.gid)));
}

static bool answer_chown(const Ownership *ownership, const Call *call, const Identity *who)
{
    Owner wanted = { (uid_t)call->arguments[0], (gid_t)call->arguments[1] };
    bool keeps_user = wanted.uid == (uid_t)-1, keeps_group = wanted.gid == (gid_t)-1;
    struct stat status;
    auto_fd int fd = keeps_user && keeps_group ? -1 : open_subject(ownership, call, &status);
    if (fd < 0)
        return false;
    wanted.uid = keeps_user ? status.st_uid : wanted.uid;
    wanted.gid = keeps_group ? status.st_gid : wanted.gid;
    if (!may_chown(who, &status, wanted))
        return call_fail(call, EPERM);
    /* The real call copies the file up, clears its setuid bit, and meets read-only mounts. */
    if (fchownat(fd, "", 0, 0, AT_EMPTY_PATH) < 0 ||
        !owner_table_assign(ownership->owners, fd, wanted))
        return call_fail(call, errno);
    return call_return(call, 0);
}

static bool is_nameless(const Call *call)
{
    return call->kind == CALL_OPEN && (call->arguments[0] & O_TMPFILE) == O_TMPFILE;
}

/* Does in the reaper what the call asks, and gives a descriptor for the result. */
static int make(const Call *call, int folder, const char *name)
{
    const uint64_t *given = call->arguments;
    char target[PATH_MAX];
    umask(caller_get_umask(call));
    if (call->kind == CALL_OPEN) {
        int flags = (int)given[0] | O_CLOEXEC | (is_nameless(call) ? 0 : O_EXCL);
        return openat(folder, name, flags, (mode_t)given[1]);
    }
    bool made;
    if (call->kind == CALL_MKDIR)
        made = mkdirat(folder, name, (mode_t)given[0]) == 0;
    else if (call->kind == CALL_MKNOD)
        made = mknodat(folder, name, (mode_t)given[0], given[1]) == 0;
    else
        made = call_read_path(call, given[0], target) && symlinkat(target, folder, name) == 0;
    return made ? openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
}

static bool create_in(const Ownership *ownership, const Call *call, const Identity *who, int folder,
                      const char *name)
{
    struct stat status;
    if (!owner_table_stat(ownership->owners, folder, &status) || !S_ISDIR(status.st_mode))
        return false;
    if (!may_write(who, folder, &status))
        return call_fail(call, EACCES);
    Owner owner = { who->user.effective,
                    status.st_mode & S_ISGID ? status.st_gid : who->group.effective };
    /* A file or folder with no record is root's already. */
    if (!owner.uid && !owner.gid && (call->kind == CALL_OPEN || call->kind == CALL_MKDIR))
        return false;

    auto_fd int fd = make(call, folder, name);
    if (fd < 0)
        return false;
    if (!owner_table_assign(ownership->owners, fd, owner))
        return call_fail(call, errno);
    return call->kind == CALL_OPEN ? call_return_fd(call, fd) : call_return(call, 0);
}

static bool answer_creation(const Ownership *ownership, const Call *call, const Identity *who,
                            const char *path)
{
    g_autofree char *whole = g_strdup(path);
    for (size_t end = strlen(whole); call->kind == CALL_MKDIR && end > 1 && whole[end - 1] == '/';)
        whole[--end] = '\0';
    g_autofree char *parent = g_path_get_dirname(whole);
    g_autofree char *name = g_path_get_basename(whole);
    auto_fd int folder = g_str_has_suffix(whole, "/") ? -1 : caller_open(call, parent, true);
    struct stat status;
    if (folder < 0)
        return false;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT && create_in(ownership, call, who, folder, name);

    /* open() creates the file that a dangling link names. It has met no loop on the way there. */
    if (call->kind != CALL_OPEN || call->arguments[0] & (O_EXCL | O_NOFOLLOW) || is_in_proc(folder))
        return false;
    g_autofree char *target = root_read_link(folder, name);
    if (!target)
        return false;
    g_autofree char *next = g_build_filename(*target == '/' ? "" : parent, target, NULL);
    return answer_creation(ownership, call, who, next);
}

static bool answer_open(const Ownership *ownership, const Call *call, const Identity *who)
{
    uint64_t flags = call->arguments[0];
    if (flags & O_PATH || !(flags & (O_ACCMODE | O_CREAT)))
        return false;
    struct stat status;
    auto_fd int fd = open_subject(ownership, call, &status);
    if (fd < 0)
        return errno == ENOENT && flags & O_CREAT &&
               answer_creation(ownership, call, who, call->path);
    if (is_nameless(call))
        return create_in(ownership, call, who, fd, ".");
    return flags & O_ACCMODE && !(flags & O_EXCL) && !may_write(who, fd, &status) &&
           call_fail(call, EACCES);
}

static void note_execution(const Ownership *ownership, const Call *call)
{
    struct stat status;
    auto_fd int fd = open_subject(ownership, call, &status);
    if (fd >= 0 && S_ISREG(status.st_mode))
        identity_execute(ownership->identities, call->pid, &status);
}

bool ownership_answer(const Ownership *ownership, const Call *call)
{
    if (call->kind == CALL_STAT || call->kind == CALL_STATX)
        return answer_stat(ownership, call);
    Identity who = identity_of(ownership->identities, call->pid);
    switch (call->kind) {
    case CALL_ACCESS:
        return answer_access(ownership, call, who);
    case CALL_CHOWN:
        return answer_chown(ownership, call, &who);
    case CALL_OPEN:
        return answer_open(ownership, call, &who);
    case CALL_MKDIR:
    case CALL_MKNOD:
    case CALL_SYMLINK:
        return answer_creation(ownership, call, &who, call->path);
    case CALL_EXEC:
        note_execution(ownership, call);
        return false;
    default:
        return identity_answer(ownership->identities, call);
    }
}
