#include "builder/build.h"

#include "builder/cuda/target.h"
#include "builder/export.h"
#include "builder/inventory/spdx.h"
#include "builder/provenance.h"
#include "builder/publish/annotations.h"
#include "builder/publish/attestations.h"
#include "builder/publish/registry_cache.h"
#include "builder/publish/sbom.h"
#include "builder/slim/summary.h"
#include "builder/steps/configure.h"
#include "builder/steps/model_step.h"
#include "builder/store/placeholders.h"
#include "builder/store/remote.h"
#include "builder/store/tags.h"
#include "builder/store/verify.h"
#include "image/config.h"
#include "image/index.h"
#include "support/text.h"

/* One platform's image in the making. */
typedef struct {
    const BuildRequest *request;
    PlatformResult *result;
    WorkingImage *working;
    GPtrArray *other_stages; /* of WorkingImage */
} Build;

static void build_free(void *item)
{
    Build *build = item;
    working_image_free(build->working);
    g_ptr_array_unref(build->other_stages);
    g_free(build);
}

static void platform_result_free(void *item)
{
    PlatformResult *result = item;
    gate_results_clear(&result->gates);
    json_decref(result->slim);
    image_free(result->image);
    g_bytes_unref(result->sbom);
    g_free(result);
}

void build_result_clear(BuildResult *result)
{
    g_clear_pointer(&result->platforms, g_ptr_array_unref);
    descriptor_free(result->root);
    json_decref(result->replaced_layers);
    *result = (BuildResult){ 0 };
}

GPtrArray *build_result_list_images(const BuildResult *result)
{
    GPtrArray *images = g_ptr_array_new();
    for (guint i = 0; i < result->platforms->len; i++)
        g_ptr_array_add(images, ((PlatformResult *)result->platforms->pdata[i])->image);
    return images;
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

static void finish_config(const Build *build)
{
    const BuildOptions *options = build->result->options;
    json_t *config = build->working->config;
    /* A Dockerfile's image gets what any other builder would give it. */
    if (!options->plan->dockerfile)
        finish_recipe_config(options->plan, config, build->working->base->config);
    target_record(options->target, config);
    configure_labels(config, build->request->labels);
}

/* Each overrides those before it. */
static void finish_annotations(const Build *build)
{
    const WorkingImage *working = build->working;
    json_object_update(working->annotations, build->request->from_git);
    annotations_follow_labels(working->annotations, working->config, working->base->config);
    annotations_set(working->annotations, build->result->options->plan->annotations);
    annotations_set(working->annotations, build->request->annotations);
}

static void record_slimming(const WorkingImage *working)
{
    if (working->slim)
        slim_summary_record(working->slimmed, working->slim, working->base->config,
                            working->config);
}

static bool make_sbom(WorkingImage *working, PlatformResult *result, GError **error)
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
    for (guint i = 0; i < request->outputs.destinations->len; i++) {
        const Reference *reference =
            ((Address *)request->outputs.destinations->pdata[i])->reference;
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
    const Store *store = request->host->store;
    g_auto(GStrv) pushed_to = list_pushed_repositories(request, NULL);
    return store_keep_layers(store, base, (const char *const *)pushed_to, error) &&
           store_keep_layers(store, image, (const char *const *)pushed_to, error) &&
           store_add_bytes(store, image->config_bytes, error) &&
           store_add_bytes(store, image->manifest_bytes, error);
}

static bool write_tag(const Store *store, const Address *name, const Digest *root, GError **error)
{
    g_autofree char *text = reference_to_text(name->reference);
    return tag_write(store, text, &(Tag){ *root, TAG_LOCAL }, error);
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
    bool sends_early = publisher && g_strv_length(pushed_to) == request->outputs.destinations->len;
    return packer_new(&(PackerOptions){
        .store = request->host->store,
        .compression = request->compression,
        .jobs = request->host->jobs,
        .most_layer_bytes = most_layer_bytes,
        .on_early_layer = sends_early ? send_early : NULL,
        .context = publisher,
    });
}

static Image *export_to_store(const BuildRequest *request, WorkingImage *working,
                              uint64_t most_layer_bytes, GError **error)
{
    g_autoptr(GPtrArray) nowhere = g_ptr_array_new();
    g_autoptr(Publisher) publisher = publisher_new(request->host, nowhere, error);
    g_autoptr(Packer) packer = open_packer(request, most_layer_bytes, NULL);
    return publisher ? export_image(working, packer, request->date, publisher, error) : NULL;
}

/* Only in the store. The build's own error stands, so this one is a warning. Returns false. */
static bool keep_failure(const BuildRequest *request, WorkingImage *working)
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
    g_autoptr(Image) image = export_to_store(request, working, 0, &problem);
    if (image && keep_image(request, working->base, image, &problem) &&
        write_tag(request->host->store, request->failure_name, &image->manifest->digest, &problem))
        progress_note("look inside with: cukiln run -it %s", request->failure_name->text);
    else
        progress_warn("cannot keep it: %s", problem->message);
    return false;
}

