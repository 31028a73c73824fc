/*
 * Keeps true the hashes that installers' records hold of rewritten files: a wheel's RECORD, conda's
 * conda-meta and the paths.json in its cache, and dpkg's md5sums.
 */
#pragma once

#include "builder/slim/file_cache.h"
#include "builder/store/rootfs.h"

/* Maps a tree's paths to the Digest of their new content. Owns both. */
GHashTable *rewritten_files_new(void);
void rewritten_files_add(GHashTable *rewritten, const char *path, const Digest *digest);

/*
 * Writes each record that is out of date anew in the top tree of `stack`, which is the file cache's
 * draft, and adds it to `rewritten`. With `draft_only`, the records below are passed over.
 */
bool hashes_update(const Rootfs *stack, bool draft_only, GHashTable *rewritten, FileCache *cache,
                   GError **error);
