/*
 * Surplus: GPU code that no GPU of a target could load, which is what --slim removes.
 *
 * `gpus` is an array of Gpu. Drivers play no part, so PTX that is too new for today's is needed.
 */
#pragma once

#include "builder/cuda/target.h"
#include "builder/inventory/inventory.h"

bool surplus_includes(const FatbinCode *form, const GArray *gpus);
/*
 * The bytes to drop from a container or group with these `codes`. Zero if none of them suits: the
 * runtime expects to find something, and its error should stay the one that it was.
 */
uint64_t surplus_in_codes(const GArray *codes, const GArray *gpus);
uint64_t surplus_in_binary(const Binary *binary, const GArray *gpus);

/* Why a file of this name is never rewritten, or NULL. */
const char *surplus_find_exemption(const char *name);

/* What --slim would save, as `slim_savings` in docs/check.md. */
json_t *surplus_describe(const Inventory *inventory, const Target *target);
