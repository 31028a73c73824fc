#include "image/index.h"

#include "image/manifest.h"

static int compare_images(const void *left, const void *right)
{
    g_autofree char *a = image_dup_platform(*(Image *const *)left),
                    *b = image_dup_platform(*(Image *const *)right);
    return strcmp(a, b);
}

static json_t *describe_entry(const Image *image)
{
    Platform platform = platform_from_json(image->config);
    json_t *entry = descriptor_to_json(image->manifest);
    json_object_set_new(entry, "platform",
                        json_pack("{s:o, s:o, s:o*}", "os", json_text(platform.os), "architecture",
                                  json_text(platform.architecture), "variant",
                                  *platform.variant ? json_text(platform.variant) : NULL));
    return entry;
}

GBytes *index_assemble(const GPtrArray *images, const json_t *annotations, GError **error)
{
    g_autoptr(GPtrArray) sorted = g_ptr_array_new();
    g_ptr_array_extend(sorted, (GPtrArray *)images, NULL, NULL);
    g_ptr_array_sort(sorted, compare_images);
    json_auto_t *entries = json_array();
    bool is_dockers = true;
    for (guint i = 0; i < sorted->len; i++) {
        const Image *image = sorted->pdata[i];
        if (i && compare_images(&sorted->pdata[i - 1], &image) == 0) {
            g_autofree char *platform = image_dup_platform(image);
            error_set(error, ERROR_USAGE, "two of the images are for %s", platform);
            error_hint(error, "an index holds one image for each platform; see that each base has "
                              "the one wanted");
            return NULL;
        }
        is_dockers &= g_str_equal(image->manifest->media_type, MEDIA_DOCKER_MANIFEST);
        json_array_append_new(entries, describe_entry(image));
    }
    json_auto_t *index =
        json_pack("{s:i, s:s, s:O, s:O*}", "schemaVersion", 2, "mediaType",
                  is_dockers ? MEDIA_DOCKER_INDEX : MEDIA_OCI_INDEX, "manifests", entries,
                  "annotations", !is_dockers && json_object_size(annotations) ? annotations : NULL);
    return json_to_bytes(index);
}

typedef struct {
    BlobSource source;
    Image *owner;
} SharedBlobs;

static bool read_shared(BlobSource *source, const Descriptor *blob, Sink *sink, GError **error)
{
    BlobSource *blobs = ((SharedBlobs *)source)->owner->blobs;
    return blobs->read(blobs, blob, sink, error);
}

static void release_owner(BlobSource *source)
{
    image_free(((SharedBlobs *)source)->owner);
}

static bool drop_shared_server(BlobSource *source, const Descriptor *blob, const GError *damage)
{
    return blob_source_recover(((SharedBlobs *)source)->owner->blobs, blob, damage);
}

static Image *load_sibling(Image *image, GBytes *manifest, GError **error)
{
    SharedBlobs blobs = { { read_shared, release_owner, drop_shared_server,
                            g_strdup(image->blobs->repository) },
                          image_share(image) };
    return image_load(manifest, g_memdup2(&blobs, sizeof blobs), NULL, error);
}

GPtrArray *index_list_images(Image *image, GError **error)
{
    g_autoptr(GPtrArray) images = g_ptr_array_new_with_free_func((GDestroyNotify)image_free);
    if (!image->index_bytes) {
        g_ptr_array_add(images, image_share(image));
        return g_steal_pointer(&images);
    }
    g_autoptr(Graph) graph = graph_load(image->index_bytes, image->blobs, false, error);
    for (guint i = 0; graph && i < graph->manifests->len; i++) {
        const GraphManifest *manifest = graph->manifests->pdata[i];
        if (!manifest->is_image)
            continue;
        Image *sibling = load_sibling(image, manifest->bytes, error);
        if (!sibling)
            return NULL;
        g_ptr_array_add(images, sibling);
    }
    return graph ? g_steal_pointer(&images) : NULL;
}
