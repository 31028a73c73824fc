#include "builder/steps/install_step.h"

#include "builder/check/policy.h"
#include "builder/cuda/tables.h"
#include "builder/cuda/target.h"
#include "image/config.h"

/* A step starts again when running it shows new inputs, a stale lock or missing versions. */
#define MOST_ATTEMPTS 5

typedef struct {
    const InstallStep *step;
    const InstallRequest *request;
    Inputs *inputs;
    char *mismatch;
} Job;

static void job_clear(Job *job)
{
    inputs_free(job->inputs);
    g_free(job->mismatch);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Job, job_clear)

static Job job_of(const InstallStep *step)
{
    const BuildOptions *options = step->options;
    InputSources sources = {
        .context_dir = options->plan->context_dir,
        .recipe_file = options->plan->file,
        .store = options->host->store,
        .network = options->host->network,
        .suspects = step->working->suspects,
        .micromamba = options->micromamba,
        .unpinned_trees = step->unpinned_trees,
    };
    const InstallRequest *request = &step->operation->install;
    return (Job){ .step = step, .request = request, .inputs = inputs_new(sources) };
}

/* All that an installer sees of the image's config. */
static json_t *dup_visible_config(const Job *job)
{
    const json_t *config = job->step->working->config;
    return json_pack("{s:{s:o*, s:O*}}", "config", "Env", json_deep_copy(config_get(config, "Env")),
                     "User", config_get(config, "User"));
}

/* Not where the check might let the image pass: with a waiver, or a base's compatibility library.
 */
static bool refuses_misfit(const BuildOptions *options)
{
    const CheckPolicy *policy = options->plan->check;
    for (guint i = 0; policy && i < policy->waivers->len; i++) {
        Rule rule = ((Waiver *)policy->waivers->pdata[i])->rule;
        if (rule == RULE_CPU_BUILD || rule == RULE_DRIVER_TOO_OLD || rule == RULE_NO_GPU_CODE)
            return false;
    }
    return !options->unchecked && !target_is_empty(options->target) &&
           options->target->compat != COMPAT_FORWARD;
}

static InstallContext context_of(const Job *job, json_t *config, const Rootfs *below, Tree *draft)
{
    const InstallStep *step = job->step;
    const Plan *plan = step->options->plan;
    bool uses_target = job->request->installer->uses_target;
    InstallContext context = {
        .sandbox = step->sandbox,
        .inputs = job->inputs,
        .config = config,
        .base_config = step->working->base->config,
        .base_tree_count = step->working->base_tree_count,
        .target = uses_target ? step->options->target : NULL,
        .python = uses_target ? plan->python : NULL,
        .jobs = step->options->host->jobs,
        .no_cache = step->working->no_cache,
        .refuses_misfit = refuses_misfit(step->options),
    };
    context.sandbox.rootfs = below;
    context.sandbox.draft = draft;
    context.sandbox.network = inputs_get_network(job->inputs);
    return context;
}

/* Everything that context_of() hands over is in here, or in the part that all steps share. */
static json_t *make_key(const Job *job, GError **error)
{
    const StepPins *locked = job->step->locked;
    json_auto_t *config = dup_visible_config(job);
    InstallContext context = context_of(job, config, NULL, NULL);
    json_t *request = install_request_describe(job->request, &context, error);
    if (!request)
        return NULL;
    const json_t *reads = locked->holds ? locked->reads : NULL;
    return json_pack("{s:o, s:o, s:O, s:o?, s:o, s:s*, s:[O?, b, O?]}", "request", request,
                     "inputs", inputs_seal(job->inputs, reads), "config", config, "target",
                     context.target ? target_to_json(context.target) : NULL, "python",
                     json_text(context.python), "tables", tables_get_site_digest(), "lock",
                     locked->pins, locked->holds, reads);
}

/* In a draft of its own, since nothing that a solver does is kept. */
static json_t *solve(const Job *job, const Rootfs *below, GError **error)
{
    g_autoptr(Tree) draft = tree_draft_new(job->step->options->host->store, error);
    if (!draft)
        return NULL;
    json_auto_t *config = dup_visible_config(job);
    InstallContext context = context_of(job, config, below, draft);
    context.pins = job->step->locked->pins;
    context.retargeted = job->step->locked->retargeted;
    context.planned = job->step->planned;
    return job->request->installer->solve(job->request, &context, error);
}

