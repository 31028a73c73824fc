/*
 * Files that earlier builds rewrote, by the file that each was made from.
 *
 * Cached packages are hard links into an earlier tree. Giving them the same rewritten inodes every
 * time spares the rewriting, and lets layer_reuse_or_pack() take their layers unread. All but
 * file_cache_finish() is thread-safe.
 */
#pragma once

#include "builder/store/tree.h"

typedef struct FileCache FileCache;

/* Borrows `draft`, whose files the paths below name. With `no_cache`, nothing is fetched. */
FileCache *file_cache_new(const Store *store, const Tree *draft, bool no_cache, GError **error);
void file_cache_free(FileCache *cache);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FileCache, file_cache_free)

/* For rewriting this file in the way that `change` names. Empty if no later build can meet it. */
Digest file_cache_make_key(const FileCache *cache, const char *path, const char *change);
/* Replaces the file, and gives the facts that were kept with the new one; or NULL. */
json_t *file_cache_fetch(const FileCache *cache, const Digest *key, const char *path);
/* Keeps the file, which has been rewritten since the key was made. `facts` is an object. */
void file_cache_keep(FileCache *cache, const Digest *key, const char *path, const json_t *facts);
bool file_cache_finish(FileCache *cache, GError **error);
