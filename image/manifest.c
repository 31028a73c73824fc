#include "image/manifest.h"

#include "support/text.h"

/* Each nested index, and each entry that names no platform, costs a download. */
enum {
    MOST_LOOKUPS = 32
};

static bool check_manifest(json_t *manifest, GError **error)
{
    json_int_t version = json_get_integer(manifest, "schemaVersion");
    if (version == 1) {
        error_set(error, ERROR_FAILED, "the manifest has Docker's obsolete schema 1");
        return error_hint(error, "convert the image with 'skopeo copy --format oci'");
    }
    bool is_index = json_object_get(manifest, "manifests");
    if (version != 2 || is_index == (json_object_get(manifest, "config") != NULL))
        return error_set(error, ERROR_FAILED, "it is neither an image manifest nor an index");

    if (!json_get_text(manifest, "mediaType"))
        json_object_set_new(manifest, "mediaType",
                            json_string(is_index ? MEDIA_OCI_INDEX : MEDIA_OCI_MANIFEST));
    const char *type = json_get_text(manifest, "mediaType");
    if (!media_is_manifest_or_index(type) || media_is_index(type) != is_index)
        return error_set(error, ERROR_FAILED, "the manifest has the unexpected type '%.100s'",
                         type);
    return true;
}

json_t *manifest_parse(GBytes *bytes, GError **error)
{
    if (g_bytes_get_size(bytes) > LARGEST_DOCUMENT) {
        error_set(error, ERROR_FAILED, "the manifest is larger than the limit of %s",
                  size_format(LARGEST_DOCUMENT).text);
        return NULL;
    }
    json_auto_t *manifest = json_parse_bytes(bytes, error);
    if (!manifest) {
        error_wrap(error, "the manifest");
        return NULL;
    }
    return check_manifest(manifest, error) ? g_steal_pointer(&manifest) : NULL;
}

json_t *manifest_read_entry(const json_t *entry, BlobSource *blobs, GError **error)
{
    g_autoptr(Descriptor) blob = descriptor_from_json(entry, error);
    g_autoptr(GBytes) bytes = blob ? blob_source_read_document(blobs, blob, error) : NULL;
    return bytes ? manifest_parse(bytes, error) : NULL;
}

Descriptor *manifest_dup_config(const json_t *manifest, GError **error)
{
    g_autoptr(Descriptor) config = descriptor_from_json(json_object_get(manifest, "config"), error);
    if (!config) {
        error_wrap(error, "the manifest's config");
        return NULL;
    }
    if (!g_strv_contains(STRINGS(MEDIA_OCI_CONFIG, MEDIA_DOCKER_CONFIG), config->media_type)) {
        error_set(error, ERROR_FAILED, "it is not a container image, but a '%.100s'",
                  json_get_text(manifest, "artifactType") ?: config->media_type);
        return NULL;
    }
    return g_steal_pointer(&config);
}

typedef struct {
    BlobSource *blobs;
    unsigned lookups;
    GPtrArray *manifests; /* of Descriptor */
    GArray *platforms;    /* of Platform, one for each */
} Offer;

static bool collect_images(Offer *offer, const json_t *index, GError **error);

static void offer_image(Offer *offer, const Descriptor *manifest, const json_t *platform_fields)
{
    Platform platform = platform_from_json(platform_fields);
    /* This is how BuildKit marks its attestations. */
    if (g_str_equal(platform.os, "unknown"))
        return;
    g_ptr_array_add(offer->manifests, descriptor_dup(manifest));
    g_array_append_val(offer->platforms, platform);
}

static bool look_into_entry(Offer *offer, const Descriptor *entry, GError **error)
{
    if (++offer->lookups > MOST_LOOKUPS)
        return error_set(error, ERROR_FAILED,
                         "the index has more than %d nested indexes or entries without a platform",
                         MOST_LOOKUPS);
    g_autoptr(GBytes) bytes = blob_source_read_document(offer->blobs, entry, error);
    json_auto_t *inner = bytes ? manifest_parse(bytes, error) : NULL;
    if (!inner)
        return false;
    if (media_is_index(json_get_text(inner, "mediaType")))
        return collect_images(offer, inner, error);

    g_autoptr(Descriptor) config_blob = manifest_dup_config(inner, NULL);
    if (!config_blob)
        return true; /* a signature or the like, beside the images */
    g_autoptr(GBytes) config_bytes = blob_source_read_document(offer->blobs, config_blob, error);
    json_auto_t *config = config_bytes ? json_parse_bytes(config_bytes, error) : NULL;
    if (config)
        offer_image(offer, entry, config);
    return config != NULL;
}

static bool collect_images(Offer *offer, const json_t *index, GError **error)
{
    size_t i;
    json_t *item;
    json_array_foreach (json_object_get(index, "manifests"), i, item) {
        if (!media_is_manifest_or_index(json_get_text(item, "mediaType") ?: ""))
            continue;
        g_autoptr(Descriptor) entry = descriptor_from_json(item, error);
        if (!entry)
            return error_wrap(error, "entry %zu of the index", i + 1);
        const json_t *platform = json_object_get(item, "platform");
        if (json_get_text(platform, "architecture") && !media_is_index(entry->media_type))
            offer_image(offer, entry, platform);
        else if (!look_into_entry(offer, entry, error))
            return false;
    }
    return true;
}

Descriptor *index_choose(const json_t *index, BlobSource *blobs, const Platform *platform,
                         GError **error)
{
    g_autoptr(GPtrArray) manifests = descriptor_array_new();
    g_autoptr(GArray) platforms = g_array_new(FALSE, FALSE, sizeof(Platform));
    if (!collect_images(&(Offer){ blobs, 0, manifests, platforms }, index, error))
        return NULL;

    bool takes_any = platform && !*platform->os;
    Platform wanted = platform && !takes_any ? *platform : platform_of_host();
    g_autoptr(GPtrArray) others = text_array_new();
    for (guint i = 0; i < manifests->len; i++) {
        const Platform *offered = &g_array_index(platforms, Platform, i);
        if (platform_equal(offered, &wanted) || (!platform && manifests->len == 1))
            return descriptor_dup(manifests->pdata[i]);
        g_ptr_array_add(others, platform_to_text(offered));
    }
    if (takes_any && manifests->len)
        return descriptor_dup(manifests->pdata[0]);
    g_autofree char *wanted_text = platform_to_text(&wanted);
    g_autofree char *others_text = text_array_join(others, ", ");
    error_set(error, ERROR_NOT_FOUND, "there is no image for %s", wanted_text);
    if (others->len)
        error_hint(error, "choose one of %.300s with --platform", others_text);
    return NULL;
}

bool index_has_several_images(GBytes *index_bytes, BlobSource *blobs)
{
    g_autoptr(GPtrArray) manifests = descriptor_array_new();
    g_autoptr(GArray) platforms = g_array_new(FALSE, FALSE, sizeof(Platform));
    json_auto_t *index = manifest_parse(index_bytes, NULL);
    return !index || !collect_images(&(Offer){ blobs, 0, manifests, platforms }, index, NULL) ||
           manifests->len > 1;
}
