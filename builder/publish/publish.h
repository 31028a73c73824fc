/*
 * Sends an image to registries, layouts and archives, while it is still being made.
 *
 * Open a Publisher before the work, add each blob as it reaches the store, and finish with the
 * image. Names appear last: freeing an unfinished Publisher stops its transfers, and leaves no tag
 * and no partial archive.
 */
#pragma once

#include "builder/host/host.h"
#include "image/graph.h"
#include "image/reference.h"
#include "image/referrer.h"

#define CACHE_FORMAT_ANNOTATION "io.cukiln.cache.format" /* marks the manifest of a cache */

typedef struct Publisher Publisher;

/*
 * `destinations` holds Address, and may be empty; a plain reference means its registry. Fails at
 * once if one of them cannot be written to. Borrows `host` and the addresses.
 */
Publisher *publisher_new(const Host *host, const GPtrArray *destinations, GError **error);
void publisher_free(Publisher *publisher);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Publisher, publisher_free)

/* Refuses to put a cache in the place of anything else, or an image in the place of a cache. */
bool publisher_check_tags(Publisher *publisher, bool for_cache, GError **error);
/* After that: the layers in the first manifest that it saw under a tag, or NULL. */
json_t *publisher_get_replaced_layers(const Publisher *publisher);

/* The name that the image has in archives whose address gives none. Borrowed; may be NULL. */
void publisher_set_name(Publisher *publisher, const Reference *name);

/*
 * Starts to send a blob, and never waits. Thread-safe. Fails once an earlier transfer has.
 *
 * A destination that has the blob is skipped, and one on the registry of `origin` mounts it. For
 * the rest it is read from the store, or else from `origin`, which may be NULL and must outlive
 * the publisher.
 */
bool publisher_add_blob(Publisher *publisher, const Descriptor *blob, BlobSource *origin,
                        GError **error);

/* Consumes a referrer of the root, which is then attached before any tag appears. */
void publisher_add_referrer(Publisher *publisher, Referrer *referrer);

/*
 * Sends what the destinations still lack, and then the manifest. `pushed_bytes` receives the size
 * of the layers and configs that were uploaded to registries.
 */
bool publisher_finish(Publisher *publisher, const Image *image, uint64_t *pushed_bytes,
                      GError **error);
/* The same for a graph, whose root is `image` or an index that has it. Reads from its blobs. */
bool publisher_finish_graph(Publisher *publisher, const Graph *graph, const Image *image,
                            uint64_t *pushed_bytes, GError **error);

/* After that: attaches a file to the image, at each destination that can hold one. */
bool publisher_attach(Publisher *publisher, const Referrer *referrer, GError **error);
/* The same for any referrer, which is the graph's root. `origin` is as above. */
bool publisher_attach_graph(Publisher *publisher, const Digest *subject, const Graph *graph,
                            BlobSource *origin, GError **error);
