/* Takes along what is attached to an image that is copied: SBOMs, signatures and other referrers.
 */
#pragma once

#include "builder/publish/publish.h"

typedef struct Attachments Attachments;

/*
 * Reads the manifests of the referrers of everything in `graph`, and of theirs, where `image` was
 * read from. Borrows the image.
 */
Attachments *attachments_find(const Address *source, const Image *image, const Graph *graph,
                              GError **error);
void attachments_free(Attachments *attachments);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Attachments, attachments_free)

/* The digest of the file of this type that was last attached to `subject`, or NULL. */
const Digest *attachments_get_file(const Attachments *attachments, const Digest *subject,
                                   const char *type);
/* Comes after the image. */
bool attachments_publish(const Attachments *attachments, Publisher *publisher, GError **error);
