/*
 * An image's SBOM: where it is kept, and how it travels.
 *
 * The store, registries and layouts hold it beside the image. Archives do not, because the tools
 * that load one expect a single manifest. Nothing is lost by that: spdx_describe() gives the same
 * bytes wherever it meets the image.
 */
#pragma once

#include "builder/publish/publish.h"

/* In the store, where gc keeps it while its image has a tag. */
bool sbom_keep(const Store *store, const Digest *manifest, GBytes *sbom, GError **error);

/* The one in the store or the layout that `image` came from, or NULL. Asks no registry. */
GBytes *sbom_find_nearby(const Host *host, const Address *source, const Image *image);
/* That one, else the one in the image's registry, else a new one. */
GBytes *sbom_find_or_make(const Host *host, const Address *source, const Image *image,
                          GError **error);

/* After publisher_finish(). */
bool sbom_publish(Publisher *publisher, const Image *image, GBytes *sbom, GError **error);