/* A layer may be sent before its step has ended, so it is searched for credentials now. */
static void pack_early(Tree *tree, const GPtrArray *entries, void *context)
{
    const InstallStep *step = context;
    json_auto_t *leaks =
        packer_wants(entries) ? leaks_in_tree(step->working->suspects, tree, NULL) : NULL;
    if (leaks && !json_array_size(leaks))
        packer_start_early(step->options->packer, tree);
}

static bool install(const Rootfs *below, Tree *draft, void *data, GError **error)
{
    Job *job = data;
    const StepPins *locked = job->step->locked;
    json_auto_t *pins = locked->holds ? json_incref(locked->pins) : NULL;
    if (!pins && locked->pins && job->request->installer->follows_pins &&
        !(pins = solve(job, below, error)))
        return false;
    json_auto_t *config = dup_visible_config(job);
    InstallContext context = context_of(job, config, below, draft);
    context.pins = pins;
    context.mismatch = &job->mismatch;
    context.local_packages = job->step->working->local_packages;
    const WorkingImage *working = job->step->working;
    if (job->step->options->packer && working->leak_policy && !working->slim)
        context.on_packages = (TreeListener){ pack_early, (void *)job->step };
    g_autoptr(InstalledPackages) installed = context.installed = installed_packages_new();
    if (!job->request->installer->install(job->request, &context, error) ||
        !inputs_finish(job->inputs, below, error))
        return false;
    job->step->working->new_packages = installed_packages_list(installed, draft);
    config_take(job->step->working->config, "Env", json_incref(config_get(config, "Env")));
    return true;
}

bool install_step_apply(const InstallStep *step, const json_t *common, GError **error)
{
    g_auto(Job) job = job_of(step);
    for (unsigned attempt = 1;; attempt++) {
        json_auto_t *key = make_key(&job, error);
        if (!key)
            return false;
        json_object_set(key, "step", (json_t *)common);
        /* Under a key of its own, so that --locked never finds it. */
        g_autofree char *allowed_mismatch = g_strdup(job.mismatch);
        if (allowed_mismatch)
            json_object_set_new(key, "drift", json_text(allowed_mismatch));
        /* The others compile, or run scripts of every package. */
        bool is_lazy = job.request->installer->follows_pins;
        if ((is_lazy ? working_image_apply_lazily : working_image_apply)(
                step->working, step->operation->title, key, install, &job, error))
            return true;
        const char *stale = inputs_get_stale(job.inputs);
        bool mismatches = g_strcmp0(job.mismatch, allowed_mismatch) != 0 &&
                          step->options->pinning->policy.mode != PINNING_REQUIRE;
        if ((!stale && !mismatches && !inputs_get_unkeyed(job.inputs)) || attempt == MOST_ATTEMPTS)
            return false;
        g_clear_error(error);
        if (mismatches)
            progress_warn("%s; 'cukiln lock --update' records these", job.mismatch);
        if (stale && !step_pins_invalidate(step->locked, stale, error))
            return false;
    }
}

static json_t *solve_for_lock(const Job *job, GError **error)
{
    const Rootfs *below = working_image_get_rootfs(job->step->working, error);
    for (unsigned attempt = 1; below; attempt++) {
        json_auto_t *key = make_key(job, error);
        if (!key)
            return NULL;
        json_decref(inputs_seal(job->inputs, NULL));
        json_t *pins = solve(job, below, error);
        if (pins || !inputs_get_unkeyed(job->inputs) || attempt == MOST_ATTEMPTS)
            return pins;
        g_clear_error(error);
    }
    return NULL;
}

bool install_step_renew_pins(const InstallStep *step, GError **error)
{
    StepPins *locked = step->locked;
    g_auto(Job) job = job_of(step);
    bool solves = !locked->holds || (locked->unverified && job.request->installer->follows_pins);
    json_auto_t *pins = solves ? solve_for_lock(&job, error) : NULL;
    if (solves && !pins)
        return false;
    json_t *reads = inputs_get_reads(job.inputs);
    if (!solves || (locked->holds && json_equal(reads, locked->reads)))
        progress_note("its pins still hold");
    else
        step_pins_renew(locked, pins, reads);
    return true;
}
