#include "builder/rehearsal/rehearsal.h"

#include "builder/install/python_site.h"
#include "builder/pull/unpack.h"
#include "builder/rehearsal/loan.h"
#include "builder/rehearsal/node.h"
#include "builder/rehearsal/verdict.h"
#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "builder/smoke/probes.h"
#include "image/config.h"
#include "support/text.h"

typedef struct {
    Smoke smoke;
    const RehearsalOptions *options;
    SmokeReport *report;
    ProbeRunner *runner;
    Loan *loan; /* made when something first has to run */
} Rehearsal;

static void rehearsal_clear(Rehearsal *rehearsal)
{
    loan_free(rehearsal->loan);
    probe_runner_free(rehearsal->runner);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Rehearsal, rehearsal_clear)

static bool ensure_loan(Rehearsal *rehearsal, GError **error)
{
    const Smoke *smoke = &rehearsal->smoke;
    Sandbox *sandbox = &rehearsal->runner->sandbox;
    if (rehearsal->loan)
        return true;
    bool has_commands = config_get_label(smoke->config, SMOKE_LABEL);
    if (smoke->working &&
        !(sandbox->rootfs = (has_commands ? working_image_get_rootfs
                                          : working_image_get_software)(smoke->working, error)))
        return false;
    rehearsal->loan = loan_new(smoke->host, cpu_of_config(smoke->config), sandbox->rootfs,
                               smoke->inventory, error);
    return rehearsal->loan || error_wrap(error, "cannot lend the stand-ins to the image");
}

static GArray *list_mounts(const Rehearsal *rehearsal)
{
    GArray *mounts = g_array_new(TRUE, TRUE, sizeof(Mount));
    /* Volumes come last, so that no mount point is made in one. */
    const Mount *lists[] = { rehearsal->runner->command.mounts,
                             (const Mount *)rehearsal->loan->mounts->data,
                             rehearsal->options->volumes };
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        for (const Mount *mount = lists[i]; mount && mount->target; mount++)
            g_array_append_vals(mounts, mount, 1);
    return mounts;
}

/* A framework's script is quiet and offline, as its import is. */
static json_t *run_as_node(Rehearsal *rehearsal, const RehearsedNode *node, const char *const *argv,
                           bool is_script, GError **error)
{
    if (!ensure_loan(rehearsal, error) || !loan_set_node(rehearsal->loan, &node->model, error))
        return NULL;
    g_autoptr(GArray) mounts = list_mounts(rehearsal);
    g_autoptr(GString) captured = g_string_new(NULL);
    Sandbox sandbox = rehearsal->runner->sandbox;
    sandbox.rootfs = rehearsal->loan->driver->rootfs;
    sandbox.network = is_script ? NULL : rehearsal->smoke.host->network;
    Command command = { .argv = argv,
                        .env = rehearsal->options->env,
                        .mounts = (const Mount *)mounts->data,
                        .output = is_script ? OUTPUT_QUIET : OUTPUT_PROGRESS,
                        .capture = is_script ? captured : NULL,
                        .timeout_s = rehearsal->options->timeout_s,
                        .offline = is_script };
    g_auto(Outcome) outcome = { 0 };
    if (!sandbox_try(&sandbox, &command, &outcome, error))
        return NULL;
    json_auto_t *output = probe_output_parse(captured->str);
    verdict_record_outcome(output, &outcome);
    /* What does not say what it depended on may depend on anything. */
    if (!json_object_get(output, "watch"))
        json_object_set_new(output, "watch", json_pack("[s]", "/"));
    return loan_read_events(rehearsal->loan, output, error) ? json_incref(output) : NULL;
}

/* A waiver of the check's finding also covers the failure that the finding foretold. */
static bool is_waived(const CheckPolicy *policy, const RehearsedNode *node,
                      const ProbeResult *result)
{
    Rule foretold = result->cuda_error == 35    ? RULE_DRIVER_TOO_OLD
                    : result->cuda_error == 209 ? RULE_NO_GPU_CODE
                    : result->cuda_error == 222 ? RULE_PTX_TOO_NEW
                    : result->path              ? RULE_MISSING_COMPILER
                                                : RULE_REHEARSAL;
    const char *path = result->library ?: result->path;
    int capability = node->model.capability;
    return policy && (check_policy_find_waiver(policy, RULE_REHEARSAL, path, capability) ||
                      check_policy_find_waiver(policy, foretold, path, capability));
}

