/* Manifests and indexes, in OCI's form and in Docker's, which differ only in their media types. */
#pragma once

#include "image/descriptor.h"
#include "image/platform.h"

/* Refuses what is neither a manifest nor an index. The result always has a "mediaType". */
json_t *manifest_parse(GBytes *bytes, GError **error);
/* The same for the one that an entry of an index points to. */
json_t *manifest_read_entry(const json_t *entry, BlobSource *blobs, GError **error);
/* The config's descriptor. Refuses an artifact that is not an image. */
Descriptor *manifest_dup_config(const json_t *manifest, GError **error);

/* To choose with: the host's, or else the first. */
#define PLATFORM_ANY (&(const Platform){ 0 })

/*
 * The manifest that an index, or one nested in it, has for `platform` (NULL: the host's, or the
 * only one). Fails with ERROR_NOT_FOUND if there is none, and names the platforms on offer.
 */
Descriptor *index_choose(const json_t *index, BlobSource *blobs, const Platform *platform,
                         GError **error);
/* Attestations and other artifacts do not count. An index that cannot be read may have several. */
bool index_has_several_images(GBytes *index_bytes, BlobSource *blobs);
