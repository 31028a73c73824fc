/* What a report says besides its findings: the table of nodes, the range served, the software. */
#pragma once

#include "builder/check/judge.h"

/* Call it once the rules have run. Adds to the report's facts. */
void check_summarise(const Check *check);

/* The report's "space": the unpacked size, the largest packages, and the waste, largest first. */
json_t *space_describe(const Inventory *inventory);

/*
 * The CUDA libraries and the frameworks. With `every_binary`, also each ELF file with its code for
 * GPUs and the libraries that `loader` cannot find for it, which can take megabytes.
 */
json_t *inventory_to_json(const Inventory *inventory, const Loader *loader, bool every_binary);

/* A string, or null if it is unknown. */
json_t *version_to_json(Version version);
