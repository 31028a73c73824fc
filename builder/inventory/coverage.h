/*
 * Whether a file's kernels run on a GPU.
 *
 * A file holds many fatbin containers, and they differ: PyTorch has some for Hopper alone, and a
 * few with PTX that the rest lack. So a GPU counts as served when it can load a fair share of what
 * the best-served GPU can.
 */
#pragma once

#include "builder/inventory/binary.h"

/* From best to worst. */
typedef enum {
    COVERAGE_NATIVE,
    COVERAGE_JIT,
    COVERAGE_PTX_TOO_NEW,
    COVERAGE_NONE,
} CoverageKind;

typedef struct {
    CoverageKind kind;
    bool is_uncertain; /* `kind` holds only if entries of an unknown kind have code for the GPU */
    Version ptx_isa;   /* for the two PTX kinds: what the driver must be able to compile */
} Coverage;

/* `newest_ptx` is the driver's; if it is unknown, any PTX will do. No kernels count as native. */
Coverage coverage_of_binary(const Binary *binary, int capability, Version newest_ptx);
/* For NVIDIA's libraries, whose containers are each tuned for one GPU: whether any may suit. */
bool coverage_has_any(const Binary *binary, int capability);

/* False if there is no fatbin, or only the empty one that nvcc writes for host code. */
bool coverage_has_kernels(const Binary *binary);

/* The forms that a fair share of the containers have: "sm_70, sm_80, compute_80". */
char *coverage_describe(const Binary *binary);
uint64_t coverage_sum_sizes(const Binary *binary);
/* The CUDA version that compiled the kernels, as far as they show it: 12.4, 13 or unknown. */
Version coverage_get_toolkit(const Binary *binary);
/* Of any container; unknown if there is no PTX. */
Version coverage_newest_ptx(const Binary *binary);
