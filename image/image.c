#include "image/image.h"

#include <string.h>

#include "image/manifest.h"

/* Docker runs no more than 125. */
enum {
    MOST_LAYERS = 1000
};

static Image *image_new(BlobSource *blobs)
{
    Image *image = g_atomic_rc_box_new0(Image);
    image->layers = descriptor_array_new();
    image->diff_ids = g_array_new(FALSE, FALSE, sizeof(Digest));
    image->blobs = blobs;
    return image;
}

static bool read_layers(Image *image, const json_t *manifest, GError **error)
{
    const json_t *layers = json_object_get(manifest, "layers");
    const json_t *diff_ids = json_object_get(json_object_get(image->config, "rootfs"), "diff_ids");
    if (json_array_size(layers) > MOST_LAYERS)
        return error_set(error, ERROR_FAILED, "the manifest has %zu layers, over the limit of %d",
                         json_array_size(layers), MOST_LAYERS);
    if (json_array_size(layers) != json_array_size(diff_ids))
        return error_set(error, ERROR_FAILED, "the manifest has %zu layers, but the config %zu",
                         json_array_size(layers), json_array_size(diff_ids));

    for (size_t i = 0; i < json_array_size(layers); i++) {
        Digest diff_id;
        if (!digest_parse(json_string_value(json_array_get(diff_ids, i)), &diff_id, error))
            return error_wrap(error, "layer %zu in the config", i + 1);
        Descriptor *layer = descriptor_from_json(json_array_get(layers, i), error);
        if (!layer)
            return error_wrap(error, "layer %zu in the manifest", i + 1);
        g_ptr_array_add(image->layers, layer);
        g_array_append_val(image->diff_ids, diff_id);
    }
    return true;
}

static bool read_config(Image *image, const json_t *manifest, GError **error)
{
    image->config_blob = manifest_dup_config(manifest, error);
    if (!image->config_blob)
        return false;
    if (!image->config_bytes)
        image->config_bytes = blob_source_read_document(image->blobs, image->config_blob, error);
    image->config = image->config_bytes ? json_parse_bytes(image->config_bytes, error) : NULL;
    if (!image->config)
        return error_wrap(error, "the config");
    if (!json_is_object(image->config))
        return error_set(error, ERROR_FAILED, "the config is not a JSON object");
    return true;
}

/* Leaves `image->manifest_bytes` at the manifest that they lead to, and gives that parsed. */
static json_t *follow_index(Image *image, const Platform *platform, GError **error)
{
    json_auto_t *document = manifest_parse(image->manifest_bytes, error);
    if (!document || !media_is_index(json_get_text(document, "mediaType")))
        return g_steal_pointer(&document);

    g_autoptr(Descriptor) chosen = index_choose(document, image->blobs, platform, error);
    if (!chosen)
        return NULL;
    image->index_bytes = image->manifest_bytes;
    image->manifest_bytes = blob_source_read_document(image->blobs, chosen, error);
    return image->manifest_bytes ? manifest_parse(image->manifest_bytes, error) : NULL;
}

/* Derives every other field from the manifest's bytes. */
static bool read_image(Image *image, const Platform *platform, GError **error)
{
    image->pin = digest_of_bytes(image->manifest_bytes);
    json_auto_t *manifest = follow_index(image, platform, error);
    if (!manifest)
        return false;
    image->manifest =
        descriptor_of_bytes(json_get_text(manifest, "mediaType"), image->manifest_bytes);
    if (json_is_object(json_object_get(manifest, "annotations")))
        image->annotations = json_incref(json_object_get(manifest, "annotations"));
    return read_config(image, manifest, error) && read_layers(image, manifest, error);
}

Image *image_load(GBytes *manifest, BlobSource *blobs, const Platform *platform, GError **error)
{
    g_autoptr(Image) image = image_new(blobs);
    image->manifest_bytes = g_bytes_ref(manifest);
    return read_image(image, platform, error) ? g_steal_pointer(&image) : NULL;
}

static json_t *oci_layers_to_json(const GPtrArray *layers)
{
    json_t *list = json_array();
    for (guint i = 0; i < layers->len; i++) {
        const Descriptor *layer = layers->pdata[i];
        json_t *object = descriptor_to_json(layer);
        json_object_set_new(object, "mediaType", json_string(media_as_oci(layer->media_type)));
        json_array_append_new(list, object);
    }
    return list;
}

