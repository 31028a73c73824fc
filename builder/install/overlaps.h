/* Paths that several packages own, so that the order of installing decides what is there. */
#pragma once

#include "builder/inventory/package.h"
#include "builder/store/rootfs.h"

/*
 * Path -> the names of all its owners, where they disagree. NVIDIA's wheels all ship the same
 * nvidia/__init__.py, which does not count.
 */
json_t *overlaps_find(const Rootfs *stack, const GPtrArray *packages);
