/*
 * The package cache of one conda step.
 *
 * It lies in the draft, because only there can packages be hard-linked into the prefix: from
 * outside the overlay they would be copied. It is deleted afterwards, which leaves no whiteout.
 */
#pragma once

#include "builder/install/conda/session.h"

#define CONDA_CACHE_DIR "/.cukiln-conda"

/* Downloads, verifies and extracts packages. Gives each one's info/index.json, plus "folder". */
json_t *conda_fetch(const CondaSession *session, const json_t *pins, GError **error);
/* The cache leaves the draft at once. Its deletion waits on the disk, in a thread to be joined. */
GThread *conda_fetch_discard(const CondaSession *session, GError **error);
