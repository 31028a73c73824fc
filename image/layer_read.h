/* Reads a layer's tar stream, entry by entry, in constant memory. */
#pragma once

#include "image/entry.h"
#include "support/source.h"

/* `content` holds the bytes of an ENTRY_FILE, and need not be read. Both last for the call. */
typedef bool (*EntryVisitor)(const Entry *entry, Source *content, void *context, GError **error);

/*
 * Decompresses `blob` and visits each entry but devices and the root itself. Names that leave the
 * root are refused. Reads the blob to its end, and then compares `diff_id`, unless that is NULL.
 */
bool layer_read(Source *blob, const Digest *diff_id, EntryVisitor visit, void *context,
                GError **error);

/*
 * No ratio alone tells a bomb from a real layer, which may hold gigabytes of zeros. So a blob may
 * unpack to a fixed allowance, and to a multiple of its size beyond that.
 */
typedef struct {
    uint64_t entries;
    uint64_t name_bytes; /* of all paths, links and extended attributes, which callers keep */
    uint64_t allowance;
    uint64_t ratio;
} LayerLimits;

/* Those that layer_read() applies. A file that would pass them is refused at its header. */
extern const LayerLimits layer_limits;

bool layer_read_within(const LayerLimits *limits, Source *blob, const Digest *diff_id,
                       EntryVisitor visit, void *context, GError **error);
