#include "builder/smoke/probes.h"

#include "builder/cuda/target.h"
#include "builder/install/python_site.h"
#include "image/config.h"
#include "support/text.h"

bool smoke_skip(SmokeReport *report, const char *reason)
{
    report->status = SMOKE_SKIPPED;
    text_assign(&report->reason, reason);
    return true;
}

char *smoke_describe_foreign_platform(const json_t *config)
{
    Platform image = platform_from_json(config), host = platform_of_host();
    if (g_str_equal(image.architecture, host.architecture))
        return NULL;
    return g_strdup_printf("the image is for %s, and this host is %s", image.architecture,
                           host.architecture);
}

bool smoke_has_target(const json_t *config)
{
    g_autoptr(Target) target = target_from_config(config);
    return !target_is_empty(target);
}

ProbeResult *smoke_framework_result_new(const Framework *framework)
{
    g_autofree char *name = g_strconcat(framework->row->title, " ", framework->version, NULL);
    return probe_result_new(PROBE_FRAMEWORK, g_strchomp(name), framework->folder->path);
}

static bool has_other_cuda_framework(const Inventory *inventory, const Framework *framework)
{
    for (guint i = 0; i < inventory->frameworks->len; i++) {
        const Framework *other = inventory->frameworks->pdata[i];
        if (other != framework && other->flavour == FRAMEWORK_FOR_CUDA)
            return true;
    }
    return false;
}

/* Puts the real files in place of the outline, now that something is to run. */
static bool unpack_for_runner(const Smoke *smoke, ProbeRunner *runner, GError **error)
{
    return (runner->sandbox.rootfs = working_image_get_rootfs(smoke->working, error));
}

static bool run_probe(const Smoke *smoke, ProbeRunner *runner, const FrameworkProbe *probe,
                      ProbeResult *result, GError **error)
{
    if (!smoke->working)
        return framework_probe_compute(probe, runner, result, error);
    bool recalled = !smoke->working->no_cache && framework_probe_recall(probe, runner, result);
    if (!recalled && (!unpack_for_runner(smoke, runner, error) ||
                      !framework_probe_import(probe, runner, result, error)))
        return false;
    if (*result->record.text)
        working_image_note_record(smoke->working, RECORDS_IMPORTS, &result->record);
    return true;
}

/* With the Python on PATH, and then with the folder's own, which an entrypoint may choose. */
static bool run_python_probe(const Smoke *smoke, ProbeRunner *runner, FrameworkProbe probe,
                             ProbeResult *result, GError **error)
{
    const char *own = probe.interpreter;
    g_autofree char *on_path =
        python_find_on_path(smoke->rootfs, config_get_env(smoke->config, "PATH"));
    probe.interpreter = on_path ?: own;
    if (!run_probe(smoke, runner, &probe, result, error))
        return false;
    if (!result->unfound || !on_path || g_str_equal(on_path, own))
        return true;

    probe.interpreter = own;
    g_clear_pointer(&result->devices, g_strfreev);
    if (!run_probe(smoke, runner, &probe, result, error))
        return false;
    if (result->status == SMOKE_PASSED) {
        probe_result_set(result, SMOKE_WARNED, "%s, the Python on PATH, does not find it; %s does",
                         on_path, own);
        text_assign(&result->hint, "put its environment first on PATH, unless an entrypoint does");
    }
    return true;
}

static bool try_framework(const Smoke *smoke, ProbeRunner *runner, const Framework *framework,
                          bool needs_cuda, ProbeResult *result, GError **error)
{
    bool waived = smoke->policy && check_policy_find_waiver(smoke->policy, RULE_CPU_BUILD,
                                                            framework->marker->path, 0);
    /* Beside a CUDA framework, a CPU one may be only a dependency, as the check allows too. */
    bool auxiliary = framework->flavour != FRAMEWORK_FOR_CUDA &&
                     has_other_cuda_framework(smoke->inventory, framework);
    FrameworkProbe probe = { .row = framework->row,
                             .interpreter = framework->interpreter,
                             .needs_cuda = needs_cuda && !waived && !auxiliary };
    if (!probe.interpreter)
        probe_result_set(result, SMOKE_SKIPPED, "the image has no interpreter for it");
    else if (waived && framework->flavour == FRAMEWORK_INCOMPLETE)
        probe_result_set(result, SMOKE_SKIPPED, "it lacks its native libraries, which is waived");
    else if (framework->row->is_r)
        return run_probe(smoke, runner, &probe, result, error);
    else
        return run_python_probe(smoke, runner, probe, result, error);
    return true;
}

