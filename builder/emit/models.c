/* --model: mounts the models of other images, each at the path that it has there. */
#include "builder/emit/emitter.h"
#include "builder/emit/kubernetes.h"
#include "builder/inventory/weights.h"
#include "builder/pull/locate.h"
#include "image/config.h"
#include "support/root.h"
#include "support/text.h"

/* Where a modelcar from another builder has its files. */
#define MODELCAR_FOLDER "/models"

static void warn_of_small_gpus(Emitter *emitter, const json_t *model)
{
    uint64_t weights = (uint64_t)MAX(json_get_integer(model, "weights"), 0);
    g_autoptr(GArray) gpus = target_dup_gpus(emitter->request->target);
    for (guint i = 0; i < gpus->len; i++) {
        const Gpu *gpu = &g_array_index(gpus, Gpu, i);
        uint64_t memory =
            (uint64_t)gpu_get_limits(gpu).memory_gib * GIB * (uint64_t)emitter->gpu_count;
        if (weights > memory)
            emitter_warn(emitter,
                         "the weights of %s take %s, and a pod on %s has %s; raise --gpu-count",
                         json_get_text(model, "name"), size_format_binary(weights).text, gpu->name,
                         size_format_binary(memory).text);
    }
}

/* The pod's own cache, if its image or an earlier model has one. */
static char *dup_place_in_cache(Emitter *emitter, const char *path)
{
    const json_t *config = emitter->request->image->config;
    const char *home = config_get_env(config, "HF_HOME");
    const char *known =
        json_get_text(emitter->values, "hub_cache") ?: config_get_env(config, "HF_HUB_CACHE");
    g_autofree char *cache = known  ? g_strdup(known)
                             : home ? g_build_filename(home, "hub", NULL)
                                    : g_path_get_dirname(path);
    emitter_set(emitter, "hub_cache", cache);
    emitter_take(emitter, "model_env",
                 json_pack("[{s:s, s:o}, {s:s, s:s}]", "name", "HF_HUB_CACHE", "value",
                           kubernetes_argument_new(cache), "name", "HF_HUB_OFFLINE", "value", "1"));
    return g_build_filename(cache, root_get_leaf(path), NULL);
}

/* An image volume can mount only a folder, even for a model that is one file. */
static void warn_of_hidden_files(Emitter *emitter, const char *place)
{
    g_autofree char *pattern = g_strconcat(place, "/*", NULL);
    g_autoptr(GPtrArray) hidden =
        emitter->inventory ? inventory_glob(emitter->inventory, pattern) : NULL;
    if (hidden ? hidden->len > 0
               : text_matches(place, "^/(bin|etc|home|lib|opt|root|usr(/local)?|var)$"))
        emitter_warn(emitter,
                     "the model's mount hides what the image has in %s; build the model with a "
                     "folder of its own in 'to'",
                     place);
}

static bool mount_model(Emitter *emitter, const json_t *model, const char *volume, GError **error)
{
    const char *path = json_get_text(model, "path");
    g_autofree char *place = json_is_true(json_object_get(model, "hub_cache"))
                                 ? dup_place_in_cache(emitter, path)
                                 : g_strdup(path);
    warn_of_small_gpus(emitter, model);
    json_t *mounts = json_object_get(emitter->values, "model_mounts"), *other;
    size_t i;
    json_array_foreach (mounts, i, other) {
        if (!g_str_equal(json_get_text(other, "mountPath"), place))
            continue;
        if (g_str_equal(json_get_text(other, "name"), volume))
            return true;
        error_set(error, ERROR_USAGE, "two images have a model in '%s'", place);
        return error_hint(error, "build one of them with another 'to'");
    }
    warn_of_hidden_files(emitter, place);
    json_array_append_new(mounts, json_pack("{s:s, s:o, s:o, s:b}", "name", volume, "mountPath",
                                            json_text(place), "subPath", json_text(path + 1),
                                            "readOnly", true));
    return true;
}

static bool mount_image(Emitter *emitter, const char *text, GError **error)
{
    g_autoptr(Address) address = address_parse(text, NULL, error);
    if (address && !address->reference) {
        error_set(error, ERROR_USAGE, "a cluster cannot pull '%s'", text);
        return error_hint(error, "name an image in a registry; 'cukiln push' puts one there");
    }
    const Platform *platform = target_get_platform(emitter->request->target);
    g_autoptr(Image) image = address ? locate_image(emitter->host, address, platform, error) : NULL;
    if (!image)
        return false;
    emitter->model_size += image_get_size(image);
    json_t *volumes = json_object_get(emitter->values, "model_volumes");
    g_autofree char *name = g_strdup_printf("model-%zu", json_array_size(volumes) + 1);
    g_autofree char *reference = emitter_pin_image(emitter, address->reference, image);
    json_array_append_new(volumes, json_pack("{s:s, s:{s:s, s:s}}", "name", name, "image",
                                             "reference", reference, "pullPolicy", "IfNotPresent"));

    json_auto_t *models = models_read_label(image->config);
    if (!json_array_size(models)) {
        emitter_warn(emitter, "%s lists no models, so its " MODELCAR_FOLDER " is mounted", text);
        json_array_append_new(models, json_pack("{s:s}", "path", MODELCAR_FOLDER));
    }
    for (size_t i = 0; i < json_array_size(models); i++) {
        if (!mount_model(emitter, json_array_get(models, i), name, error))
            return false;
    }
    return true;
}

bool emitter_mount_models(Emitter *emitter, GError **error)
{
    emitter_take(emitter, "model_volumes", json_array());
    emitter_take(emitter, "model_mounts", json_array());
    for (char **text = emitter->options->models; *text; text++) {
        if (!mount_image(emitter, *text, error))
            return error_wrap(error, "--model");
    }
    return true;
}
