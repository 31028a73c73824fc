/* An image's packages as an SPDX 2.3 document. */
#pragma once

#include "builder/inventory/inventory.h"

#define MEDIA_SPDX "application/spdx+json"

/* How vulnerability scanners know a package. The inventory tells an apt one's distribution. */
char *purl_of_package(const Inventory *inventory, const Package *package);

/* The bytes depend on the image alone: not on its names, the host or the day. */
GBytes *spdx_describe(const Image *image, const Inventory *inventory);