static Image *assemble(GBytes *config, const GPtrArray *layers, const json_t *annotations,
                       BlobSource *blobs, GError **error)
{
    g_autoptr(Descriptor) config_blob = descriptor_of_bytes(MEDIA_OCI_CONFIG, config);
    json_auto_t *manifest =
        json_pack("{s:i, s:s, s:o, s:o}", "schemaVersion", 2, "mediaType", MEDIA_OCI_MANIFEST,
                  "config", descriptor_to_json(config_blob), "layers", oci_layers_to_json(layers));
    if (json_object_size(annotations))
        json_object_set_new(manifest, "annotations", json_deep_copy(annotations));

    g_autoptr(Image) image = image_new(blobs);
    image->config_bytes = g_bytes_ref(config);
    image->manifest_bytes = json_to_bytes(manifest);
    return read_image(image, NULL, error) ? g_steal_pointer(&image) : NULL;
}

Image *image_assemble(const json_t *config, const GPtrArray *layers, const json_t *annotations,
                      BlobSource *blobs, GError **error)
{
    g_autoptr(GBytes) config_bytes = json_to_bytes(config);
    return assemble(config_bytes, layers, annotations, blobs, error);
}

Image *image_from_config(GBytes *config, const GPtrArray *layers, BlobSource *blobs, GError **error)
{
    return assemble(config, layers, NULL, blobs, error);
}

Image *image_as_docker(const Image *original, BlobSource *blobs, GError **error)
{
    g_autoptr(Image) image = image_new(blobs);
    json_auto_t *manifest = json_parse_bytes(original->manifest_bytes, NULL);
    json_object_del(manifest, "annotations");
    json_object_set_new(manifest, "mediaType", json_string(MEDIA_DOCKER_MANIFEST));
    json_object_set_new(json_object_get(manifest, "config"), "mediaType",
                        json_string(MEDIA_DOCKER_CONFIG));
    size_t i;
    json_t *layer;
    json_array_foreach (json_object_get(manifest, "layers"), i, layer) {
        const char *type = json_get_text(layer, "mediaType");
        bool is_plain = g_str_equal(type, MEDIA_OCI_LAYER);
        if (!is_plain && !g_str_equal(type, MEDIA_OCI_LAYER_GZIP)) {
            error_set(error, ERROR_USAGE, "layer %zu is %s, which Docker's manifest cannot hold",
                      i + 1, type);
            error_hint(error,
                       "start from a base whose layers are gzip, or leave out --format docker");
            return NULL;
        }
        json_object_set_new(
            layer, "mediaType",
            json_string(is_plain ? MEDIA_DOCKER_LAYER : MEDIA_DOCKER_LAYER ".gzip"));
    }
    image->config_bytes = g_bytes_ref(original->config_bytes);
    image->manifest_bytes = json_to_bytes(manifest);
    return read_image(image, NULL, error) ? g_steal_pointer(&image) : NULL;
}

static void image_clear(void *item)
{
    Image *image = item;
    descriptor_free(image->manifest);
    g_bytes_unref(image->manifest_bytes);
    g_bytes_unref(image->index_bytes);
    json_decref(image->annotations);
    descriptor_free(image->config_blob);
    g_bytes_unref(image->config_bytes);
    json_decref(image->config);
    g_ptr_array_unref(image->layers);
    g_array_unref(image->diff_ids);
    blob_source_free(image->blobs);
}

Image *image_share(Image *image)
{
    return g_atomic_rc_box_acquire(image);
}

void image_free(Image *image)
{
    if (image)
        g_atomic_rc_box_release_full(image, image_clear);
}

char *image_dup_platform(const Image *image)
{
    Platform platform = platform_from_json(image->config);
    return platform_to_text(&platform);
}

uint64_t image_get_size(const Image *image)
{
    uint64_t size = 0;
    for (guint i = 0; i < image->layers->len; i++)
        size += ((const Descriptor *)image->layers->pdata[i])->size;
    return size;
}

Digest image_chain_id(const Image *image, guint layer_count)
{
    Digest id = { "" };
    for (guint i = 0; i < layer_count; i++) {
        const Digest *diff_id = &g_array_index(image->diff_ids, Digest, i);
        g_autofree char *pair = g_strconcat(id.text, " ", diff_id->text, NULL);
        id = i ? digest_of_data(pair, strlen(pair)) : *diff_id;
    }
    return id;
}
