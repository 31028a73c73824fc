/*
 * Spares an image that was built here a second scan.
 *
 * A build scans each step's tree, and then deals the tree's entries out to layers. Each layer's
 * record says which it got, so its scan can be cut from the tree's on the day that it is wanted.
 */
#pragma once

#include "builder/store/store.h"

/*
 * For Layer.runs: the lengths of the runs of `tree_entries` that the layer lacks and has, in turn.
 * Both arrays hold the same Entry pointers, the first in the order of tree_scan().
 */
json_t *layer_runs_new(const GPtrArray *tree_entries, const GPtrArray *layer_entries);

/* Borrows a layer's part of its tree's entries, or of its scan. NULL unless the runs add up. */
GPtrArray *layer_runs_select(const GPtrArray *whole, const json_t *runs);

/* `packings` is a tree's record of its layers. NULL if the blob is none of them. */
const json_t *layer_runs_find(json_t *packings, const Descriptor *blob);

/* Writes the scans of those of the image's layers that it can. The others stay unscanned. */
void layer_scans_derive(const Store *store, const Image *image);
