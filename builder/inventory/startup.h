/* What a container of the image starts, by its config. */
#pragma once

#include "builder/inventory/inventory.h"

/* The first word of the entrypoint, or else of the command. NULL if the image lacks it. */
const InventoryFile *startup_find_program(const Inventory *inventory, const json_t *config);

/* Whether the entrypoint runs a script, a shell or an activator, which may set any variable. */
bool startup_may_set_variables(const Inventory *inventory, const json_t *config);
