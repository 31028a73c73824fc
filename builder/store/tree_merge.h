/*
 * Takes a draft apart and puts it together again, without copying any file's content.
 *
 * Files that are shared with other trees by hard links must never be written to. While they are
 * in a tree below the draft, overlayfs sees to that by copying them up first.
 */
#pragma once

#include "builder/store/rootfs.h"

/* Moves all that `draft` holds into a new draft, and leaves it empty. */
Tree *tree_set_aside(Tree *draft, const Store *store, GError **error);

/* Moves one path, if it is there, from the top tree of `stack` back into `draft`. */
bool tree_take_back(Tree *draft, const Rootfs *stack, const char *path, GError **error);

/*
 * Makes `draft` alone what it was when stacked on `lower`. A committed tree gives its files as
 * hard links; a draft gives them up.
 */
bool tree_merge_under(Tree *draft, Tree *lower, GError **error);