static GArray *list_goals(const GPtrArray *builds)
{
    GArray *stages = g_array_new(FALSE, FALSE, sizeof(CachedStage));
    for (guint i = 0; i < builds->len; i++) {
        const Build *build = builds->pdata[i];
        g_array_append_vals(stages, &(CachedStage){ build->working, build->result->image }, 1);
    }
    return stages;
}

/* `images` comes to own what `stages` borrows. */
static bool add_other_stages(const Build *build, GArray *stages, GPtrArray *images, GError **error)
{
    for (guint i = 0; i < build->other_stages->len; i++) {
        WorkingImage *other = build->other_stages->pdata[i];
        if (other->has_leaks)
            progress_warn("a stage that wrote a credential into a file is left out of the cache");
        if (other->has_leaks || !other->snapshots->len)
            continue;
        Image *image = export_to_store(build->request, other,
                                       build->result->options->plan->check->max_layer_size, error);
        if (!image)
            return false;
        g_ptr_array_add(images, image);
        g_array_append_vals(stages, &(CachedStage){ other, image }, 1);
    }
    return true;
}

static bool write_cache(const BuildRequest *request, const GPtrArray *builds, Publisher *publisher,
                        GError **error)
{
    const Address *first = request->outputs.caches_to->pdata[0];
    progress_step("write the cache %s", first->text);
    g_autoptr(GPtrArray) images = g_ptr_array_new_with_free_func((GDestroyNotify)image_free);
    g_autoptr(GArray) stages = list_goals(builds);
    for (guint i = 0; request->outputs.caches_all_stages && i < builds->len; i++) {
        if (!add_other_stages(builds->pdata[i], stages, images, error))
            return false;
    }
    g_auto(GStrv) holders =
        list_pushed_repositories(request, first->reference ? first->reference->host : NULL);
    /* The tag may have been given to an image while the steps ran. */
    g_autoptr(Image) cache = publisher_check_tags(publisher, true, error)
                                 ? registry_cache_assemble(stages, holders[0], error)
                                 : NULL;
    uint64_t pushed_bytes;
    return cache && publisher_finish(publisher, cache, &pushed_bytes, error);
}

static bool attach_cache(const GPtrArray *builds, const Descriptor *root, Publisher *publisher,
                         GError **error)
{
    progress_step("attach the cache");
    g_autoptr(GArray) stages = list_goals(builds);
    g_autoptr(Image) cache = registry_cache_assemble(stages, NULL, error);
    return cache && registry_cache_attach(cache, root, publisher, error);
}

/* Nodes have what was published. Only without a destination is the store's image the last one. */
static json_t *find_replaced_layers(const BuildRequest *request, const Publisher *publisher)
{
    if (request->outputs.destinations->len)
        return json_incref(publisher_get_replaced_layers(publisher));
    g_autofree char *name =
        reference_to_text(((Address *)request->outputs.names->pdata[0])->reference);
    g_autoptr(Image) last = tag_load_image(request->host->store, name, NULL);
    json_t *layers = last ? json_array() : NULL;
    for (guint i = 0; last && i < last->layers->len; i++)
        json_array_append_new(layers, descriptor_to_json(last->layers->pdata[i]));
    return layers;
}

static Image *export_in_format(const Build *build, const Packer *packer, Publisher *publisher,
                               GError **error)
{
    const BuildRequest *request = build->request;
    progress_step(request->outputs.destinations->len ? "write and publish layers" : "write layers");
    g_autoptr(Image) image = export_image(build->working, packer, request->date, publisher, error);
    return image && request->outputs.as_docker
               ? image_as_docker(image, store_blob_source_new(request->host->store), error)
               : g_steal_pointer(&image);
}

