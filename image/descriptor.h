/* Pointers to blobs, and the places that blobs are read from. */
#pragma once

#include "support/sink.h"
#include "support/size.h"

#define MEDIA_OCI_INDEX "application/vnd.oci.image.index.v1+json"
#define MEDIA_OCI_MANIFEST "application/vnd.oci.image.manifest.v1+json"
#define MEDIA_OCI_CONFIG "application/vnd.oci.image.config.v1+json"
#define MEDIA_OCI_LAYER "application/vnd.oci.image.layer.v1.tar"
#define MEDIA_OCI_LAYER_GZIP MEDIA_OCI_LAYER "+gzip"
#define MEDIA_OCI_LAYER_ZSTD MEDIA_OCI_LAYER "+zstd"
#define MEDIA_DOCKER_INDEX "application/vnd.docker.distribution.manifest.list.v2+json"
#define MEDIA_DOCKER_MANIFEST "application/vnd.docker.distribution.manifest.v2+json"
#define MEDIA_DOCKER_CONFIG "application/vnd.docker.container.image.v1+json"
#define MEDIA_DOCKER_LAYER "application/vnd.docker.image.rootfs.diff.tar"

/* The limit on an index, manifest or config, which are read into memory. */
#define LARGEST_DOCUMENT (4 * MIB)

bool media_is_index(const char *media_type);
bool media_is_manifest_or_index(const char *media_type);
/* OCI's name for one of Docker's types. Any other stays as it is. */
const char *media_as_oci(const char *media_type);

typedef struct {
    char *media_type;
    Digest digest;
    uint64_t size;
    json_t *annotations; /* an object, or NULL */
} Descriptor;

Descriptor *descriptor_new(const char *media_type, const Digest *digest, uint64_t size);
Descriptor *descriptor_of_bytes(const char *media_type, GBytes *bytes);
Descriptor *descriptor_dup(const Descriptor *descriptor);
Descriptor *descriptor_from_json(const json_t *object, GError **error);
json_t *descriptor_to_json(const Descriptor *descriptor);
void descriptor_free(Descriptor *descriptor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Descriptor, descriptor_free)

/* An empty array of owned descriptors. */
GPtrArray *descriptor_array_new(void);

/* A repository, layout, archive or store. Each embeds this first and is allocated by g_new0(). */
typedef struct BlobSource BlobSource;
struct BlobSource {
    /* Writes the blob to `sink`, without finishing it. Must be thread-safe. */
    bool (*read)(BlobSource *source, const Descriptor *blob, Sink *sink, GError **error);
    void (*clear)(BlobSource *source); /* optional */
    /* Optional. Drops the server that sent a damaged `blob`, and says whether another remains. */
    bool (*drop_server)(BlobSource *source, const Descriptor *blob, const GError *damage);
    char *repository; /* "host/path" if this is one, for mounting its blobs elsewhere; owned */
};

/* Writes the blob to `sink` and finishes it, unless its size or digest is wrong. */
bool blob_source_read(BlobSource *source, const Descriptor *blob, Sink *sink, GError **error);
/* After a read has failed: true if the blob came damaged, and reading again asks another server. */
bool blob_source_recover(BlobSource *source, const Descriptor *blob, const GError *failure);
/* A blob that fits in memory, verified. */
GBytes *blob_source_read_bytes(BlobSource *source, const Descriptor *blob, GError **error);
/* An index, manifest or config, verified. */
GBytes *blob_source_read_document(BlobSource *source, const Descriptor *blob, GError **error);
void blob_source_free(BlobSource *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BlobSource, blob_source_free)
