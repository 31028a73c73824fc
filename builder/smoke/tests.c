/* The tests: all that can be tried in an image with no GPU. */
#include "builder/smoke/probes.h"

#include "builder/cuda/target.h"
#include "builder/pull/unpack.h"
#include "support/text.h"

#define IMPORT_TIMEOUT_S 600

static bool has_framework(const Inventory *inventory)
{
    for (guint i = 0; i < inventory->frameworks->len; i++)
        if (!((const Framework *)inventory->frameworks->pdata[i])->is_ignored)
            return true;
    return false;
}

static bool run_probes(const Smoke *smoke, json_t *packages, json_t *compilers,
                       const char *const *commands, SmokeReport *report, GError **error)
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
        !(smoke_try_packages(smoke, runner, packages, report, error) &&
          smoke_try_compilers(smoke, runner, compilers, report, error)))
        return false;
    runner->command.timeout_s = 0;
    return smoke_run_commands(smoke, runner, commands, report, error);
}

/* Unpacks `image` if there is no working image. */
static bool run_tests(Smoke smoke, const Image *image, const TestOptions *options,
                      SmokeReport *report, GError **error)
{
    g_autoptr(Purpose) purpose = purpose_find(smoke.inventory, smoke.config);
    smoke.is_test = true;
    smoke.policy = options->policy;
    smoke.purpose = purpose;
    smoke.rehearsal = options->rehearsal;
    smoke.file = (BuildFile){ smoke.inventory, smoke.config, options->syntax };
    json_auto_t *packages = smoke_list_packages(&smoke), *compilers = smoke_list_compilers(&smoke);
    bool has_commands = options->commands && *options->commands;
    if (!has_framework(smoke.inventory) && !json_array_size(packages) &&
        !json_array_size(compilers) && !has_commands)
        return smoke_skip(report, "the image has no framework, and the recipe no 'test'");
    progress_step("test");
    g_autofree char *foreign = smoke_prepare_to_run(&smoke);
    if (foreign && has_commands) {
        error_set(error, ERROR_USAGE, "the recipe's 'test' cannot run: %s", foreign);
        error_hint(error, "build on a host of the image's architecture, or remove 'test'");
        return smoke_abandon(report, error);
    }
    if (foreign) {
        progress_warn("nothing can be imported: %s", foreign);
        return smoke_skip(report, foreign);
    }

    g_autoptr(Rootfs) unpacked = smoke.working ? NULL : unpack_to_run(smoke.host, image, error);
    smoke.rootfs = !smoke.working ? unpacked
                   : has_commands ? working_image_get_rootfs(smoke.working, error)
                                  : working_image_get_outline(smoke.working, error);
    if (!smoke.rootfs || !run_probes(&smoke, packages, compilers, options->commands, report, error))
        return smoke_abandon(report, error);
    return smoke_report_conclude(report, "a test", error);
}

bool smoke_run_tests(WorkingImage *working, const TestOptions *options, SmokeReport *report,
                     GError **error)
{
    const Inventory *inventory = working_image_get_inventory(working, error);
    if (!inventory)
        return smoke_abandon(report, error);
    json_auto_t *config = working_image_dup_config(working);
    Smoke smoke = { working->host, .config = config, .inventory = inventory, .working = working };
    return run_tests(smoke, NULL, options, report, error);
}

static void add_finding(Report *check, const ProbeResult *result)
{
    g_autofree char *message = g_strconcat(result->name, ": ", result->reason, NULL);
    Finding finding = {
        g_str_equal(result->kind, PROBE_COMPILER) ? RULE_MISSING_COMPILER : RULE_BROKEN_IMPORT,
        result->status == SMOKE_FAILED ? VERDICT_FAIL : VERDICT_WARN,
        .path = result->path,
        .message = message,
        .fix = result->hint ?: "import it with `cukiln run` to see the whole error",
    };
    report_add(check, &finding);
}

bool smoke_test_image(const Host *host, const Image *image, const Inventory *inventory,
                      const Target *target, const CheckPolicy *policy, Report *check,
                      GError **error)
{
    json_auto_t *config = json_deep_copy(image->config);
    target_record(target, config);
    g_auto(SmokeReport) report = { 0 };
    g_autoptr(GError) failure = NULL;
    Smoke smoke = { host, .config = config, .inventory = inventory };
    if (!run_tests(smoke, image, &(TestOptions){ policy }, &report, &failure) &&
        !error_is(failure, ERROR_VERDICT)) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    for (guint i = 0; report.probes && i < report.probes->len; i++)
        if (((ProbeResult *)report.probes->pdata[i])->status >= SMOKE_WARNED)
            add_finding(check, report.probes->pdata[i]);
    json_object_set_new(check->facts, "test", smoke_report_to_json(&report));
    return true;
}
