#include "image/descriptor.h"

/* Far above any real blob, and low enough that no sum of sizes overflows. */
#define LARGEST_BLOB (16 * 1024 * GIB)

bool media_is_index(const char *media_type)
{
    return g_str_equal(media_type, MEDIA_OCI_INDEX) || g_str_equal(media_type, MEDIA_DOCKER_INDEX);
}

bool media_is_manifest_or_index(const char *media_type)
{
    return media_is_index(media_type) || g_str_equal(media_type, MEDIA_OCI_MANIFEST) ||
           g_str_equal(media_type, MEDIA_DOCKER_MANIFEST);
}

const char *media_as_oci(const char *media_type)
{
    static const char *const relabelled[][2] = {
        { MEDIA_DOCKER_INDEX, MEDIA_OCI_INDEX },
        { MEDIA_DOCKER_MANIFEST, MEDIA_OCI_MANIFEST },
        { MEDIA_DOCKER_CONFIG, MEDIA_OCI_CONFIG },
        { MEDIA_DOCKER_LAYER, MEDIA_OCI_LAYER },
        { MEDIA_DOCKER_LAYER ".gzip", MEDIA_OCI_LAYER_GZIP },
        { MEDIA_DOCKER_LAYER ".zstd", MEDIA_OCI_LAYER_ZSTD },
        { "application/vnd.docker.image.rootfs.foreign.diff.tar.gzip",
          "application/vnd.oci.image.layer.nondistributable.v1.tar+gzip" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(relabelled); i++) {
        if (g_str_equal(media_type, relabelled[i][0]))
            return relabelled[i][1];
    }
    return media_type;
}

Descriptor *descriptor_new(const char *media_type, const Digest *digest, uint64_t size)
{
    Descriptor *descriptor = g_new0(Descriptor, 1);
    *descriptor = (Descriptor){ g_strdup(media_type), *digest, size };
    return descriptor;
}

Descriptor *descriptor_of_bytes(const char *media_type, GBytes *bytes)
{
    Digest digest = digest_of_bytes(bytes);
    return descriptor_new(media_type, &digest, g_bytes_get_size(bytes));
}

Descriptor *descriptor_dup(const Descriptor *descriptor)
{
    Descriptor *copy =
        descriptor_new(descriptor->media_type, &descriptor->digest, descriptor->size);
    copy->annotations = json_deep_copy(descriptor->annotations);
    return copy;
}

Descriptor *descriptor_from_json(const json_t *object, GError **error)
{
    Digest digest;
    if (!digest_parse(json_get_text(object, "digest"), &digest, error))
        return NULL;
    const json_t *size = json_object_get(object, "size");
    if (!json_is_integer(size) || (uint64_t)json_integer_value(size) > LARGEST_BLOB) {
        error_set(error, ERROR_FAILED, "%s has no valid size", digest.text);
        return NULL;
    }
    Descriptor *descriptor = descriptor_new(json_get_text(object, "mediaType") ?: "", &digest,
                                            (uint64_t)json_integer_value(size));
    const json_t *annotations = json_object_get(object, "annotations");
    if (json_object_size(annotations))
        descriptor->annotations = json_deep_copy(annotations);
    return descriptor;
}

json_t *descriptor_to_json(const Descriptor *descriptor)
{
    json_t *object = json_pack("{s:s, s:s, s:I}", "mediaType", descriptor->media_type, "digest",
                               descriptor->digest.text, "size", (json_int_t)descriptor->size);
    if (json_object_size(descriptor->annotations))
        json_object_set_new(object, "annotations", json_deep_copy(descriptor->annotations));
    return object;
}

void descriptor_free(Descriptor *descriptor)
{
    if (!descriptor)
        return;
    g_free(descriptor->media_type);
    json_decref(descriptor->annotations);
    g_free(descriptor);
}

GPtrArray *descriptor_array_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)descriptor_free);
}

bool blob_source_read(BlobSource *source, const Descriptor *blob, Sink *sink, GError **error)
{
    g_autoptr(Sink) verified = sink_verify_new(sink, &blob->digest, blob->size);
    return source->read(source, blob, verified, error) && sink_finish(verified, error);
}

bool blob_source_recover(BlobSource *source, const Descriptor *blob, const GError *failure)
{
    return error_is(failure, ERROR_DAMAGED) && source && source->drop_server &&
           source->drop_server(source, blob, failure);
}

GBytes *blob_source_read_bytes(BlobSource *source, const Descriptor *blob, GError **error)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_autoptr(Sink) sink = sink_bytes_new(bytes, blob->size);
    g_autoptr(GError) failure = NULL;
    if (blob_source_read(source, blob, sink, &failure))
        return g_byte_array_free_to_bytes(g_steal_pointer(&bytes));
    if (blob_source_recover(source, blob, failure))
        return blob_source_read_bytes(source, blob, error);
    error_take(error, &failure);
    return NULL;
}

GBytes *blob_source_read_document(BlobSource *source, const Descriptor *blob, GError **error)
{
    if (blob->size > LARGEST_DOCUMENT) {
        error_set(error, ERROR_FAILED, "%s is %s, over the limit of %s for a manifest or config",
                  blob->digest.text, size_format(blob->size).text,
                  size_format(LARGEST_DOCUMENT).text);
        return NULL;
    }
    return blob_source_read_bytes(source, blob, error);
}

void blob_source_free(BlobSource *source)
{
    if (!source)
        return;
    if (source->clear)
        source->clear(source);
    g_free(source->repository);
    g_free(source);
}
