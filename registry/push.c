#include "registry/push.h"

#include <string.h>

#include "image/manifest.h"
#include "registry/referrers.h"
#include "registry/upload.h"
#include "support/size.h"

static const struct {
    const char *hosts;
    uint64_t largest_layer;
} hosted[] = {
    { "ghcr.io", UINT64_C(10000000000) },
    { "*.dkr.ecr.*.amazonaws.com", 52000 * MIB },
    { "public.ecr.aws", 10000 * MIB },
    { "*.azurecr.io", 200 * GIB },
};

UploadLimits upload_limits_find(const Network *network, const char *host)
{
    const UploadLimits *given = g_hash_table_lookup(network->upload_limits, host);
    UploadLimits limits = given ? *given : (UploadLimits){ 0 };
    if (network->chunk_size)
        limits.chunk_size = network->chunk_size;
    for (size_t i = 0; !limits.largest_layer && i < G_N_ELEMENTS(hosted); i++) {
        if (g_pattern_match_simple(hosted[i].hosts, host))
            limits.largest_layer = hosted[i].largest_layer;
    }
    return limits;
}

typedef struct {
    Destination destination;
    Endpoint *endpoint;
    Uploader *uploader;
    UploadLimits limits;
} RegistryDestination;

static Endpoint *endpoint_of(Destination *destination)
{
    return ((RegistryDestination *)destination)->endpoint;
}

static Uploader *uploader_of(Destination *destination)
{
    return ((RegistryDestination *)destination)->uploader;
}

static bool check_blob_size(Destination *destination, const Descriptor *blob, GError **error)
{
    uint64_t limit = ((RegistryDestination *)destination)->limits.largest_layer;
    const char *host = endpoint_of(destination)->host;
    if (!limit || blob->size <= limit)
        return true;
    error_set(error, ERROR_FAILED, "%s is %s, and %s takes no layer over %s", blob->digest.text,
              size_format(blob->size).text, host, size_format(limit).text);
    return error_hint(error,
                      "make that layer smaller; if the limit has risen, put 'registries: {\"%s\": "
                      "{max-layer-size: SIZE}}' in the site's settings",
                      host);
}

static bool mount_blob(Destination *destination, const Descriptor *blob, const char *repository)
{
    const Endpoint *endpoint = endpoint_of(destination);
    g_autofree char *same_host = g_strconcat(endpoint->host, "/", NULL);
    if (!g_str_has_prefix(repository, same_host))
        return false;
    const char *from = repository + strlen(same_host);
    return !g_str_equal(from, endpoint->path) &&
           uploader_mount(uploader_of(destination), blob, from);
}

static bool find_remote_blob(Destination *destination, const Descriptor *blob,
                             const char *const *repositories, bool *found, GError **error)
{
    Endpoint *endpoint = endpoint_of(destination);
    g_autofree char *url = g_strconcat("blobs/", blob->digest.text, NULL);
    g_auto(HttpResponse) response = { 0 };
    *found = endpoint_send(endpoint, &(HttpRequest){ "HEAD", url }, &response, error);
    /* Besides 404, a repository that does not exist yet may answer 401 or 403. */
    if (!*found && (response.status / 100 != 4 || response.is_transient))
        return false;
    g_clear_error(error);
    for (; !*found && *repositories; repositories++)
        *found = mount_blob(destination, blob, *repositories);
    return true;
}

static bool upload_blob(Destination *destination, const Descriptor *blob, int fd, Meter *meter,
                        GError **error)
{
    return uploader_send(uploader_of(destination), blob, fd, meter, error);
}

static bool put_manifest(Endpoint *endpoint, const char *version, const Descriptor *manifest,
                         GBytes *bytes, GError **error)
{
    g_autofree char *url = g_strconcat("manifests/", version, NULL);
    HttpRequest put = { "PUT", url, .content_type = manifest->media_type, .body = bytes };
    g_auto(HttpResponse) response = { 0 };
    if (!endpoint_send(endpoint, &put, &response, error))
        return error_wrap(error, "the manifest");

    Digest stored;
    if (digest_parse(http_response_get_header(&response, "docker-content-digest"), &stored, NULL) &&
        !digest_equal(&stored, &manifest->digest))
        return error_set(error, ERROR_FAILED, "the registry stored the manifest as %s, not as %s",
                         stored.text, manifest->digest.text);
    return referrers_record(endpoint, bytes, &response, error);
}

