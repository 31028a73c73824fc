/*
 * Divides one step's tree among layers, so that a package that did not change keeps its blob.
 *
 * The order is: deletions; each large package, those that seldom change first; buckets of small
 * packages, chosen by a hash of the name; and files that no package owns. A package's place depends
 * on no other package, so an addition moves none. Each part repeats its parent directories.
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
