/* Package URLs, by which vulnerability scanners know a package. */
#pragma once

#include "builder/inventory/inventory.h"

/* The inventory tells which distribution an apt package is from. */
char *purl_of_package(const Inventory *inventory, const Package *package);