/* Fills in `result`. Only a build remembers, since nothing else knows all that a command reads. */
static bool rehearse(Rehearsal *rehearsal, const RehearsedNode *node, const char *const *argv,
                     ProbeResult *result, GError **error)
{
    const Smoke *smoke = &rehearsal->smoke;
    g_autoptr(GBytes) model = g_bytes_new(&node->model, sizeof node->model);
    g_autofree char *setting = g_strconcat(loan_digest(cpu_of_config(smoke->config)).text,
                                           digest_of_bytes(model).text, NULL);
    g_auto(ImportRun) run = { .argv = argv, .folder = result->path ?: "/", .setting = setting };
    if (!import_run_recall(smoke, rehearsal->runner, &run) &&
        !(run.output = run_as_node(rehearsal, node, argv, result->path != NULL, error)))
        return error_wrap(error, "cannot rehearse %s", result->name);

    result->node = g_strdup(node->title);
    result->cached = run.cached;
    verdict_judge(run.output, &node->model, result);
    bool is_emulated = cpu_of_config(smoke->config) != cpu_of_host();
    bool may_not_recur = result->status == SMOKE_FAILED ||
                         (result->status == SMOKE_SKIPPED && is_emulated) ||
                         (result->status == SMOKE_INCONCLUSIVE && !result->path) ||
                         probe_output_get(run.output, "late");
    if (result->status == SMOKE_FAILED && is_waived(rehearsal->options->policy, node, result))
        result->status = SMOKE_WARNED;
    return may_not_recur || import_run_remember(smoke, rehearsal->runner, &run, error);
}

static bool rehearse_command(Rehearsal *rehearsal, const GArray *nodes, const char *name,
                             const char *const *argv, GError **error)
{
    for (guint i = 0; i < nodes->len; i++) {
        const RehearsedNode *node = &g_array_index(nodes, RehearsedNode, i);
        g_autoptr(ProbeResult) result = probe_result_new(PROBE_COMMAND, name, NULL);
        if (rehearsal->options->argv)
            progress_step("rehearse as %s", node->title);
        if (!rehearse(rehearsal, node, argv, result, error))
            return false;
        smoke_report_take(rehearsal->report, g_steal_pointer(&result));
    }
    return true;
}

static bool is_rehearsed(const Framework *framework)
{
    return !framework->is_ignored && framework->flavour == FRAMEWORK_FOR_CUDA &&
           framework->row->rehearses && framework->interpreter;
}

static bool rehearse_framework(Rehearsal *rehearsal, const GArray *nodes,
                               const Framework *framework, GError **error)
{
    const Smoke *smoke = &rehearsal->smoke;
    g_autofree char *python =
        python_find_on_path(smoke->rootfs, config_get_env(smoke->config, "PATH"));
    g_autofree char *script = probe_runner_dup_file_path(rehearsal->runner, PROBE_PYTHON_SCRIPT);
    const char *const *argv = STRINGS(python ?: framework->interpreter, script,
                                      framework->row->name, "rehearse", framework->folder->path);
    bool is_skipped = false;
    for (guint i = 0; i < nodes->len && !is_skipped; i++) {
        g_autoptr(ProbeResult) result = smoke_framework_result_new(framework);
        if (!rehearse(rehearsal, &g_array_index(nodes, RehearsedNode, i), argv, result, error))
            return false;
        if (result->status == SMOKE_FAILED && smoke_can_do_without(smoke, framework))
            result->status = SMOKE_WARNED;
        is_skipped = result->status == SMOKE_SKIPPED;
        smoke_report_take(rehearsal->report, g_steal_pointer(&result));
    }
    return true;
}

static bool rehearse_all(Rehearsal *rehearsal, const char *const *commands, GError **error)
{
    const Smoke *smoke = &rehearsal->smoke;
    const RehearsalOptions *options = rehearsal->options;
    if (!(rehearsal->runner =
              probe_runner_new(smoke->host, smoke->rootfs, smoke->config, NULL, error)))
        return false;
    Sandbox *sandbox = &rehearsal->runner->sandbox;
    sandbox->user = options->user ?: sandbox->user;
    sandbox->workdir = options->workdir ?: sandbox->workdir;
    g_autoptr(GArray) nodes = rehearsal_list_nodes(options->target, smoke->inventory);
    if (options->argv) {
        g_autofree char *name = g_strdelimit(g_strjoinv(" ", (GStrv)options->argv), "\n", ' ');
        return rehearse_command(rehearsal, nodes, name, options->argv, error);
    }

    progress_step("rehearse");
    for (guint i = 0; i < smoke->inventory->frameworks->len; i++) {
        const Framework *framework = smoke->inventory->frameworks->pdata[i];
        if (is_rehearsed(framework) && !rehearse_framework(rehearsal, nodes, framework, error))
            return false;
    }
    for (; *commands; commands++)
        if (!rehearse_command(rehearsal, nodes, *commands, STRINGS("/bin/sh", "-c", *commands),
                              error))
            return false;
    return true;
}

