#include "builder/smoke/probe_runner.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "builder/sandbox/transcript.h"
#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "image/config.h"
#include "support/file.h"
#include "support/size.h"
#include "support/text.h"

void probe_runner_free(ProbeRunner *runner)
{
    if (!runner)
        return;
    temp_dir_free(runner->files);
    driver_injection_free(runner->injection);
    g_array_unref(runner->mounts);
    g_strfreev(runner->env);
    g_free(runner);
}

ProbeRunner *probe_runner_new(const Host *host, const Rootfs *rootfs, const json_t *config,
                              const HostGpu *gpu, GError **error)
{
    g_autoptr(ProbeRunner) runner = g_new0(ProbeRunner, 1);
    runner->mounts = g_array_new(TRUE, FALSE, sizeof(Mount));
    if (!(runner->files = probe_files_write(host->store, error)))
        return NULL;
    if (gpu && !(runner->injection = driver_injection_new(gpu, host, rootfs, error)))
        return NULL;

    g_array_append_vals(runner->mounts, &(Mount){ runner->files, PROBE_FILES_DIR }, 1);
    for (const Mount *mount = gpu ? runner->injection->mounts : NULL; mount && mount->target;
         mount++)
        g_array_append_vals(runner->mounts, mount, 1);
    runner->env = config_dup_env(config);
    runner->sandbox = (Sandbox){ .runtime = host->sandboxes,
                                 .store = host->store,
                                 .rootfs = gpu ? runner->injection->rootfs : rootfs,
                                 .env = (const char *const *)runner->env,
                                 .user = config_get_text(config, "User"),
                                 .workdir = config_get_text(config, "WorkingDir") };
    runner->command = (Command){ .env = gpu ? (const char *const *)runner->injection->env : NULL,
                                 .mounts = (Mount *)runner->mounts->data };
    return g_steal_pointer(&runner);
}

ProbeRunner *probe_runner_new_in_place(const Host *host, GError **error)
{
    ProbeRunner *runner = probe_runner_new(host, NULL, NULL, NULL, error);
    if (runner)
        runner->in_place = true;
    return runner;
}

char *probe_runner_dup_file_path(const ProbeRunner *runner, const char *name)
{
    return g_build_filename(runner->in_place ? runner->files : PROBE_FILES_DIR, name, NULL);
}

#define KEPT_OUTPUT MIB
#define PAUSE (10 * G_TIME_SPAN_MILLISECOND)

static void lead_group(G_GNUC_UNUSED void *nothing)
{
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGPIPE, SIG_DFL);
}

/* Whatever the command left running ends with it, as in a sandbox. */
static void wait_for_group(pid_t leader, unsigned timeout_s, Outcome *outcome)
{
    gint64 deadline = g_get_monotonic_time() + timeout_s * G_TIME_SPAN_SECOND;
    siginfo_t ended = { 0 };
    while (waitid(P_PID, leader, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && !ended.si_pid) {
        if ((outcome->timed_out = timeout_s && g_get_monotonic_time() > deadline))
            break;
        g_usleep(PAUSE);
    }
    kill(-leader, SIGKILL);
    int status = 0;
    (void)TEMP_FAILURE_RETRY(waitpid(leader, &status, 0));
    outcome->status = outcome_status_of(status);
}

static void append_end_of(int fd, GString *text)
{
    g_autofree char *buffer = g_malloc(KEPT_OUTPUT);
    off_t start = lseek(fd, 0, SEEK_END) - (off_t)KEPT_OUTPUT;
    ssize_t count = pread(fd, buffer, KEPT_OUTPUT, MAX(start, 0));
    g_string_append_len(text, buffer, MAX(count, 0));
}

/* As sandbox_try(), but as a plain child. Heeds `argv`, `capture` and `timeout_s` only. */
static bool in_place_try(const Command *command, Outcome *outcome, GError **error)
{
    /* Files, since a process that is left behind would hold a pipe open. */
    auto_fd int log = memfd_create("log", MFD_CLOEXEC);
    auto_fd int capture = memfd_create("capture", MFD_CLOEXEC);
    if (log < 0 || capture < 0)
        return error_errno(error, "cannot keep a command's output");
    pid_t child;
    GSpawnFlags flags = G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_LEAVE_DESCRIPTORS_OPEN;
    if (!g_spawn_async_with_fds(NULL, (GStrv)command->argv, NULL, flags, lead_group, NULL, &child,
                                -1, command->capture ? capture : log, log, error))
        return false;

    *outcome = (Outcome){ 0 };
    wait_for_group(child, command->timeout_s, outcome);
    if (command->capture)
        append_end_of(capture, command->capture);
    g_autoptr(GString) output = g_string_new(NULL);
    append_end_of(log, output);
    g_autoptr(Transcript) transcript = transcript_new(NULL, false);
    transcript_add(transcript, output->str, output->len);
    outcome->tail = transcript_finish(transcript);
    return true;
}

static bool try_command(const ProbeRunner *runner, const Network *network, const Command *command,
                        Outcome *outcome, GError **error)
{
    if (runner->in_place)
        return in_place_try(command, outcome, error);
    Sandbox sandbox = runner->sandbox;
    sandbox.network = network;
    return sandbox_try(&sandbox, command, outcome, error);
}

json_t *probe_runner_collect(const ProbeRunner *runner, Command command, Outcome *outcome,
                             GError **error)
{
    g_autoptr(GString) captured = g_string_new(NULL);
    command.output = OUTPUT_QUIET;
    command.capture = captured;
    if (!try_command(runner, NULL, &command, outcome, error))
        return NULL;
    return probe_output_parse(captured->str);
}

bool probe_runner_launch_kernel(const ProbeRunner *runner, ProbeResult *result, GError **error)
{
    Command command = runner->command;
    g_autofree char *probe = probe_runner_dup_file_path(runner, PROBE_PROGRAM);
    command.argv = STRINGS(probe, "launch", result->path);
    g_auto(Outcome) outcome = { 0 };
    json_auto_t *output = probe_runner_collect(runner, command, &outcome, error);
    if (output)
        probe_output_judge(output, &outcome, result);
    return output != NULL;
}

bool probe_runner_run_command(const ProbeRunner *runner, const Network *network,
                              ProbeResult *result, GError **error)
{
    Command command = runner->command;
    command.argv = STRINGS("/bin/sh", "-c", result->name);
    g_auto(Outcome) outcome = { 0 };
    if (!try_command(runner, network, &command, &outcome, error))
        return false;
    if (outcome.status == 0 && !outcome.timed_out) {
        result->status = SMOKE_PASSED;
        return true;
    }

    result->status = SMOKE_FAILED;
    result->reason = outcome_describe(&outcome);
    const CudaError *known = cuda_error_find(result->reason, 0);
    if (!runner->injection && !runner->in_place && known) {
        result->hint = g_strdup("tests get no GPU; list a command that needs one under 'smoke'");
    } else if (known) {
        result->cuda_error = known->code;
        result->hint = g_strdup_printf("%s: %s", known->meaning, known->remedy);
    }
    return true;
}
