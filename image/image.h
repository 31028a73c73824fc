/* An image for one platform: immutable, and the same whichever source it came from. */
#pragma once

#include "image/descriptor.h"
#include "image/platform.h"

typedef struct {
    Digest pin;          /* of the index that the image was chosen from, else of its manifest */
    GBytes *index_bytes; /* of that index, if it was read; else NULL */
    Descriptor *manifest;
    GBytes *manifest_bytes; /* exactly as received, since the digest depends on them */
    json_t *annotations;    /* of the manifest; may be NULL */
    Descriptor *config_blob;
    GBytes *config_bytes;
    json_t *config;
    GPtrArray *layers; /* of Descriptor, base first */
    GArray *diff_ids;  /* of Digest, one for each layer */
    BlobSource *blobs;
} Image;

/*
 * Reads an OCI or Docker manifest and its config. Given an index, takes the entry for `platform`
 * (NULL: the host's, or the only one). Consumes `blobs`, even on failure.
 */
Image *image_load(GBytes *manifest, BlobSource *blobs, const Platform *platform, GError **error);

/*
 * Makes an OCI image from copies of its parts. Docker's layer types are relabelled, because
 * Podman refuses a mixture. `annotations` may be NULL. Consumes `blobs`, even on failure.
 */
Image *image_assemble(const json_t *config, const GPtrArray *layers, const json_t *annotations,
                      BlobSource *blobs, GError **error);
/* The same around a config that must keep its bytes, because their digest is the image's ID. */
Image *image_from_config(GBytes *config, const GPtrArray *layers, BlobSource *blobs,
                         GError **error);

/* The same image under Docker's manifest, which has no annotations. Consumes `blobs`. */
Image *image_as_docker(const Image *original, BlobSource *blobs, GError **error);

/* Gives the image one more owner, who frees it too. */
Image *image_share(Image *image);
void image_free(Image *image);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Image, image_free)

/* As in linux/arm64. */
char *image_dup_platform(const Image *image);

/* The sum of the compressed layers. */
uint64_t image_get_size(const Image *image);

/* The ID of the tree for the last of an image's first `layer_count` layers. Empty for none. */
Digest image_chain_id(const Image *image, guint layer_count);
