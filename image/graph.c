#include "image/graph.h"

#include "image/manifest.h"

enum {
    DEEPEST_INDEX = 8,
    MOST_MANIFESTS = 1000,
};

typedef struct {
    Graph *graph;
    BlobSource *source;
    bool as_oci;
    unsigned count;   /* of the manifests read */
    GHashTable *seen; /* the blobs' digests, borrowed */
} Walk;

static void graph_manifest_free(void *item)
{
    GraphManifest *manifest = item;
    descriptor_free(manifest->descriptor);
    g_bytes_unref(manifest->bytes);
    g_free(manifest);
}

static void relabel(const Walk *walk, json_t *object)
{
    const char *type = json_get_text(object, "mediaType");
    if (walk->as_oci && type)
        json_object_set_new(object, "mediaType", json_string(media_as_oci(type)));
}

static bool add_blob(Walk *walk, json_t *entry, GError **error)
{
    relabel(walk, entry);
    g_autoptr(Descriptor) blob = descriptor_from_json(entry, error);
    if (!blob)
        return false;
    /* No registry holds a foreign layer, such as Windows's. */
    bool is_foreign = json_array_size(json_object_get(entry, "urls")) &&
                      strstr(media_as_oci(blob->media_type), ".nondistributable.");
    if (is_foreign || g_hash_table_contains(walk->seen, blob->digest.text))
        return true;
    g_hash_table_add(walk->seen, blob->digest.text);
    g_ptr_array_add(walk->graph->blobs, g_steal_pointer(&blob));
    return true;
}

static GraphManifest *add_manifest(Walk *walk, GBytes *bytes, unsigned depth, GError **error);

static bool add_entry(Walk *walk, json_t *entry, unsigned depth, GError **error)
{
    if (!media_is_manifest_or_index(json_get_text(entry, "mediaType") ?: ""))
        return add_blob(walk, entry, error);
    if (depth == DEEPEST_INDEX || ++walk->count > MOST_MANIFESTS)
        return error_set(error, ERROR_FAILED, "it is over the limit of %d manifests and %d levels",
                         MOST_MANIFESTS, DEEPEST_INDEX);
    g_autoptr(Descriptor) named = descriptor_from_json(entry, error);
    g_autoptr(GBytes) bytes = named ? blob_source_read_document(walk->source, named, error) : NULL;
    GraphManifest *child = bytes ? add_manifest(walk, bytes, depth + 1, error) : NULL;
    if (!child)
        return false;
    /* This is how BuildKit marks its attestations. */
    if (g_strcmp0(json_get_text(json_object_get(entry, "platform"), "os"), "unknown") == 0)
        child->is_image = false;
    if (!digest_equal(&child->original, &child->descriptor->digest)) {
        json_object_del(entry, "data");
        json_object_update_new(entry, descriptor_to_json(child->descriptor));
    }
    return true;
}

static bool add_parts(Walk *walk, json_t *document, unsigned depth, GError **error)
{
    size_t i;
    json_t *entry, *config = json_object_get(document, "config");
    json_array_foreach (json_object_get(document, "manifests"), i, entry) {
        if (!add_entry(walk, entry, depth, error))
            return error_wrap(error, "entry %zu of the index", i + 1);
    }
    if (config && !add_blob(walk, config, error))
        return error_wrap(error, "the manifest's config");
    json_array_foreach (json_object_get(document, "layers"), i, entry) {
        if (!add_blob(walk, entry, error))
            return error_wrap(error, "layer %zu in the manifest", i + 1);
    }
    return true;
}

static GraphManifest *add_manifest(Walk *walk, GBytes *bytes, unsigned depth, GError **error)
{
    json_auto_t *received = manifest_parse(bytes, error);
    json_auto_t *document = json_deep_copy(received);
    if (!received || !add_parts(walk, document, depth, error))
        return NULL;
    relabel(walk, document);
    g_autoptr(Descriptor) config = manifest_dup_config(document, NULL);

    GraphManifest *manifest = g_new0(GraphManifest, 1);
    manifest->bytes = json_equal(document, received) ? g_bytes_ref(bytes) : json_to_bytes(document);
    manifest->descriptor =
        descriptor_of_bytes(json_get_text(document, "mediaType"), manifest->bytes);
    manifest->original = digest_of_bytes(bytes);
    manifest->is_image = config != NULL;
    GraphManifest *earlier =
        (GraphManifest *)graph_find(walk->graph, &manifest->descriptor->digest);
    if (earlier)
        graph_manifest_free(manifest);
    else
        g_ptr_array_add(walk->graph->manifests, manifest);
    return earlier ?: manifest;
}

Graph *graph_load(GBytes *root, BlobSource *source, bool as_oci, GError **error)
{
    g_autoptr(Graph) graph = g_new0(Graph, 1);
    graph->manifests = g_ptr_array_new_with_free_func(graph_manifest_free);
    graph->blobs = descriptor_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    Walk walk = { graph, source, as_oci, .seen = seen };
    return add_manifest(&walk, root, 0, error) ? g_steal_pointer(&graph) : NULL;
}

void graph_free(Graph *graph)
{
    if (!graph)
        return;
    g_ptr_array_unref(graph->manifests);
    g_ptr_array_unref(graph->blobs);
    g_free(graph);
}

const GraphManifest *graph_get_root(const Graph *graph)
{
    return graph->manifests->pdata[graph->manifests->len - 1];
}

const GraphManifest *graph_find(const Graph *graph, const Digest *digest)
{
    for (guint i = 0; i < graph->manifests->len; i++) {
        const GraphManifest *manifest = graph->manifests->pdata[i];
        if (digest_equal(&manifest->descriptor->digest, digest))
            return manifest;
    }
    return NULL;
}

typedef struct {
    BlobSource source;
    const Graph *graph;
    BlobSource *rest;
} GraphBlobs;

static bool read_graph_blob(BlobSource *source, const Descriptor *blob, Sink *sink, GError **error)
{
    const GraphBlobs *self = (GraphBlobs *)source;
    const GraphManifest *manifest = graph_find(self->graph, &blob->digest);
    if (!manifest)
        return self->rest->read(self->rest, blob, sink, error);
    return sink_write(sink, g_bytes_get_data(manifest->bytes, NULL),
                      g_bytes_get_size(manifest->bytes), error);
}

static bool drop_server_of_rest(BlobSource *source, const Descriptor *blob, const GError *damage)
{
    return blob_source_recover(((GraphBlobs *)source)->rest, blob, damage);
}

BlobSource *graph_blob_source_new(const Graph *graph, BlobSource *rest)
{
    GraphBlobs *self = g_new0(GraphBlobs, 1);
    *self = (GraphBlobs){
        { read_graph_blob, NULL, drop_server_of_rest, g_strdup(rest->repository) }, graph, rest
    };
    return &self->source;
}
