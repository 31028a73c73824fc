#include "builder/gates.h"

#include "builder/cuda/target.h"
#include "builder/rehearsal/rehearsal.h"
#include "builder/verdict_cache.h"
#include "support/text.h"

void gate_results_clear(GateResults *result)
{
    report_free(result->check);
    smoke_report_clear(&result->test);
    smoke_report_clear(&result->smoke);
    smoke_report_clear(&result->rehearsal);
}

json_t *gate_results_to_json(const GateResults *result)
{
    return json_pack(
        "{s:o?, s:o, s:o, s:o}", "check", result->check ? report_to_json(result->check) : NULL,
        "test", smoke_report_to_json(&result->test), "rehearsal",
        smoke_report_to_json(&result->rehearsal), "smoke", smoke_report_to_json(&result->smoke));
}

static Syntax get_syntax(const Plan *plan)
{
    return plan->dockerfile ? SYNTAX_DOCKERFILE : SYNTAX_RECIPE;
}

static bool check_trees(const BuildOptions *options, WorkingImage *working, GateResults *result,
                        GError **error)
{
    const Plan *plan = options->plan;
    progress_step("check");
    g_autoptr(GTimer) timer = g_timer_new();
    const Inventory *inventory = working_image_get_inventory(working, error);
    if (!inventory)
        return false;
    json_auto_t *config = working_image_dup_config(working);
    result->check = check_inventory(&(CheckRequest){
        .inventory = inventory,
        .config = config,
        .syntax = get_syntax(plan),
        .base_config = working->base->config,
        .target = options->target,
        .policy = plan->check,
    });
    report_show_progress(result->check);
    if (!check_enforce(result->check, plan->check, error))
        return false;
    progress_note("checked in %.1f s", g_timer_elapsed(timer, NULL));
    return true;
}

bool gate_config(const Plan *plan, const WorkingImage *working, GError **error)
{
    json_auto_t *leaks = leaks_in_config(working->suspects, working->config, working->base->config,
                                         working->annotations);
    return leaks_refuse(leaks, plan->check, error);
}

static const char *find_reason_not_to_rehearse(const GateOptions *gates,
                                               const WorkingImage *working)
{
    return !gates->rehearses                           ? "--rehearse is off"
           : !gates->check                             ? "--no-check is given"
           : gates->smoke.mode == SMOKE_REQUIRE        ? "--smoke is require"
           : smoke_can_run(working, gates->smoke.mode) ? "this host has a GPU"
                                                       : NULL;
}

static bool judge_trees(const GateOptions *gates, const BuildOptions *options,
                        WorkingImage *working, GateResults *result, GError **error)
{
    const Plan *plan = options->plan;
    const char *const *tests = (const char *const *)plan->test;
    if (gates->check && !check_trees(options, working, result, error))
        return false;
    /* It goes first to spare an import, but a test's failure is the plainer one to be told of. */
    g_autoptr(GError) rehearsed = NULL;
    RehearsalOptions rehearsal = { options->target, plan->check, gates->smoke.timeout_s };
    if (!result->rehearsal.reason)
        rehearse_build(working, &rehearsal, &result->rehearsal, &rehearsed);
    TestOptions testing = { plan->check, tests, get_syntax(plan), &result->rehearsal };
    if ((gates->check || *tests) && !smoke_run_tests(working, &testing, &result->test, error))
        return false;
    if (!rehearsed)
        return true;
    g_propagate_error(error, g_steal_pointer(&rehearsed));
    return false;
}

static bool judge_trees_once(const GateOptions *gates, const BuildOptions *options,
                             WorkingImage *working, GateResults *result, GError **error)
{
    const Plan *plan = options->plan;
    const Store *store = working->host->store;
    /* A test always runs, and a registry's cache is to have the records that the probes use. */
    if (!gates->check || *plan->test || gates->feeds_cache)
        return judge_trees(gates, options, working, result, error);
    json_auto_t *settings = json_pack("[o, o, i, s?, i]", target_to_json(options->target),
                                      check_policy_to_json(plan->check), get_syntax(plan),
                                      result->rehearsal.reason, (int)gates->smoke.timeout_s);
    Digest key = verdict_cache_make_key(working, settings);
    if (!working->no_cache &&
        verdict_cache_recall(store, &key, &result->check, &result->rehearsal, &result->test))
        return true;
    unsigned warnings = progress_count_warnings();
    return judge_trees(gates, options, working, result, error) &&
           (progress_count_warnings() != warnings ||
            verdict_cache_remember(store, &key, result->check, &result->rehearsal, &result->test,
                                   error));
}

bool gate_trees(const GateOptions *gates, const BuildOptions *options, WorkingImage *working,
                GateResults *result, GError **error)
{
    text_assign(&result->rehearsal.reason, find_reason_not_to_rehearse(gates, working));
    return judge_trees_once(gates, options, working, result, error) &&
           smoke_run(working, options->plan->check, gates->smoke, &result->smoke, error);
}

bool gate_sizes(const Plan *plan, const Image *image, GateResults *result, GError **error)
{
    check_sizes(result->check, image->layers, plan->check);
    report_show_progress(result->check);
    return check_enforce(result->check, plan->check, error);
}
