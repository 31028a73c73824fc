#include "builder/build.h"

#include "builder/cuda/target.h"
#include "builder/export.h"
#include "builder/inventory/spdx.h"
#include "builder/publish/annotations.h"
#include "builder/publish/registry_cache.h"
#include "builder/publish/sbom.h"
#include "builder/rehearsal/rehearsal.h"
#include "builder/slim/summary.h"
#include "builder/steps/configure.h"
#include "builder/steps/model_step.h"
#include "builder/store/placeholders.h"
#include "builder/store/remote.h"
#include "builder/store/tags.h"
#include "builder/store/verify.h"
#include "builder/verdict_cache.h"
#include "image/config.h"
#include "support/text.h"

void build_result_clear(BuildResult *result)
{
    report_free(result->check);
    smoke_report_clear(&result->test);
    smoke_report_clear(&result->smoke);
    smoke_report_clear(&result->rehearsal);
    json_decref(result->slim);
    json_decref(result->replaced_layers);
    image_free(result->image);
    g_bytes_unref(result->sbom);
}

static void finish_recipe_config(const Plan *plan, json_t *config, const json_t *base_config)
{
    model_step_finish_config(config, base_config);
    /* Without these, NVIDIA's runtime starts the container with no driver in it. */
    if (!config_get_env(config, "NVIDIA_VISIBLE_DEVICES"))
        config_set_env(config, "NVIDIA_VISIBLE_DEVICES", "all");
    if (!config_get_env(config, "NVIDIA_DRIVER_CAPABILITIES"))
        config_set_env(config, "NVIDIA_DRIVER_CAPABILITIES", "compute,utility");
    smoke_record_commands(config, (const char *const *)plan->smoke);
}

static void finish_config(const BuildRequest *request, const WorkingImage *working)
{
    json_t *config = working->config;
    const Plan *plan = request->options.plan;
    /* A Dockerfile's image gets what any other builder would give it. */
    if (!plan->dockerfile)
        finish_recipe_config(plan, config, working->base->config);
    target_record(request->options.target, config);
    configure_labels(config, request->labels);
}

/* Each overrides those before it. */
static void finish_annotations(const BuildRequest *request, const WorkingImage *working)
{
    json_object_update(working->annotations, request->from_git);
    annotations_follow_labels(working->annotations, working->config, working->base->config);
    annotations_set(working->annotations, request->options.plan->annotations);
    annotations_set(working->annotations, request->annotations);
}

static void record_slimming(const WorkingImage *working)
{
    if (working->slim)
        slim_summary_record(working->slimmed, working->slim, working->base->config,
                            working->config);
}

static Syntax get_syntax(const Plan *plan)
{
    return plan->dockerfile ? SYNTAX_DOCKERFILE : SYNTAX_RECIPE;
}

