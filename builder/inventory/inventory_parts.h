/* The stages that make an Inventory, in the order that they run. Only they include this. */
#pragma once

#include "builder/inventory/inventory.h"
#include "builder/inventory/scan.h"

/* Consumes `scans`, which holds one scan for each layer. */
Inventory *inventory_of_scans(GPtrArray *scans, guint base_layer_count);

/* Lays the scans over one another. Fills in the files and what is hidden. */
void inventory_merge(Inventory *inventory);
/* Fills in the packages and each file's owner. */
void inventory_assign_owners(Inventory *inventory);
/* Counts each file's bytes once, for one of its names, its package and its layer. */
void inventory_count_sizes(Inventory *inventory);
void inventory_find_frameworks(Inventory *inventory);
void inventory_find_libraries(Inventory *inventory);

/* Follows the links on the way to `path`, but not one that `path` itself names. */
InventoryFile *inventory_find_entry(const Inventory *inventory, const char *path);
