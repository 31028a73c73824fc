/*
 * The evidence that a committed tree has lost no file, as it would to a cluster's purge.
 *
 * It lists each folder with its change time and the number of its names. Removing a name moves that
 * time, which no purge can set back, so a check costs one stat() for each folder and none for a
 * file. Where a time has moved, as by chmod or a copy of the store, the names are counted again.
 */
#pragma once

#include "support/error.h"

/* `root` is the descriptor of the tree's top folder. */
GBytes *tree_index_make(int root, GError **error);
bool tree_index_holds(GBytes *index, int root);
