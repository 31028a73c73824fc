/*
 * The cache that travels: --cache-from and --cache-to.
 *
 * It has the form of an ordinary image, which is the one thing that every registry accepts: the
 * layers of a build's steps, and then layers whose files are records, named KIND/KEY. The manifest
 * names every blob, so that the registry's own collector keeps them. docs/cache.md has the format.
 */
#pragma once

#include "builder/publish/publish.h"
#include "builder/steps/working_image.h"

#define REGISTRY_CACHE_FORMAT "1"
#define REGISTRY_CACHE_RECORDS_ANNOTATION "io.cukiln.cache.records" /* of a layer of records */

/* A registry's reference, which is never looked up in the store, or a layout. */
Address *registry_cache_address_parse(const char *text, GError **error);

/*
 * Adds a cache's records to the store, and offers its layers without downloading them. The store's
 * own records win while they still hold. Whatever is wrong with the cache is a warning.
 */
void registry_cache_read(const Host *host, const Address *address);

/*
 * Sends what the build of `image` used to the publisher's destination. `holder` is a repository
 * ("host/path") that has the image's layers, for mounting them from; it may be NULL.
 */
bool registry_cache_write(const WorkingImage *working, const Image *image, const char *holder,
                          Publisher *publisher, GError **error);
