/* The half of builder/smoke/smoke.h that needs no GPU. */
#include "builder/smoke/probes.h"

#define IMPORT_TIMEOUT_S 600

static bool run_tests(const Trial *trial, const char *const *commands, TrialReport *report,
                      GError **error)
{
    g_autoptr(Rig) rig = rig_new(trial->site->store, trial->rootfs, trial->config, NULL, error);
    if (!rig)
        return false;
    rig->command.timeout_s = IMPORT_TIMEOUT_S;
    if (!trial_try_frameworks(trial, rig, trial_has_target(trial->config), report, error))
        return false;
    rig->command.timeout_s = 0;
    return trial_run_commands(trial, rig, commands, report, error);
}

bool trial_test(Evaluation *evaluation, const CheckPolicy *policy, const char *const *commands,
                TrialReport *report, GError **error)
{
    const Inventory *inventory = evaluation_get_inventory(evaluation, error);
    if (!inventory)
        return trial_abandon(report, error);
    bool has_commands = commands && *commands;
    if (!inventory->frameworks->len && !has_commands)
        return trial_skip(report, "the image has no framework, and the recipe no 'test'");
    progress_step("test");
    g_autofree char *foreign = trial_describe_foreign_platform(evaluation->config);
    if (foreign && has_commands) {
        error_set(error, ERROR_USAGE, "the recipe's 'test' cannot run: %s", foreign);
        error_hint(error, "build on a host of the image's architecture, or remove 'test'");
        return trial_abandon(report, error);
    }
    if (foreign) {
        progress_warn("no framework can be imported: %s", foreign);
        return trial_skip(report, foreign);
    }

    const Rootfs *rootfs = has_commands ? evaluation_get_rootfs(evaluation, error)
                                        : evaluation_get_outline(evaluation, error);
    Trial trial = { evaluation->site, rootfs, evaluation->config, inventory, policy, evaluation };
    if (!rootfs || !run_tests(&trial, commands, report, error))
        return trial_abandon(report, error);
    return trial_report_conclude(report, "a test", error);
}
