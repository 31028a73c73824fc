/*
 * A referrer: a file that is attached to an image by a manifest of its own, which names the image
 * as its subject. The image's digest does not change.
 *
 * Where nothing keeps the list of an image's referrers, it is an index under the tag "sha256-HEX".
 */
#pragma once

#include "image/descriptor.h"

#define LARGEST_REFERRER (64 * MIB)

typedef struct {
    Digest subject;
    Descriptor *manifest;
    GBytes *manifest_bytes;
    Descriptor *config_blob;
    GBytes *config_bytes;
    Descriptor *content_blob; /* its media type is the artifact's type */
    GBytes *content_bytes;
} Referrer;

/* Equal arguments give an equal manifest. `annotations` may be NULL. */
Referrer *referrer_new(const Descriptor *subject, const char *type, GBytes *content,
                       json_t *annotations);
void referrer_free(Referrer *referrer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Referrer, referrer_free)

char *referrers_dup_tag(const Digest *subject);
bool referrers_is_tag(const char *tag);

/* Adds a valid manifest to an index of referrers, and says whether that lacked it. */
bool referrers_add(json_t *index, GBytes *manifest_bytes);
/*
 * The content of the last of `entries`, an index's "manifests", that has this type and subject.
 * ERROR_NOT_FOUND if there is none.
 */
GBytes *referrers_read_content(const json_t *entries, BlobSource *blobs, const Digest *subject,
                               const char *type, GError **error);
