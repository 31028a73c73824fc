#include "builder/store/scratch.h"

#include <errno.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "support/text.h"

#define LOCK_NAME "lock"

int lock_file_open(const char *path, int operation, GError **error)
{
    auto_fd int fd = file_open(AT_FDCWD, path, O_RDWR | O_CREAT, error);
    if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, operation)) < 0) {
        error_errno(error, "cannot lock '%s'", path);
        return -1;
    }
    return fd_steal(&fd);
}

static int lock_folder(const char *folder, int operation, GError **error)
{
    g_autofree char *path = g_build_filename(folder, LOCK_NAME, NULL);
    return lock_file_open(path, operation, error);
}

/* Makes no file, so that it works on a full disk. */
static bool is_abandoned(const char *folder)
{
    g_autofree char *path = g_build_filename(folder, LOCK_NAME, NULL);
    auto_fd int lock = file_open(AT_FDCWD, path, O_RDWR, NULL);
    return lock < 0 ? errno == ENOENT : flock(lock, LOCK_EX | LOCK_NB) == 0;
}

static GPtrArray *list_folders(const char *parent)
{
    GPtrArray *folders = text_array_new();
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, parent, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        if (g_str_has_prefix(names->pdata[i], "cukiln-"))
            g_ptr_array_add(folders, g_build_filename(parent, names->pdata[i], NULL));
    }
    return folders;
}

void scratch_remove_abandoned(const char *parent)
{
    auto_fd int guard = lock_folder(parent, LOCK_EX, NULL);
    g_autoptr(GPtrArray) folders = list_folders(parent);
    for (guint i = 0; guard >= 0 && i < folders->len; i++) {
        if (is_abandoned(folders->pdata[i]))
            path_remove(AT_FDCWD, folders->pdata[i], NULL);
    }
}

/* Processes that are about to make their folders wait for the space. */
static bool scratch_remove(const Scratch *scratch)
{
    g_autofree char *parent = g_path_get_dirname(scratch->path);
    G_GNUC_UNUSED auto_fd int guard = lock_folder(parent, LOCK_EX, NULL);
    return path_remove(AT_FDCWD, scratch->path, NULL);
}

bool scratch_is_shared(const Scratch *scratch)
{
    g_autofree char *parent = g_path_get_dirname(scratch->path);
    g_autoptr(GPtrArray) folders = list_folders(parent);
    return folders->len > 1;
}

Scratch *scratch_new(const char *parent, GError **error)
{
    /* Between its making and its locking, a new folder looks abandoned. */
    auto_fd int guard = directory_make(parent, error) ? lock_folder(parent, LOCK_EX, error) : -1;
    if (guard < 0)
        return NULL;

    g_autoptr(Scratch) scratch = g_new0(Scratch, 1);
    scratch->path = temp_dir_new(parent, error);
    scratch->lock = scratch->path ? lock_folder(scratch->path, LOCK_EX, error) : -1;
    if (scratch->lock < 0)
        return NULL;

    /* A group's shared folder hands down its setgid bit and ACL, which would reach the layers. */
    (void)chmod(scratch->path, 0700);
    (void)removexattr(scratch->path, "system.posix_acl_default");
    return g_steal_pointer(&scratch);
}

void scratch_free(Scratch *scratch)
{
    if (!scratch)
        return;
    temp_dir_free(scratch->path);
    fd_clear(&scratch->lock);
    g_free(scratch);
}

/* A step's processes outlive cukiln by a moment, in which they may still make files. */
enum {
    MOST_ATTEMPTS = 40,
    PAUSE_US = 50000,
};

struct Cleaner {
    pid_t pid;
    int lifeline; /* a pipe that nothing is written to, and that closes when cukiln ends */
};

static _Noreturn void await_the_end(int lifeline, const Scratch *first, const Scratch *second)
{
    /* Ctrl-C, a batch system's SIGTERM and `killall cukiln` are meant for the other process. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "cleaner");

    char nothing;
    if (TEMP_FAILURE_RETRY(read(lifeline, &nothing, 1)) != 0)
        _exit(1);
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        if (scratch_remove(first) && scratch_remove(second))
            _exit(0);
        g_usleep(PAUSE_US);
    }
    _exit(1);
}

Cleaner *cleaner_start(const Scratch *first, const Scratch *second)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return NULL;
    auto_fd int reader = ends[0], writer = ends[1];
    pid_t pid = fork();
    if (pid == 0) {
        fd_clear(&writer);
        await_the_end(reader, first, second);
    }
    return pid < 0 ? NULL : g_memdup2(&(Cleaner){ pid, fd_steal(&writer) }, sizeof(Cleaner));
}

void cleaner_free(Cleaner *cleaner)
{
    if (!cleaner)
        return;
    kill(cleaner->pid, SIGKILL);
    (void)TEMP_FAILURE_RETRY(waitpid(cleaner->pid, NULL, 0));
    fd_clear(&cleaner->lifeline);
    g_free(cleaner);
}
