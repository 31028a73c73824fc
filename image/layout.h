/* The OCI image layout, in a folder or in a tar. */
#pragma once

#include "image/image.h"

#define LAYOUT_INDEX "index.json"
#define LAYOUT_MARKER "oci-layout"
#define LAYOUT_MARKER_TEXT "{\"imageLayoutVersion\":\"1.0.0\"}"

/*
 * The image of this tag; for NULL, the only one, else "latest". `platform` is as in image_load().
 * Consumes `bundle`, even on failure.
 */
Image *layout_load(BlobSource *bundle, const char *tag, const Platform *platform, GError **error);

json_t *layout_index_new(void);
json_t *layout_index_read(BlobSource *bundle, GError **error);
/* Enters a manifest under `tag` (NULL: "latest"), in place of whatever had that tag. */
void layout_index_add(json_t *index, const Descriptor *manifest, const char *tag);
/* The first entry of `tag` (NULL: "latest"), or NULL. */
const json_t *layout_index_find(const json_t *index, const char *tag);

/* The index under the tag of an image's referrers, or a new one. */
json_t *layout_read_referrers(BlobSource *bundle, const Digest *subject, GError **error);
/* Its entries, after the layout's own, where other tools put referrers. */
json_t *layout_list_referrers(BlobSource *bundle, const Digest *subject, GError **error);
