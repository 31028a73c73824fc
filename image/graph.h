/* A manifest or index with all that it points to: what a copy must hold to keep its digest. */
#pragma once

#include "image/descriptor.h"

typedef struct {
    Descriptor *descriptor;
    GBytes *bytes;
    Digest original; /* differs from the descriptor's if it was converted */
    bool is_image;   /* not an index, an attestation or another artifact */
} GraphManifest;

typedef struct {
    GPtrArray *manifests; /* of GraphManifest, each after those that it lists */
    GPtrArray *blobs;     /* of Descriptor, each once */
} Graph;

/* Reads the manifests below `root`, and no blob. With `as_oci`, Docker's are converted. */
Graph *graph_load(GBytes *root, BlobSource *source, bool as_oci, GError **error);
void graph_free(Graph *graph);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Graph, graph_free)

const GraphManifest *graph_get_root(const Graph *graph);
/* NULL if it has none of this digest. */
const GraphManifest *graph_find(const Graph *graph, const Digest *digest);
/* Reads the graph's manifests, and all else from `rest`. Borrows both. */
BlobSource *graph_blob_source_new(const Graph *graph, BlobSource *rest);
