#include "builder/sandbox/launch.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "builder/sandbox/mounts.h"
#include "builder/sandbox/transcript.h"
#include "support/file.h"
#include "support/owner.h"
#include "support/self.h"
#include "support/text.h"

#define OWN_PROGRAM "/proc/self/exe"

enum {
    CHANNEL_REPORT,
    CHANNEL_LOG,
    CHANNEL_CAPTURE,
    CHANNEL_COUNT
};

typedef struct {
    struct pollfd readers[CHANNEL_COUNT];
    int writers[CHANNEL_COUNT];
} Pipes;

static void pipes_clear(Pipes *pipes)
{
    for (int i = 0; i < CHANNEL_COUNT; i++) {
        fd_clear(&pipes->readers[i].fd);
        fd_clear(&pipes->writers[i]);
    }
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pipes, pipes_clear)

static bool pipes_open(Pipes *pipes, GError **error)
{
    for (int i = 0; i < CHANNEL_COUNT; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
            return error_errno(error, "cannot create a pipe");
        pipes->readers[i] = (struct pollfd){ .fd = ends[0], .events = POLLIN };
        pipes->writers[i] = ends[1];
        /* So that any user of the image can open /dev/stdout. */
        (void)fchmod(ends[1], 0622);
    }
    return true;
}

/* NULL if the path has since been deleted, or given to another file. */
static char *dup_program_path(void)
{
    g_autofree char *path = g_file_read_link(OWN_PROGRAM, NULL);
    struct stat named, running;
    bool same = path && stat(path, &named) == 0 && stat(OWN_PROGRAM, &running) == 0 &&
                named.st_dev == running.st_dev && named.st_ino == running.st_ino;
    return same ? g_steal_pointer(&path) : NULL;
}

/* A command can start /proc/self/exe, and so reach cukiln's file by the mount that it ran from. */
static void make_program_read_only(void *path)
{
    static const char complaint[] = "cannot mount cukiln's own program read-only\n";
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount(path, path, NULL, MS_BIND, NULL) < 0 || !mount_make_read_only(path)) {
        (void)!write(STDERR_FILENO, complaint, strlen(complaint));
        _exit(1);
    }
}

static bool start_helper(const Launch *launch, const Command *command, Pipes *pipes, pid_t *helper,
                         GError **error)
{
    g_autoptr(GBytes) bytes = launch_encode(launch);
    auto_fd int message = memfd_create("launch", MFD_CLOEXEC);
    if (message < 0 ||
        pwrite(message, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), 0) < 0)
        return error_errno(error, "cannot prepare the sandbox");

    g_autofree char *program = launch->has_namespaces && launch->root ? dup_program_path() : NULL;
    bool direct = command->output == OUTPUT_DIRECT;
    int log = direct ? -1 : pipes->writers[CHANNEL_LOG];
    bool started = g_spawn_async_with_pipes_and_fds(
        NULL, STRINGS(self_get_launcher() ?: program ?: OWN_PROGRAM, HELPER_NAME), NULL,
        G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_FILE_AND_ARGV_ZERO |
            (direct ? G_SPAWN_CHILD_INHERITS_STDIN : 0),
        program ? make_program_read_only : NULL, program, -1,
        command->capture ? pipes->writers[CHANNEL_CAPTURE] : log, log,
        (const int[]){ message, pipes->writers[CHANNEL_REPORT] },
        (const int[]){ LAUNCH_FD, REPORT_FD }, 2, helper, NULL, NULL, NULL, error);
    for (int i = 0; i < CHANNEL_COUNT; i++)
        fd_clear(&pipes->writers[i]);
    return started;
}

static int milliseconds_until(gint64 deadline)
{
    return deadline ? (int)CLAMP((deadline - g_get_monotonic_time()) / 1000, 0, INT_MAX) : -1;
}

/* The helper and the reaper hold the pipes, so these close only when the sandbox is gone. */
static void follow_output(Pipes *pipes, pid_t helper, const Command *command,
                          Transcript *transcript, GString *report, bool *timed_out)
{
    gint64 deadline =
        command->timeout_s ? g_get_monotonic_time() + command->timeout_s * G_TIME_SPAN_SECOND : 0;
    for (int open = CHANNEL_COUNT; open;) {
        if (milliseconds_until(deadline) == 0) {
            kill(helper, SIGKILL);
            *timed_out = true;
            deadline = 0;
        }
        if (poll(pipes->readers, CHANNEL_COUNT, milliseconds_until(deadline)) <= 0)
            continue;
        for (int i = 0; i < CHANNEL_COUNT; i++) {
            if (!pipes->readers[i].revents)
                continue;
            char buffer[64 * 1024];
            ssize_t count = TEMP_FAILURE_RETRY(read(pipes->readers[i].fd, buffer, sizeof buffer));
            if (count <= 0) {
                fd_clear(&pipes->readers[i].fd);
                open--;
            } else if (i == CHANNEL_LOG) {
                transcript_add(transcript, buffer, (size_t)count);
            } else {
                g_string_append_len(i == CHANNEL_REPORT ? report : command->capture, buffer, count);
            }
        }
    }
}

static bool read_report(const GString *text, GError **error)
{
    json_auto_t *report = json_parse(text->str, text->len, error);
    if (!report)
        return error_wrap(error, "cannot set up the sandbox");
    if (json_get_text(report, "inexact_link")) {
        owner_warn_of_link(json_get_text(report, "inexact_link"));
        return true;
    }
    error_set(error, ERROR_FAILED, "%s", json_get_text(report, "message"));
    if (json_get_text(report, "hint"))
        error_hint(error, "%s", json_get_text(report, "hint"));
    return false;
}

bool supervise(const Launch *launch, const Command *command, const GPtrArray *secrets,
               Outcome *outcome, GError **error)
{
    g_auto(Pipes) pipes = { { { .fd = -1 }, { .fd = -1 }, { .fd = -1 } }, { -1, -1, -1 } };
    pid_t helper;
    if (!pipes_open(&pipes, error) || !start_helper(launch, command, &pipes, &helper, error))
        return false;
    /* From here on, the keyboard's signals are the command's to act on. */
    if (command->output == OUTPUT_DIRECT) {
        signal(SIGINT, SIG_IGN);
        signal(SIGQUIT, SIG_IGN);
    }

    g_autoptr(Transcript) transcript = transcript_new(secrets, command->output == OUTPUT_PROGRESS);
    g_autoptr(GString) report = g_string_new(NULL);
    *outcome = (Outcome){ 0 };
    follow_output(&pipes, helper, command, transcript, report, &outcome->timed_out);
    int status = 0;
    (void)TEMP_FAILURE_RETRY(waitpid(helper, &status, 0));
    outcome->status = outcome_status_of(status);
    outcome->tail = transcript_finish(transcript);
    return !report->len || read_report(report, error);
}
