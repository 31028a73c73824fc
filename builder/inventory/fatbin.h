/*
 * The .nv_fatbin section, in which nvcc keeps code for GPUs.
 *
 * NVIDIA does not document it. The layout is the one that ZLUDA's dark_api.rs describes, and
 * tests/stacks compares the result with cuobjdump's. Headers are never compressed.
 *
 * nvcc --concat compresses several entries as one, whose header holds theirs. Their forms count
 * among the container's, with no size, since none can be removed without the others.
 */
#pragma once

#include "builder/inventory/binary.h"

typedef struct {
    Extent extent; /* of the header and the payload, which may move as one */
    bool is_code;  /* one piece of SASS or PTX, and so has a `form` */
    FatbinCode form;
} FatbinEntry;

typedef struct {
    uint64_t offset;      /* of the header */
    uint64_t size_offset; /* of the header's 64 bits that hold `body.size` */
    Extent body;          /* the entries, back to back */
    GArray *entries;      /* of FatbinEntry */
    GArray *codes;        /* as in FatbinGroup, but may be empty */
    bool is_understood;   /* every version, kind and flag in it is known, so it may be rewritten */
} FatbinContainer;

/* An entry of an unknown kind may hold code for any GPU. It is listed as a form for none. */
bool fatbin_code_is_unknown(const FatbinCode *form);

/* Returns false to stop. */
typedef bool (*FatbinVisitor)(Window *window, const FatbinContainer *container, void *context);

/* Visits the section's containers in order, up to the first defect. */
void fatbin_walk(Window *window, Extent section, FatbinVisitor visit, void *context);
/* Adds them to `groups`, which is of FatbinGroup. */
void fatbin_read(Window *window, Extent section, GPtrArray *groups);

/*
 * Follows the containers in a file that streams past, to tell their headers from the kernels, which
 * are most of a CUDA library and which fatbin_read() never looks at. Starts as all zeros.
 */
typedef struct {
    uint64_t next; /* the offset of the next byte that may matter */
    uint64_t container_end;
} FatbinSieve;

/* Given bytes from `sieve->next` on, tells how many of the first to keep, and moves `next` on. */
size_t fatbin_sieve_step(FatbinSieve *sieve, const char *data, size_t length);
