/*
 * Divides one step's tree among layers, so that a package that did not change keeps its blob.
 *
 * The order is: deletions; each large package, by name; buckets of small packages, chosen by a hash
 * of the name; and files that no package owns. Nothing is ranked by size, since one addition would
 * then move the rest. Each part repeats its parent directories.
 */
#pragma once

#include "builder/store/tree.h"

typedef struct {
    GPtrArray *entries;  /* of Entry, borrowed; parents come before their children */
    GPtrArray *packages; /* their names, sorted */
    uint64_t size;
} Part;

typedef struct {
    guint most_parts;
    uint64_t most_bytes; /* a part that could compress to more is cut, even past `most_parts` */
    guint most_entries;  /* likewise, though hard links and parents may add to it; 0 for any */
} SplitLimits;

/* Returns an array of Part. `entries` came from tree_scan(). */
GPtrArray *split_tree(const Tree *tree, const GPtrArray *entries, SplitLimits limits,
                      GError **error);
