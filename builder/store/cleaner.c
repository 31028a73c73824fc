#include "builder/store/cleaner.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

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
