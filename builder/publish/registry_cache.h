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

#define CACHE_FORMAT "1"
#define CACHE_RECORDS_ANNOTATION "io.cukiln.cache.records" /* of a layer of records */

/* A registry's reference, which is never looked up in the store, or a layout. */
Address *cache_address_parse(const char *text, GError **error);

/*
 * Adds a cache's records to the store, and offers its layers without downloading them. The store's
 * own records win while they still hold. Whatever is wrong with the cache is a warning.
 */
void cache_read(const Site *site, const Address *address);

/*
 * Sends what the build of `image` used to the publisher's destination. `holder` is a repository
 * ("host/path") that has the image's layers, for mounting them from; it may be NULL.
 */
bool cache_write(const Evaluation *evaluation, const Image *image, const char *holder,
                 Publisher *publisher, GError **error);