/* Leaves the image in the store with no name, and its layers on their way. */
static bool make_image(Build *build, Publisher *publisher, GError **error)
{
    const BuildRequest *request = build->request;
    PlatformResult *result = build->result;
    BuildOptions options = *result->options;
    g_autoptr(WorkingImage) failed = NULL;
    g_autoptr(Packer) packer = options.packer =
        open_packer(request, options.plan->check->max_layer_size, publisher);
    options.destinations = request->outputs.destinations;
    options.caches = request->outputs.caches_from;
    WorkingImage *working = build->working =
        stages_build(&options, build->other_stages, &failed, error);
    if (!working)
        return keep_failure(request, failed);
    finish_config(build);
    finish_annotations(build);
    if (!gate_config(options.plan, working, error))
        return false;
    record_slimming(working);
    if (working->slim)
        result->slim = slim_summary_report(working->slimmed, working->slim);
    if (!gate_trees(&request->gates, &options, working, &result->gates, error))
        return keep_failure(request, working);

    /* It has every file's name, and export is about to list them again. */
    working_image_drop_inventory(working);
    result->image = export_in_format(build, packer, publisher, error);
    g_clear_pointer(&packer, packer_free);
    bool is_made =
        result->image &&
        (!request->gates.check || gate_sizes(options.plan, result->image, &result->gates, error)) &&
        (!request->sbom || make_sbom(working, result, error)) &&
        placeholders_check(request->host->store, error) &&
        keep_image(request, working->base, result->image, error);
    working_image_drop_inventory(working);
    return is_made;
}

/* What would stop a later platform is better said before the first has taken an hour. */
static bool look_ahead(const BuildRequest *request, GError **error)
{
    for (guint i = 1; i < request->platforms->len; i++) {
        const BuildOptions *options = &g_array_index(request->platforms, BuildOptions, i);
        g_autofree char *platform = target_describe_platforms(options->target);
        progress_step("look ahead to %s", platform);
        if (!stages_look_ahead(options, error))
            return error_wrap(error, "%s", platform);
    }
    return true;
}

static bool make_images(const BuildRequest *request, GPtrArray *builds, Publisher *publisher,
                        BuildResult *result, GError **error)
{
    result->platforms = g_ptr_array_new_with_free_func(platform_result_free);
    for (guint i = 0; i < request->platforms->len; i++) {
        Build *build = g_new0(Build, 1);
        *build = (Build){ request, g_new0(PlatformResult, 1),
                          .other_stages =
                              g_ptr_array_new_with_free_func((GDestroyNotify)working_image_free) };
        build->result->options = &g_array_index(request->platforms, BuildOptions, i);
        g_ptr_array_add(builds, build);
        g_ptr_array_add(result->platforms, build->result);
        g_autofree char *platform = request->platforms->len > 1
                                        ? target_describe_platforms(build->result->options->target)
                                        : NULL;
        if (platform)
            progress_step("platform %s", platform);
        if (!make_image(build, publisher, error))
            return platform && error_wrap(error, "%s", platform);
    }
    return true;
}

static Graph *make_graph(const BuildRequest *request, const GPtrArray *images, GError **error)
{
    const Image *first = images->pdata[0];
    g_autoptr(GBytes) root = images->len > 1
                                 ? index_assemble(images, request->index_annotations, error)
                                 : g_bytes_ref(first->manifest_bytes);
    return root && store_add_bytes(request->host->store, root, error)
               ? graph_load(root, first->blobs, false, error)
               : NULL;
}

static bool attest(const BuildRequest *request, const BuildResult *result, Publisher *publisher,
                   GError **error)
{
    json_auto_t *statements = provenance_describe(request, result);
    attestations_add(publisher, result->root, statements);
    return attestations_keep(request->host->store, &result->root->digest, statements, error);
}

static bool publish(const BuildRequest *request, Publisher *publisher, BuildResult *result,
                    GError **error)
{
    const BuildOutputs *outputs = &request->outputs;
    g_autoptr(GPtrArray) images = build_result_list_images(result);
    g_autoptr(Graph) graph = make_graph(request, images, error);
    if (!graph)
        return false;
    result->root = descriptor_dup(graph_get_root(graph)->descriptor);
    bool ok = !request->provenance || attest(request, result, publisher, error);
    for (guint i = 0; ok && i < outputs->names->len; i++)
        ok =
            write_tag(request->host->store, outputs->names->pdata[i], &result->root->digest, error);
    for (guint i = 0; ok && i < outputs->files->len; i++)
        ok = files_write(request->host, images, &g_array_index(outputs->files, FilesOutput, i),
                         error);
    publisher_set_name(publisher, ((Address *)outputs->names->pdata[0])->reference);
    ok = ok &&
         publisher_finish_graph(publisher, graph, images->pdata[0], &result->pushed_bytes, error);
    for (guint i = 0; ok && request->sbom && i < images->len; i++)
        ok = sbom_publish(publisher, images->pdata[i],
                          ((PlatformResult *)result->platforms->pdata[i])->sbom, error);
    return ok;
}

