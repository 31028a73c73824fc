/* An inventory as `check --json` shows it. docs/inventory.md has the fields. */
#pragma once

#include "builder/inventory/loader.h"

/*
 * The CUDA libraries and the frameworks. With `every_binary`, also each ELF file with its code for
 * GPUs and the libraries that `loader` cannot find for it, which can take megabytes.
 */
json_t *inventory_to_json(const Inventory *inventory, const Loader *loader, bool every_binary);
