#include "builder/smoke/probe_runner.h"

#include "builder/smoke/cuda_error.h"
#include "builder/smoke/in_place.h"
#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "image/config.h"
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