static bool check_trees(const BuildOptions *options, WorkingImage *working, BuildResult *result,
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

/* The steps' files were judged as they were written. */
static bool gate_config(const Plan *plan, const WorkingImage *working, GError **error)
{
    json_auto_t *leaks = leaks_in_config(working->suspects, working->config, working->base->config,
                                         working->annotations);
    return leaks_refuse(leaks, plan->check, error);
}

static const char *find_reason_not_to_rehearse(const BuildRequest *request,
                                               const WorkingImage *working)
{
    return !request->rehearses                           ? "--rehearse is off"
           : !request->check                             ? "--no-check is given"
           : request->smoke.mode == SMOKE_REQUIRE        ? "--smoke is require"
           : smoke_can_run(working, request->smoke.mode) ? "this host has a GPU"
                                                         : NULL;
}

static bool judge_trees(const BuildRequest *request, WorkingImage *working, BuildResult *result,
                        GError **error)
{
    const Plan *plan = request->options.plan;
    const char *const *tests = (const char *const *)plan->test;
    if (request->check && !check_trees(&request->options, working, result, error))
        return false;
    /* It goes first to spare an import, but a test's failure is the plainer one to be told of. */
    g_autoptr(GError) rehearsed = NULL;
    RehearsalOptions rehearsal = { request->options.target, plan->check, request->smoke.timeout_s };
    if (!result->rehearsal.reason)
        rehearse_build(working, &rehearsal, &result->rehearsal, &rehearsed);
    TestOptions options = { plan->check, tests, get_syntax(plan), &result->rehearsal };
    if ((request->check || *tests) && !smoke_run_tests(working, &options, &result->test, error))
        return false;
    if (!rehearsed)
        return true;
    g_propagate_error(error, g_steal_pointer(&rehearsed));
    return false;
}

static bool judge_trees_once(const BuildRequest *request, WorkingImage *working,
                             BuildResult *result, GError **error)
{
    const Plan *plan = request->options.plan;
    const Store *store = working->host->store;
    /* A test always runs, and a registry's cache is to have the records that the probes use. */
    if (!request->check || *plan->test || request->cache_to)
        return judge_trees(request, working, result, error);
    json_auto_t *settings = json_pack("[o, o, i, s?, i]", target_to_json(request->options.target),
                                      check_policy_to_json(plan->check), get_syntax(plan),
                                      result->rehearsal.reason, (int)request->smoke.timeout_s);
    Digest key = verdict_cache_make_key(working, settings);
    if (!working->no_cache &&
        verdict_cache_recall(store, &key, &result->check, &result->rehearsal, &result->test))
        return true;
    unsigned warnings = progress_count_warnings();
    return judge_trees(request, working, result, error) &&
           (progress_count_warnings() != warnings ||
            verdict_cache_remember(store, &key, result->check, &result->rehearsal, &result->test,
                                   error));
}

static bool gate_trees(const BuildRequest *request, WorkingImage *working, BuildResult *result,
                       GError **error)
{
    text_assign(&result->rehearsal.reason, find_reason_not_to_rehearse(request, working));
    return judge_trees_once(request, working, result, error) &&
           smoke_run(working, request->options.plan->check, request->smoke, &result->smoke, error);
}

static bool gate_sizes(const Plan *plan, BuildResult *result, GError **error)
{
    check_sizes(result->check, result->image->layers, plan->check);
    report_show_progress(result->check);
    return check_enforce(result->check, plan->check, error);
}

static bool make_sbom(WorkingImage *working, BuildResult *result, GError **error)
{
    const Inventory *inventory = working_image_get_inventory(working, error);
    if (!inventory)
        return false;
    result->sbom = spdx_describe(result->image, inventory);
    return sbom_keep(working->host->store, &result->image->manifest->digest, result->sbom, error);
}

/* As "host/path". With a `host`, only those on it. */
static GStrv list_pushed_repositories(const BuildRequest *request, const char *host)
{
    GStrv repositories = g_new0(char *, 1);
    for (guint i = 0; i < request->destinations->len; i++) {
        const Reference *reference = ((Address *)request->destinations->pdata[i])->reference;
        if (reference && (!host || g_str_equal(reference->host, host))) {
            g_autofree char *repository = reference_dup_repository(reference);
            strv_append(&repositories, repository);
        }
    }
    return repositories;
}

static bool keep_image(const BuildRequest *request, const Image *base, const Image *image,
                       GError **error)
{
    const Store *store = request->options.host->store;
    g_auto(GStrv) pushed_to = list_pushed_repositories(request, NULL);
    if (!store_keep_layers(store, base, (const char *const *)pushed_to, error) ||
        !store_keep_layers(store, image, (const char *const *)pushed_to, error) ||
        !store_add_bytes(store, image->config_bytes, error) ||
        !store_add_bytes(store, image->manifest_bytes, error))
        return false;
    for (guint i = 0; i < request->names->len; i++) {
        const Address *address = request->names->pdata[i];
        g_autofree char *name = reference_to_text(address->reference);
        if (!tag_write(store, name, &(Tag){ image->manifest->digest, TAG_LOCAL }, error))
            return false;
    }
    return true;
}

static void send_early(const Descriptor *blob, void *publisher)
{
    publisher_add_blob(publisher, blob, NULL, NULL);
}

/* A registry drops the blobs of an image that is then refused, but a folder would keep them. */
static Packer *open_packer(const BuildRequest *request, uint64_t most_layer_bytes,
                           Publisher *publisher)
{
    g_auto(GStrv) pushed_to = list_pushed_repositories(request, NULL);
    bool sends_early = publisher && g_strv_length(pushed_to) == request->destinations->len;
    return packer_new(&(PackerOptions){
        .store = request->options.host->store,
        .compression = request->compression,
        .jobs = request->options.host->jobs,
        .most_layer_bytes = most_layer_bytes,
        .on_early_layer = sends_early ? send_early : NULL,
        .context = publisher,
    });
}

/* Only in the store. The build's own error stands, so this one is a warning. Returns false. */
static bool keep_failure(const BuildRequest *request, WorkingImage *working, int64_t date)
{
    if (!request->failure_name || !working || !placeholders_check(working->host->store, NULL))
        return false;
    progress_step("keep what was built as %s", request->failure_name->text);
    record_slimming(working);
    g_autoptr(GError) problem = NULL;
    if (!working_image_keep_failed_step(working, &problem)) {
        progress_warn("cannot keep the failed step's own files: %s", problem->message);
        g_clear_error(&problem);
    }
    g_autoptr(GPtrArray) addresses = g_ptr_array_new();
    g_autoptr(GPtrArray) nowhere = g_ptr_array_new();
    g_ptr_array_add(addresses, (Address *)request->failure_name);
    BuildRequest renamed = *request;
    renamed.names = addresses;
    g_autoptr(Publisher) publisher = publisher_new(working->host, nowhere, &problem);
    g_autoptr(Packer) packer = open_packer(request, 0, NULL);
    g_autoptr(Image) image =
        publisher ? export_image(working, packer, date, publisher, &problem) : NULL;
    if (image && keep_image(&renamed, working->base, image, &problem))
        progress_note("look inside with: cukiln run -it %s", request->failure_name->text);
    else
        progress_warn("cannot keep it: %s", problem->message);
    return false;
}

/* The image is published by now, and that is what the exit status must tell. */
static void save_cache(const BuildRequest *request, const WorkingImage *working, const Image *image,
                       Publisher *publisher)
{
    const Reference *cache = request->cache_to->reference;
    progress_step("write the cache %s", request->cache_to->text);
    g_auto(GStrv) holders = list_pushed_repositories(request, cache ? cache->host : NULL);
    g_autoptr(GError) error = NULL;
    /* The tag may have been given to an image while the steps ran. */
    if (!publisher_check_tags(publisher, true, &error) ||
        !registry_cache_write(working, image, holders[0], publisher, &error))
        progress_warn("the cache was not saved: %s", error->message);
}

/* Nodes have what was published. Only without a destination is the store's image the last one. */
static json_t *find_replaced_layers(const BuildRequest *request, const Publisher *publisher)
{
    if (request->destinations->len)
        return json_incref(publisher_get_replaced_layers(publisher));
    g_autofree char *name = reference_to_text(((Address *)request->names->pdata[0])->reference);
    g_autoptr(Image) last = tag_load_image(request->options.host->store, name, NULL);
    json_t *layers = last ? json_array() : NULL;
    for (guint i = 0; last && i < last->layers->len; i++)
        json_array_append_new(layers, descriptor_to_json(last->layers->pdata[i]));
    return layers;
}

static bool attempt_build(const BuildRequest *request, int64_t date, Publisher *cache,
                          BuildResult *result, GError **error)
{
    /* Declared first, so that it outlives the uploads, which may read from its base. */
    g_autoptr(WorkingImage) working = NULL;
    g_autoptr(Publisher) publisher =
        publisher_new(request->options.host, request->destinations, error);
    if (!publisher || (!request->replaces_cache && !publisher_check_tags(publisher, false, error)))
        return false;
    result->replaced_layers = find_replaced_layers(request, publisher);
    g_autoptr(WorkingImage) failed = NULL;
    g_autoptr(Packer) packer =
        open_packer(request, request->options.plan->check->max_layer_size, publisher);
    BuildOptions options = request->options;
    options.packer = packer;
    options.destinations = request->destinations;
    options.caches = request->caches_from;
    if (!(working = stages_build(&options, &failed, error)))
        return keep_failure(request, failed, date);
    publisher_set_name(publisher, ((Address *)request->names->pdata[0])->reference);
    finish_config(request, working);
    finish_annotations(request, working);
    if (!gate_config(request->options.plan, working, error))
        return false;
    record_slimming(working);
    if (working->slim)
        result->slim = slim_summary_report(working->slimmed, working->slim);
    if (!gate_trees(request, working, result, error))
        return keep_failure(request, working, date);

    /* It has every file's name, and export is about to list them again. */
    working_image_drop_inventory(working);
    progress_step(request->destinations->len ? "write and publish layers" : "write layers");
    result->image = export_image(working, packer, date, publisher, error);
    g_clear_pointer(&packer, packer_free);
    if (!result->image || (request->check && !gate_sizes(request->options.plan, result, error)) ||
        (request->sbom && !make_sbom(working, result, error)) ||
        !placeholders_check(working->host->store, error) ||
        !keep_image(request, working->base, result->image, error) ||
        !publisher_finish(publisher, result->image, &result->pushed_bytes, error) ||
        (request->sbom && !sbom_publish(publisher, result->image, result->sbom, error)))
        return false;
    if (cache)
        save_cache(request, working, result->image, cache);
    return true;
}

static Publisher *open_cache_to(const BuildRequest *request, GError **error)
{
    g_autoptr(GPtrArray) destinations = g_ptr_array_new();
    g_ptr_array_add(destinations, request->cache_to);
    g_autoptr(Publisher) publisher = publisher_new(request->options.host, destinations, error);
    if (publisher && publisher_check_tags(publisher, true, error))
        return g_steal_pointer(&publisher);
    error_wrap(error, "--cache-to");
    return NULL;
}

bool build_check_files(const BuildRequest *request, GError **error)
{
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    for (guint i = 0; i < request->destinations->len; i++) {
        Address *address = request->destinations->pdata[i];
        if (!address->reference)
            g_ptr_array_add(files, address);
    }
    g_autoptr(Publisher) publisher = publisher_new(request->options.host, files, error);
    if (!publisher || (!request->replaces_cache && !publisher_check_tags(publisher, false, error)))
        return false;
    if (!request->cache_to || request->cache_to->reference)
        return true;
    g_autoptr(Publisher) cache = open_cache_to(request, error);
    return cache != NULL;
}

/* That a cache has lost a layer, or the store's copy is damaged, shows only when it is needed. */
static unsigned count_losses(const Store *store)
{
    return remote_count_withdrawals(store) + store_count_damaged_blobs(store);
}

bool build_image(const BuildRequest *request, BuildResult *result, GError **error)
{
    const Host *host = request->options.host;
    int64_t date = request->date;
    g_autoptr(Publisher) cache = NULL;
    if (request->cache_to && !(cache = open_cache_to(request, error)))
        return false;
    for (guint i = 0; !request->options.no_cache && i < request->caches_from->len; i++)
        registry_cache_read(host, request->caches_from->pdata[i]);

    /* Slimming reads every library. */
    if (request->options.plan->slim->mode == SLIM_OFF)
        placeholders_set_use(host->store, PLACEHOLDERS_UNTRIED);

    for (unsigned lost = 0; !attempt_build(request, date, cache, result, error);) {
        bool has_lost = count_losses(host->store) != lost;
        if (!has_lost && placeholders_check(host->store, NULL))
            return false;
        g_clear_error(error);
        build_result_clear(result);
        *result = (BuildResult){ 0 };
        progress_step(
            has_lost ? "start again without what was lost"
                     : "start again with more: something opened a large file that was left out");
        if (has_lost || !placeholders_recover(host->store, NULL))
            placeholders_abandon(host->store);
        lost = count_losses(host->store);
    }
    return true;
}
