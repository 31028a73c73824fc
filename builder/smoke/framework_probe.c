#include "builder/smoke/framework_probe.h"

#include "builder/smoke/import_cache.h"
#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "support/text.h"

static json_t *run_script(const FrameworkProbe *probe, const ProbeRunner *runner,
                          const char *folder, bool computing, Outcome *outcome, GError **error)
{
    g_autofree char *script =
        probe_runner_dup_file_path(runner, probe->row->is_r ? PROBE_R_SCRIPT : PROBE_PYTHON_SCRIPT);
    Command command = runner->command;
    command.argv = STRINGS(probe->interpreter, script, probe->row->name,
                           computing ? "compute" : "import", folder);
    command.offline = !computing;
    return probe_runner_collect(runner, command, outcome, error);
}

static void judge(const FrameworkProbe *probe, const json_t *output, const Outcome *outcome,
                  ProbeResult *result)
{
    probe_output_judge(output, outcome, result);
    result->unfound = probe_output_get(output, "unfound") != NULL;
    if (result->status != SMOKE_PASSED || g_strcmp0(probe_output_get(output, "build"), "cpu") != 0)
        return;
    probe_result_set(result, probe->needs_cuda ? SMOKE_FAILED : SMOKE_WARNED,
                     "it imports, but is not a CUDA build");
    text_assign(&result->hint,
                "install a CUDA build, or waive the rule 'cpu-build' if the CPU is meant");
}

bool framework_probe_recall(const FrameworkProbe *probe, const ProbeRunner *runner,
                            ProbeResult *result)
{
    Digest key = import_cache_key(&runner->sandbox, probe->interpreter, result->path);
    json_auto_t *output = import_cache_read(&runner->sandbox, &key);
    result->cached = output != NULL;
    if (!output)
        return false;
    result->record = key;
    judge(probe, output, &(Outcome){ 0 }, result);
    return true;
}

bool framework_probe_import(const FrameworkProbe *probe, const ProbeRunner *runner,
                            ProbeResult *result, GError **error)
{
    g_auto(Outcome) outcome = { 0 };
    json_auto_t *output = run_script(probe, runner, result->path, false, &outcome, error);
    if (!output)
        return false;
    judge(probe, output, &outcome, result);

    /* A failure says too little about what it depended on, and may not recur. */
    if (outcome.status != 0 || result->status == SMOKE_FAILED)
        return true;
    result->record = import_cache_key(&runner->sandbox, probe->interpreter, result->path);
    return import_cache_write(&runner->sandbox, &result->record, output, error);
}

bool framework_probe_compute(const FrameworkProbe *probe, const ProbeRunner *runner,
                             ProbeResult *result, GError **error)
{
    g_auto(Outcome) outcome = { 0 };
    json_auto_t *output = run_script(probe, runner, result->path, true, &outcome, error);
    if (output)
        judge(probe, output, &outcome, result);
    return output != NULL;
}
