/*
 * Notices blobs that the disk has changed. Everything here is thread-safe.
 *
 * A blob is hashed when a process first needs its bytes, unless that process wrote it. Asking
 * whether a blob is there reads nothing, so a build that is all cached hashes no layer.
 */
#pragma once

#include "builder/store/store.h"

/* As store_has_blob(), for whoever is about to read it. Removes a damaged one, with a warning. */
bool store_has_intact_blob(const Store *store, const Descriptor *blob);
/* The same, but it does not count as a use, since gc reads configs too. */
bool store_verify_blob(const Store *store, const Descriptor *blob);
/* Spares the hashing of a blob that this process has just written. */
void store_mark_blob_verified(const Store *store, const Digest *digest);
/* How many this process has removed. What it took for cached before then may not be. */
unsigned store_count_damaged_blobs(const Store *store);

/* For tree_open(), so that a process looks through each tree once. */
void store_mark_tree_verified(const Store *store, const Digest *id);
bool store_tree_is_verified(const Store *store, const Digest *id);

/* The state behind these, which only the store makes and frees. */
Verified *verified_new(void);
void verified_free(Verified *verified);
