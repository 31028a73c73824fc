/* Finds the image that an address names. */
#pragma once

#include "builder/host/host.h"
#include "registry/repository.h"

/*
 * Reads the manifest and config; layers stay where they are. builder/pull/names.h has the rule for
 * a plain reference. Says so when that was found in the store, where a bare "sha256:HEX" names an
 * image too. `platform` (NULL: the host's) chooses
 * from an index; an image that exists for another platform only is still given. It borrows from
 * the host.
 */
Image *locate_image(const Host *host, const Address *address, const Platform *platform,
                    GError **error);
/* Where such an image was read from, if that is a registry; else NULL. Borrowed. */
Repository *locate_get_repository(const Image *image);

/*
 * The image that `version`, a tag or a digest, names in a repository; its `pin` is that digest.
 * Manifests and configs are kept in the store, so a repeat costs one HEAD request for a tag and
 * none for a digest. Thread-safe.
 */
Image *locate_in_repository(const Host *host, Repository *repository, const char *version,
                            const Platform *platform, GError **error);
