/*
 * Files that earlier builds rewrote, by the file that each was made from.
 *
 * Cached packages are hard links into an earlier tree. Giving them the same rewritten inodes every
 * time spares the rewriting, and lets layer_reuse_or_pack() take their layers unread. All but
 * shelf_finish() is thread-safe.
 */
#pragma once

#include "builder/store/tree.h"

typedef struct Shelf Shelf;

/* Borrows `draft`, whose files the paths below name. With `no_cache`, nothing is fetched. */
Shelf *shelf_new(const Store *store, const Tree *draft, bool no_cache, GError **error);
void shelf_free(Shelf *shelf);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Shelf, shelf_free)

/* For rewriting this file in the way that `change` names. Empty if no later build can meet it. */
Digest shelf_make_key(const Shelf *shelf, const char *path, const char *change);
/* Replaces the file, and gives the facts that were kept with the new one; or NULL. */
json_t *shelf_fetch(const Shelf *shelf, const Digest *key, const char *path);
/* Keeps the file, which has been rewritten since the key was made. `facts` is an object. */
void shelf_keep(Shelf *shelf, const Digest *key, const char *path, const json_t *facts);
bool shelf_finish(Shelf *shelf, GError **error);
