#include "builder/base.h"

#include "builder/bootstrap.h"
#include "builder/publish/annotations.h"
#include "builder/pull/locate.h"
#include "builder/pull/resolve.h"
#include "builder/recipe/schedule.h"
#include "image/config.h"

typedef struct {
    const BuildOptions *options;
    const Stage *stage;
    StagePins *pins;
    Target target; /* the build's, with the stage's platform; borrows its nodes */
    bool is_images_own;
} BaseRequest;

static WorkingImage *start_with(const BaseRequest *request, Image *image)
{
    const BuildOptions *options = request->options;
    return image ? working_image_new(options->host, image, options->no_cache) : NULL;
}

static WorkingImage *start_from_nothing(const BaseRequest *request, GError **error)
{
    Platform host = platform_of_host();
    json_auto_t *config = config_new(target_get_platform(&request->target) ?: &host);
    g_autoptr(GPtrArray) no_layers = g_ptr_array_new();
    BlobSource *blobs = store_blob_source_new(request->options->host->store);
    return start_with(request, image_assemble(config, no_layers, NULL, blobs, error));
}

static WorkingImage *start_from_packages(const BaseRequest *request, GError **error)
{
    g_autoptr(WorkingImage) working = start_from_nothing(request, error);
    if (!working || !working_image_prepare_to_run(working, error) ||
        !bootstrap_apply(working, &request->stage->base, request->options->secrets, error))
        return NULL;
    return g_steal_pointer(&working);
}

static WorkingImage *start_from_disk(const BaseRequest *request, GError **error)
{
    const Address *address = request->stage->base.address;
    Image *image =
        locate_image(request->options->host, address, target_get_platform(&request->target), error);
    WorkingImage *working = start_with(request, image);
    if (!image || address->kind == ADDRESS_ROOTFS)
        return working;
    const Digest *digest = &image->manifest->digest;
    stage_pins_set_base(request->pins, NULL, digest);
    /* No name, since a path would tie the image's digest to this host. */
    json_object_set_new(working->annotations, ANNOTATION_BASE_DIGEST, json_string(digest->text));
    return working;
}

/* The lock's image, unless that has stopped suiting and the recipe leaves a choice. */
static bool resolve_pinned(const BaseRequest *request, const BaseNeeds *needs, ResolvedBase *base,
                           GError **error)
{
    const Host *host = request->options->host;
    const BasePin *pin = stage_pins_get_base(request->pins);
    if (!resolve_base(host, needs, pin, base, error))
        return pin &&
               error_hint(error, "if the pinned image is gone, run 'cukiln lock --update base'");
    if (!pin || base->choice.fit.suits || base_query_is_exact(needs->query))
        return true;
    progress_note("the locked base no longer suits: %s", base->choice.fit.reason);
    resolved_base_clear(base);
    *base = (ResolvedBase){ 0 };
    return resolve_base(host, needs, NULL, base, error);
}

/* What is compiled in one stage must find the same CUDA libraries in the image. */
static bool match_cuda(const BaseRequest *request, Version cuda, BaseNeeds *needs, GError **error)
{
    if (request->is_images_own || !cuda.count || base_query_is_exact(needs->query) ||
        *needs->query->cuda.text)
        return true;
    return version_range_parse(version_format(version_cut(cuda, 2)).text, &needs->cuda, error);
}

static WorkingImage *start_from_registry(const BaseRequest *request, Version *cuda, GError **error)
{
    const BuildOptions *options = request->options;
    BaseNeeds needs = base_needs_of_stage(options->plan, request->stage, &request->target);
    needs.pull = options->pull;
    g_auto(ResolvedBase) base = { 0 };
    if (!match_cuda(request, *cuda, &needs, error) ||
        !resolve_pinned(request, &needs, &base, error) ||
        (request->is_images_own && options->refuses_misfit &&
         !resolved_base_require_fit(options->host, &needs, &base, error)))
        return NULL;
    stage_pins_set_base(request->pins, base.choice.tag, &base.digest);
    resolved_base_announce(&base);
    if (request->is_images_own)
        *cuda = base.choice.cuda;

    WorkingImage *working = start_with(request, g_steal_pointer(&base.image));
    g_autofree char *name = g_strndup(base.reference, strcspn(base.reference, "@"));
    json_object_update_new(working->annotations,
                           json_pack("{s:s, s:s}", ANNOTATION_BASE_NAME, name,
                                     ANNOTATION_BASE_DIGEST, base.digest.text));
    return working;
}

WorkingImage *base_open(const BuildOptions *options, const Stage *stage, StagePins *pins,
                        Version *cuda, GError **error)
{
    const Plan *plan = options->plan;
    BaseRequest request = { .options = options,
                            .stage = stage,
                            .pins = pins,
                            .target = *options->target,
                            .is_images_own = stage == stage_get_root(plan->goal) };
    if (*stage->base.platform.os)
        request.target.platforms[0] = stage->base.platform;
    if (stage->base.kind == BASE_REGISTRY)
        return start_from_registry(&request, cuda, error);
    WorkingImage *working = stage->base.kind == BASE_SCRATCH ? start_from_nothing(&request, error)
                            : stage->base.kind == BASE_BOOTSTRAP
                                ? start_from_packages(&request, error)
                                : start_from_disk(&request, error);
    if (working && request.is_images_own)
        *cuda = version_scan(config_get_env(working->config, "CUDA_VERSION"));
    return working;
}