/* Why there is to be no rehearsal, or NULL. */
static char *find_obstacle(const Smoke *smoke, const RehearsalOptions *options, bool has_commands)
{
    bool has_work = options->argv || has_commands;
    for (guint i = 0; i < smoke->inventory->frameworks->len; i++)
        has_work |= is_rehearsed(smoke->inventory->frameworks->pdata[i]);
    g_autoptr(GArray) gpus = target_dup_gpus(options->target);
    if (!gpus->len)
        return g_strdup("the target names no GPU");
    if (!has_work)
        return g_strdup("the image has no framework to rehearse, and no 'smoke' command");
    char *obstacle = smoke_prepare_to_run(smoke);
    const Cpu *cpu = cpu_of_config(smoke->config);
    if (obstacle)
        return obstacle;
    if (!loan_serves(cpu))
        return g_strdup_printf(
            "this cukiln was built without %s-gcc, so it has no stand-ins for %s", cpu->triplet,
            cpu->architecture);
    if (!inventory_find(smoke->inventory, cpu->loader))
        return g_strdup_printf("the image has no %s, and the driver needs glibc", cpu->loader);
    return NULL;
}

static bool conclude(SmokeReport *report, GError **error)
{
    const ProbeResult *failure = smoke_report_find(report, NULL, SMOKE_FAILED);
    const ProbeResult *telling = failure
                                     ?: smoke_report_find(report, NULL, SMOKE_INCONCLUSIVE)
                                     ?: smoke_report_find(report, NULL, SMOKE_WARNED)
                                     ?: smoke_report_find(report, NULL, SMOKE_CLEAR)
                                     ?: smoke_report_find(report, NULL, SMOKE_SKIPPED);
    report->status = telling->status == SMOKE_WARNED ? SMOKE_INCONCLUSIVE : telling->status;
    if (report->status != SMOKE_CLEAR)
        report->reason =
            g_strdup_printf("%s as %s: %s", telling->name, telling->node, telling->reason);
    if (!failure)
        return true;
    error_set(error, ERROR_VERDICT, "the rehearsal failed: %s", report->reason);
    return error_hint(error, "%s%spass --ignore %s if the node is known to run it",
                      failure->hint ?: "", failure->hint ? "; " : "",
                      rule_get_name(RULE_REHEARSAL));
}

static bool run_rehearsal(Smoke smoke, const RehearsalOptions *options, SmokeReport *report,
                          GError **error)
{
    g_auto(GStrv) commands = smoke_read_commands(smoke.config, error);
    if (!commands)
        return smoke_abandon(report, error);
    g_autofree char *obstacle = find_obstacle(&smoke, options, *commands != NULL);
    if (obstacle)
        return smoke_skip(report, obstacle);

    g_autoptr(Purpose) purpose = purpose_find(smoke.inventory, smoke.config);
    smoke.purpose = purpose;
    if (smoke.working && !(smoke.rootfs = working_image_get_outline(smoke.working, error)))
        return smoke_abandon(report, error);
    g_auto(Rehearsal) rehearsal = { smoke, options, report };
    if (!rehearse_all(&rehearsal, (const char *const *)commands, error))
        return smoke_abandon(report, error);
    return conclude(report, error);
}

bool rehearse_build(WorkingImage *working, const RehearsalOptions *options, SmokeReport *report,
                    GError **error)
{
    const Inventory *inventory = working_image_get_inventory(working, error);
    if (!inventory)
        return smoke_abandon(report, error);
    json_auto_t *config = working_image_dup_config(working);
    Smoke smoke = { working->host, NULL, config, inventory, .is_test = true, .working = working };
    return run_rehearsal(smoke, options, report, error);
}

bool rehearse_image(const Host *host, const Image *image, const RehearsalOptions *options,
                    SmokeReport *report, GError **error)
{
    g_autoptr(Rootfs) rootfs = unpack_to_run(host, image, error);
    g_autoptr(Inventory) inventory =
        rootfs ? inventory_of_rootfs(host->store, host->jobs, rootfs, 0, error) : NULL;
    if (!inventory)
        return smoke_abandon(report, error);
    return run_rehearsal((Smoke){ host, rootfs, image->config, inventory }, options, report, error);
}
