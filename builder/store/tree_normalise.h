/* Makes a step's draft equal to what its layers will unpack to, on any day and any host. */
#pragma once

#include "builder/store/rootfs.h"

/* The time of every file that a step writes: 2000-01-01, since ZIP cannot hold one before 1980. */
#define FIXED_TIME 946684800

/*
 * Fixes every time, removes sockets and devices, and drops what does not change `below`.
 * Sets `*empty` if the draft then changes nothing.
 */
bool tree_normalise(Tree *draft, const Rootfs *below, bool *empty, GError **error);

/*
 * Removes the files that are exactly what lies below them. overlayfs copies a file up when it is
 * merely opened for writing, as lock files are, and a scan cannot see that. `own_links` is the link
 * count of a file that has one name in the draft.
 */
bool tree_prune_untouched(Tree *draft, const Rootfs *below, nlink_t own_links, GError **error);
