/* What the commands that name an image to read or a place to write it share. */
#pragma once

#include "cmd/cli.h"
#include "image/reference.h"

#define PLATFORM_FLAG(string_slot)                                                                 \
    FLAG_VALUE("platform", 0, string_slot, "PLATFORM", "Take the image for this one: linux/arm64")
#define REPLACE_CACHE_FLAG(gboolean_slot)                                                          \
    FLAG_SWITCH("replace-cache", 0, gboolean_slot, "Let the image take a tag that holds a cache")

bool open_host_for_source(Cli *cli, const Address *source, GError **error);
/* Refuses an image that is not for `platform`, unless that is NULL. */
Image *locate_for_platform(const Host *host, const Address *source, const char *platform,
                           GError **error);

/* An array of texts, for `images` (of Image). */
json_t *images_list_platforms(const GPtrArray *images);
/* {name, digest, size, platform} */
json_t *image_summary_new(const char *name, const Image *image);
/* Leaves the summary as the result, and prints the reference pinned to `digest`, else the name. */
void report_transfer(Cli *cli, const char *name, const Image *image, const Reference *reference,
                     const Digest *digest);

/*
 * Refuses a plain reference that looks like a path without its prefix, or that names no host. If
 * `allows_hub`, USER/NAME:TAG may still mean Docker Hub.
 */
bool destination_check(const Address *address, bool allows_hub, GError **error);
