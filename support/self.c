#include "support/self.h"

#include <locale.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/file.h"

/* libarchive encodes names by the locale, and layers must not depend on the user's. */
#define LOCALE "C.UTF-8"

static char *launcher;

/* Older hosts lack the locale. The variable is put back, since the host's programs read it too. */
static void load_locale_from(const char *folder)
{
    g_autofree char *before = g_strdup(g_getenv("LOCPATH"));
    g_setenv("LOCPATH", folder, TRUE);
    setlocale(LC_CTYPE, LOCALE);
    if (before)
        g_setenv("LOCPATH", before, TRUE);
    else
        g_unsetenv("LOCPATH");
}

void self_init(void)
{
    g_autofree char *prefix = g_file_read_link("/proc/self/exe", NULL);
    if (!prefix || !g_str_has_suffix(prefix, SELF_LOADER)) {
        setlocale(LC_CTYPE, LOCALE);
        return;
    }
    prefix[strlen(prefix) - strlen(SELF_LOADER)] = '\0';
    launcher = g_strconcat(prefix, SELF_LAUNCHER, NULL);
    /* Or ps and top would show the loader's name. */
    prctl(PR_SET_NAME, "cukiln");

    /* LOCPATH is a list, so a colon in the prefix must not reach it. */
    g_autofree char *locales = g_strconcat(prefix, SELF_LIBRARY_DIR "/locale", NULL);
    auto_fd int folder = open(locales, O_PATH | O_CLOEXEC);
    g_autofree char *alias = g_strdup_printf("/proc/self/fd/%d", folder);
    load_locale_from(alias);
}

const char *self_get_launcher(void)
{
    return launcher;
}

/* How long what outlives a killed worker may take to clear up after it. */
#define GRACE_S 20

static pid_t worker;
static volatile sig_atomic_t exit_status;

static void pass_on(int number)
{
    if (exit_status)
        _exit(exit_status);
    kill(worker, number);
}

void self_fork_if_pid_1(void)
{
    if (getpid() != 1)
        return;
    signal(SIGCHLD, SIG_DFL);
    if ((worker = fork()) <= 0)
        return;
    static const int endings[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM };
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        signal(endings[i], pass_on);

    int status = 0;
    for (pid_t dead = 0; dead >= 0 && dead != worker;)
        dead = wait(&status);
    if (WIFEXITED(status))
        _exit(WEXITSTATUS(status));
    exit_status = 128 + WTERMSIG(status);
    alarm(GRACE_S);
    while (wait(NULL) > 0)
        continue;
    _exit(exit_status);
}
