/* Where an image's bytes are, and which of them serve nobody. */
#pragma once

#include "builder/inventory/inventory.h"

/* The report's "space": the unpacked size, the largest packages, and the waste, largest first. */
json_t *space_describe(const Inventory *inventory);
