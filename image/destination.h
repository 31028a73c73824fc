/*
 * A place that an image is written to: blobs first, from several threads, and its name last.
 *
 * The constructors fail if the place cannot be written to, and change nothing in it. They borrow
 * the address. registry/push.h has the one for registries.
 */
#pragma once

#include "image/graph.h"
#include "image/image.h"
#include "image/reference.h"
#include "image/referrer.h"

/* Each kind embeds this first and is allocated by g_new0(). */
typedef struct Destination Destination;
struct Destination {
    /*
     * Optional. Sets `*found` if the blob is there, or could be linked from one of `repositories`,
     * which are "host/path" and may hold it.
     */
    bool (*find_blob)(Destination *self, const Descriptor *blob, const char *const *repositories,
                      bool *found, GError **error);
    /* Optional. The file holds exactly the blob. */
    bool (*put_blob)(Destination *self, const Descriptor *blob, int fd, Meter *meter,
                     GError **error);
    /*
     * Names the graph's root, which is `image` or an index that has it. `blobs` has every blob that
     * was not found. `name` serves formats that need one, or is NULL.
     */
    bool (*commit)(Destination *self, const Graph *graph, const Image *image, BlobSource *blobs,
                   const Reference *name, GError **error);
    void (*cancel)(Destination *self); /* optional: makes calls under way fail soon */
    void (*clear)(Destination *self);  /* optional */
    const Address *address;
    /* Optional. Fails, without asking, for a blob that the place is known to refuse. */
    bool (*check_blob)(Destination *self, const Descriptor *blob, GError **error);
    /* Set if `attach` is. Stores the graph's manifests, and names none. */
    bool (*stage)(Destination *self, const Graph *graph, GError **error);
    /* Optional. Comes after that or `commit`, and after the blobs of the referrer, the graph's
     * root. */
    bool (*attach)(Destination *self, const Digest *subject, const Graph *graph, GError **error);
    /* Optional. The manifest or index that `commit` would replace, parsed; or ERROR_NOT_FOUND. */
    json_t *(*read_tag)(Destination *self, GError **error);
};

/* Keeps the layout's other tags. */
Destination *layout_destination_new(const Address *address, GError **error);
/* For both kinds of archive. The file appears whole, or not at all. */
Destination *archive_destination_new(const Address *address, GError **error);
