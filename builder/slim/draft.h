/*
 * Slims a finished draft: rewrites its programs and libraries, and the records that list them.
 *
 * A draft's files may be hard links into committed trees, so each is replaced and never written to.
 * Owners, modes, times and hard links stay as they were.
 */
#pragma once

#include "builder/slim/hashes.h"
#include "builder/slim/options.h"

/* All borrowed. */
typedef struct {
    const Store *store;
    unsigned jobs;
    bool no_cache;
    const SlimOptions *options;
    bool below_may_be_outline; /* so the result must not depend on what the files below hold */
    /* From rewritten_files_new(). One table serves a run of trees whose records may lag behind. */
    GHashTable *rewritten;
    json_t *summary; /* is added to */
} Slimming;

bool slim_draft(const Slimming *slimming, Tree *draft, const Rootfs *below, GError **error);
