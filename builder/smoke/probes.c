#include "builder/smoke/probes.h"

#include "builder/cuda/target.h"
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

static bool run_tests(const Smoke *smoke, json_t *packages, const char *const *commands,
                      SmokeReport *report, GError **error)
{
    g_autoptr(ProbeRunner) runner =
        probe_runner_new(smoke->host, smoke->rootfs, smoke->config, NULL, error);
    if (!runner)
        return false;
    runner->command.timeout_s = IMPORT_TIMEOUT_S;
    if (!smoke_try_frameworks(smoke, runner, smoke_has_target(smoke->config), report, error))
        return false;
    /* Whatever is built on a broken framework would fail in the same way. */
    if (!smoke_report_find(report, NULL, SMOKE_FAILED) &&
        !smoke_try_packages(smoke, runner, packages, report, error))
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
    g_autoptr(Purpose) purpose = purpose_find(inventory, working->config);
    Smoke smoke = { .host = working->host,
                    .config = working->config,
                    .inventory = inventory,
                    .policy = policy,
                    .working = working,
                    .purpose = purpose };
    json_auto_t *packages = smoke_list_packages(&smoke);
    if (!has_framework && !json_array_size(packages) && !has_commands)
        return smoke_skip(report, "the image has no framework, and the recipe no 'test'");
    progress_step("test");
    g_autofree char *foreign = smoke_describe_foreign_platform(working->config);
    if (foreign && has_commands) {
        error_set(error, ERROR_USAGE, "the recipe's 'test' cannot run: %s", foreign);
        error_hint(error, "build on a host of the image's architecture, or remove 'test'");
        return smoke_abandon(report, error);
    }
    if (foreign) {
        progress_warn("nothing can be imported: %s", foreign);
        return smoke_skip(report, foreign);
    }

    smoke.rootfs = has_commands ? working_image_get_rootfs(working, error)
                                : working_image_get_outline(working, error);
    if (!smoke.rootfs || !run_tests(&smoke, packages, commands, report, error))
        return smoke_abandon(report, error);
    return smoke_report_conclude(report, "a test", error);
}
