#include "builder/smoke/probe_runner.h"

#include "builder/smoke/cuda_error.h"
#include "builder/smoke/in_place.h"
#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "image/config.h"
#include "support/text.h"

void rig_free(Rig *rig)
{
    if (!rig)
        return;
    temp_dir_free(rig->files);
    gpu_loan_free(rig->loan);
    g_array_unref(rig->mounts);
    g_strfreev(rig->env);
    g_free(rig);
}

Rig *rig_new(const Store *store, const Rootfs *rootfs, const json_t *config, const HostGpu *gpu,
             GError **error)
{
    g_autoptr(Rig) rig = g_new0(Rig, 1);
    rig->mounts = g_array_new(TRUE, FALSE, sizeof(Mount));
    if (!(rig->files = probe_files_write(store, error)))
        return NULL;
    if (gpu && !(rig->loan = gpu_loan_new(gpu, store, rootfs, error)))
        return NULL;

    g_array_append_vals(rig->mounts, &(Mount){ rig->files, PROBE_FILES_DIR }, 1);
    for (const Mount *mount = gpu ? rig->loan->mounts : NULL; mount && mount->target; mount++)
        g_array_append_vals(rig->mounts, mount, 1);
    rig->env = config_dup_env(config);
    rig->sandbox = (Sandbox){ .store = store,
                              .rootfs = gpu ? rig->loan->rootfs : rootfs,
                              .env = (const char *const *)rig->env,
                              .user = config_get_text(config, "User"),
                              .workdir = config_get_text(config, "WorkingDir") };
    rig->command = (Command){ .env = gpu ? (const char *const *)rig->loan->env : NULL,
                              .mounts = (Mount *)rig->mounts->data };
    return g_steal_pointer(&rig);
}

Rig *rig_new_in_place(const Store *store, GError **error)
{
    Rig *rig = rig_new(store, NULL, NULL, NULL, error);
    if (rig)
        rig->in_place = true;
    return rig;
}

char *rig_dup_file_path(const Rig *rig, const char *name)
{
    return g_build_filename(rig->in_place ? rig->files : PROBE_FILES_DIR, name, NULL);
}

static bool try_command(const Rig *rig, const Network *network, const Command *command,
                        Outcome *outcome, GError **error)
{
    if (rig->in_place)
        return in_place_try(command, outcome, error);
    Sandbox sandbox = rig->sandbox;
    sandbox.network = network;
    return sandbox_try(&sandbox, command, outcome, error);
}

json_t *rig_collect(const Rig *rig, Command command, Outcome *outcome, GError **error)
{
    g_autoptr(GString) captured = g_string_new(NULL);
    command.output = OUTPUT_QUIET;
    command.capture = captured;
    if (!try_command(rig, NULL, &command, outcome, error))
        return NULL;
    return probe_output_parse(captured->str);
}

bool rig_launch_kernel(const Rig *rig, ProbeResult *result, GError **error)
{
    Command command = rig->command;
    g_autofree char *probe = rig_dup_file_path(rig, PROBE_PROGRAM);
    command.argv = STRINGS(probe, "launch", result->path);
    g_auto(Outcome) outcome = { 0 };
    json_auto_t *output = rig_collect(rig, command, &outcome, error);
    if (output)
        probe_output_judge(output, &outcome, result);
    return output != NULL;
}

bool rig_run_command(const Rig *rig, const Network *network, ProbeResult *result, GError **error)
{
    Command command = rig->command;
    command.argv = STRINGS("/bin/sh", "-c", result->name);
    g_auto(Outcome) outcome = { 0 };
    if (!try_command(rig, network, &command, &outcome, error))
        return false;
    if (outcome.status == 0 && !outcome.timed_out) {
        result->status = TRIAL_PASSED;
        return true;
    }

    result->status = TRIAL_FAILED;
    result->reason = outcome_describe(&outcome);
    const CudaError *known = cuda_error_find(result->reason, 0);
    if (!rig->loan && !rig->in_place && known) {
        result->hint = g_strdup("tests get no GPU; list a command that needs one under 'smoke'");
    } else if (known) {
        result->cuda_error = known->code;
        result->hint = g_strdup_printf("%s: %s", known->meaning, known->remedy);
    }
    return true;
}