bool smoke_try_frameworks(const Smoke *smoke, ProbeRunner *runner, bool needs_cuda,
                          SmokeReport *report, GError **error)
{
    for (guint i = 0; i < smoke->inventory->frameworks->len; i++) {
        const Framework *framework = smoke->inventory->frameworks->pdata[i];
        if (framework->is_ignored)
            continue;
        g_autoptr(ProbeResult) result = smoke_framework_result_new(framework);
        if (!try_framework(smoke, runner, framework, needs_cuda, result, error))
            return error_wrap(error, "cannot try %s", result->name);
        if (result->status == SMOKE_FAILED && framework->row->optional &&
            has_other_cuda_framework(smoke->inventory, framework))
            result->status = SMOKE_WARNED;
        smoke_report_take(report, g_steal_pointer(&result));
    }
    return true;
}

bool smoke_run_commands(const Smoke *smoke, const ProbeRunner *runner, const char *const *commands,
                        SmokeReport *report, GError **error)
{
    for (; commands && *commands; commands++) {
        g_autoptr(ProbeResult) result = probe_result_new(PROBE_COMMAND, *commands, NULL);
        if (!probe_runner_run_command(runner, smoke->host->network, result, error))
            return error_wrap(error, "cannot run '%s'", *commands);
        smoke_report_take(report, g_steal_pointer(&result));
    }
    return true;
}

bool smoke_abandon(SmokeReport *report, GError **error)
{
    report->status = SMOKE_FAILED;
    text_assign(&report->reason, error && *error ? (*error)->message : NULL);
    return false;
}

#define IMPORT_TIMEOUT_S 600

static bool run_tests(const Smoke *smoke, const char *const *commands, SmokeReport *report,
                      GError **error)
{
    g_autoptr(ProbeRunner) runner =
        probe_runner_new(smoke->host, smoke->rootfs, smoke->config, NULL, error);
    if (!runner)
        return false;
    runner->command.timeout_s = IMPORT_TIMEOUT_S;
    if (!smoke_try_frameworks(smoke, runner, smoke_has_target(smoke->config), report, error))
        return false;
    runner->command.timeout_s = 0;
    return smoke_run_commands(smoke, runner, commands, report, error);
}

bool smoke_run_tests(WorkingImage *working, const CheckPolicy *policy, const char *const *commands,
                     SmokeReport *report, GError **error)
{
    const Inventory *inventory = working_image_get_inventory(working, error);
    if (!inventory)
        return smoke_abandon(report, error);
    bool has_commands = commands && *commands, has_framework = false;
    for (guint i = 0; i < inventory->frameworks->len; i++)
        has_framework |= !((const Framework *)inventory->frameworks->pdata[i])->is_ignored;
    if (!has_framework && !has_commands)
        return smoke_skip(report, "the image has no framework, and the recipe no 'test'");
    progress_step("test");
    g_autofree char *foreign = smoke_describe_foreign_platform(working->config);
    if (foreign && has_commands) {
        error_set(error, ERROR_USAGE, "the recipe's 'test' cannot run: %s", foreign);
        error_hint(error, "build on a host of the image's architecture, or remove 'test'");
        return smoke_abandon(report, error);
    }
    if (foreign) {
        progress_warn("no framework can be imported: %s", foreign);
        return smoke_skip(report, foreign);
    }

    const Rootfs *rootfs = has_commands ? working_image_get_rootfs(working, error)
                                        : working_image_get_outline(working, error);
    Smoke smoke = { working->host, rootfs, working->config, inventory, policy, working };
    if (!rootfs || !run_tests(&smoke, commands, report, error))
        return smoke_abandon(report, error);
    return smoke_report_conclude(report, "a test", error);
}
