/* An image's packages as an SPDX 2.3 document. */
#pragma once

#include "builder/inventory/inventory.h"

#define MEDIA_SPDX "application/spdx+json"

/* The bytes depend on the image alone: not on its names, the host or the day. */
GBytes *spdx_describe(const Image *image, const Inventory *inventory);