/* The root goes last, as `version`. */
static bool put_graph(Destination *destination, const Graph *graph, const char *version,
                      GError **error)
{
    for (guint i = 0; i < graph->manifests->len; i++) {
        const GraphManifest *manifest = graph->manifests->pdata[i];
        bool is_root = manifest == graph_get_root(graph);
        if (!put_manifest(endpoint_of(destination),
                          is_root ? version : manifest->descriptor->digest.text,
                          manifest->descriptor, manifest->bytes, error))
            return false;
    }
    return true;
}

static bool put_by_digest(Destination *destination, const Graph *graph, GError **error)
{
    return put_graph(destination, graph, graph_get_root(graph)->descriptor->digest.text, error);
}

static bool put_image(Destination *destination, const Graph *graph,
                      G_GNUC_UNUSED const Image *image, G_GNUC_UNUSED BlobSource *blobs,
                      G_GNUC_UNUSED const Reference *name, GError **error)
{
    const Reference *reference = destination->address->reference;
    const Digest *digest = &graph_get_root(graph)->descriptor->digest;
    if (destination->address->is_untagged)
        return put_by_digest(destination, graph, error);
    if (*reference->digest.text && !digest_equal(&reference->digest, digest)) {
        error_set(error, ERROR_USAGE, "the image's digest is %s", digest->text);
        return error_hint(error, "name the destination by a tag");
    }
    return put_graph(destination, graph, reference_get_version(reference), error);
}

static bool put_referrer(Destination *destination, G_GNUC_UNUSED const Digest *subject,
                         const Graph *graph, GError **error)
{
    return put_by_digest(destination, graph, error);
}

static json_t *read_remote_tag(Destination *destination, GError **error)
{
    g_autofree char *url =
        g_strconcat("manifests/", reference_get_version(destination->address->reference), NULL);
    HttpRequest get = { "GET", url, MANIFEST_TYPES, .largest_answer = LARGEST_DOCUMENT };
    g_auto(HttpResponse) response = { 0 };
    if (!endpoint_send(endpoint_of(destination), &get, &response, error)) {
        /* Besides 404, a repository that does not exist yet may answer 401 or 403. */
        if (response.status == 401 || response.status == 403)
            error_recode(error, ERROR_NOT_FOUND);
        return NULL;
    }
    g_autoptr(GBytes) bytes = g_bytes_new_static(response.body->data, response.body->len);
    return manifest_parse(bytes, error);
}

static void cancel_uploads(Destination *destination)
{
    http_client_cancel(endpoint_of(destination)->http);
}

static void close_registry(Destination *destination)
{
    uploader_free(uploader_of(destination));
    endpoint_free(endpoint_of(destination));
}

Destination *registry_destination_new(const Address *address, const Network *network,
                                      GError **error)
{
    const Reference *reference = address->reference;
    Endpoint *endpoint =
        endpoint_new(NULL, reference->host, reference->path, "pull,push", network, error);
    if (!endpoint)
        return NULL;
    g_autofree RegistryDestination *self = g_new0(RegistryDestination, 1);
    self->destination = (Destination){ .find_blob = find_remote_blob,
                                       .put_blob = upload_blob,
                                       .commit = put_image,
                                       .cancel = cancel_uploads,
                                       .clear = close_registry,
                                       .address = address,
                                       .check_blob = check_blob_size,
                                       .stage = put_by_digest,
                                       .attach = put_referrer,
                                       .read_tag = address->is_untagged ? NULL : read_remote_tag };
    self->endpoint = endpoint;
    self->limits = upload_limits_find(network, reference->host);
    self->uploader = uploader_new(endpoint, self->limits.chunk_size);
    if (uploader_check_access(self->uploader, error))
        return &g_steal_pointer(&self)->destination;
    close_registry(&self->destination);
    return NULL;
}