static bool attempt_build(const BuildRequest *request, Publisher *cache, BuildResult *result,
                          GError **error)
{
    const BuildOutputs *outputs = &request->outputs;
    /* Declared first, so that they outlive the uploads, which may read from their bases. */
    g_autoptr(GPtrArray) builds = g_ptr_array_new_with_free_func(build_free);
    g_autoptr(Publisher) publisher = publisher_new(request->host, outputs->destinations, error);
    if (!publisher || (!outputs->replaces_cache && !publisher_check_tags(publisher, false, error)))
        return false;
    if (request->platforms->len == 1)
        result->replaced_layers = find_replaced_layers(request, publisher);
    if (!look_ahead(request, error) || !make_images(request, builds, publisher, result, error) ||
        !publish(request, publisher, result, error))
        return false;

    /* The image is published by now, and that is what the exit status must tell. */
    g_autoptr(GError) failure = NULL;
    if ((cache && !write_cache(request, builds, cache, &failure)) ||
        (outputs->attaches_cache && !attach_cache(builds, result->root, publisher, &failure)))
        progress_warn("the cache was not saved: %s", failure->message);
    return true;
}

static Publisher *open_caches(const BuildRequest *request, const GPtrArray *caches, GError **error)
{
    g_autoptr(Publisher) publisher = publisher_new(request->host, caches, error);
    if (publisher && publisher_check_tags(publisher, true, error))
        return g_steal_pointer(&publisher);
    error_wrap(error, "--cache-to");
    return NULL;
}

static GPtrArray *list_files(const GPtrArray *addresses)
{
    GPtrArray *files = g_ptr_array_new();
    for (guint i = 0; i < addresses->len; i++) {
        if (!((Address *)addresses->pdata[i])->reference)
            g_ptr_array_add(files, addresses->pdata[i]);
    }
    return files;
}

bool build_check_files(const BuildRequest *request, GError **error)
{
    g_autoptr(GPtrArray) files = list_files(request->outputs.destinations),
                         caches = list_files(request->outputs.caches_to);
    g_autoptr(Publisher) publisher = publisher_new(request->host, files, error);
    if (!publisher ||
        (!request->outputs.replaces_cache && !publisher_check_tags(publisher, false, error)))
        return false;
    g_autoptr(Publisher) cache = open_caches(request, caches, error);
    return cache != NULL;
}

/* That a cache has lost a layer, or the store's copy is damaged, shows only when it is needed. */
static unsigned count_losses(const Store *store)
{
    return remote_count_withdrawals(store) + store_count_damaged_blobs(store);
}

bool build_image(const BuildRequest *request, BuildResult *result, GError **error)
{
    const Host *host = request->host;
    const BuildOptions *options = &g_array_index(request->platforms, BuildOptions, 0);
    const GPtrArray *caches_to = request->outputs.caches_to;
    g_autoptr(Publisher) cache = NULL;
    if (caches_to->len && !(cache = open_caches(request, caches_to, error)))
        return false;
    for (guint i = 0; !options->no_cache && i < request->outputs.caches_from->len; i++)
        registry_cache_read(host, request->outputs.caches_from->pdata[i]);

    /* Slimming reads every library. */
    if (options->plan->slim->mode == SLIM_OFF)
        placeholders_set_use(host->store, PLACEHOLDERS_UNTRIED);

    for (unsigned lost = 0; !attempt_build(request, cache, result, error);) {
        bool has_lost = count_losses(host->store) != lost;
        if (!has_lost && placeholders_check(host->store, NULL))
            return false;
        g_clear_error(error);
        build_result_clear(result);
        progress_step(
            has_lost ? "start again without what was lost"
                     : "start again with more: something opened a large file that was left out");
        if (has_lost || !placeholders_recover(host->store, NULL))
            placeholders_abandon(host->store);
        lost = count_losses(host->store);
    }
    return true;
}
