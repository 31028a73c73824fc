#include "builder/smoke/probes.h"

#include "builder/cuda/target.h"
#include "builder/sandbox/emulation.h"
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

char *smoke_prepare_to_run(const Smoke *smoke)
{
    g_autoptr(GError) obstacle = NULL;
    if (emulation_prepare(smoke->host->sandboxes, smoke->host->store, smoke->config, &obstacle))
        return NULL;
    return g_strjoin("; ", obstacle->message, error_get_hint(obstacle), NULL);
}

bool smoke_has_target(const json_t *config)
{
    g_autoptr(Target) target = target_from_config(config);
    return !target_is_empty(target);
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
