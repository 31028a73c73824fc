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
#define MEDIA_INLINE_CACHE "application/vnd.cukiln.cache.v1"
#define REGISTRY_CACHE_RECORDS_ANNOTATION "io.cukiln.cache.records" /* of a layer of records */

/* A registry's reference, which is never looked up in the store, or a layout. */
Address *registry_cache_address_parse(const char *text, GError **error);

/*
 * Adds a cache's records to the store, and offers its layers without downloading them. The store's
 * own records win while they still hold. Whatever is wrong with the cache is a warning.
 */
void registry_cache_read(const Host *host, const Address *address);

/* A stage, and the image that its steps were exported as. Both are borrowed. */
typedef struct {
    const WorkingImage *working;
    const Image *image;
} CachedStage;

/*
 * Packs what these stages (of CachedStage, a goal first) used. `holder` is a repository
 * ("host/path") that has the goals' layers, for mounting them from; it may be NULL.
 */
Image *registry_cache_assemble(const GArray *stages, const char *holder, GError **error);
/* Sends it as a referrer of a published image or index, which can then be named as the cache. */
bool registry_cache_attach(const Image *cache, const Descriptor *subject, Publisher *publisher,
                           GError **error);
