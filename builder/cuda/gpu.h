/* GPU models, and the code that runs on them. A compute capability is a number: 86 for 8.6. */
#pragma once

#include "builder/cuda/gpu_code.h"
#include "builder/cuda/version.h"

typedef struct {
    char name[64]; /* "T4", "RTX 4090"; "sm_90" when only the capability was given */
    int capability;
    bool data_centre; /* so forward compatibility is sure; assumed for a bare capability */
    bool arm_host;    /* only ever found beside an arm64 CPU */
    int memory_gib;   /* if its name gave that, as "A100 40GB" does; else 0 */
    char brand[16];   /* as NVIDIA_REQUIRE_* names it; empty if unknown */
    char cloud[16];   /* such as "aws" or "gcp" if named by instance type, else empty */
} Gpu;

/*
 * Reads a model as people type it or nvidia-smi prints it, a cloud instance type, or a capability
 * ("sm_90", "8.6"). Fails with ERROR_USAGE and suggestions.
 */
bool gpu_parse(const char *text, Gpu *gpu, GError **error);

/* For a GPU that the tables lack, but whose capability nvidia-smi gave. */
Gpu gpu_of_capability(const char *name, int capability);

/* An array of Gpu: a well-known one for each compute capability, in rising order. */
GArray *gpu_list_generations(void);

/* 86 as 8.6, for version_format(). */
Version capability_to_version(int capability);

typedef struct {
    int memory_gib, multiprocessors;
    int shared_kib, block_shared_kib, threads, blocks; /* of one multiprocessor */
} GpuLimits;

/* The memory is the most that the GPU's name allows. */
GpuLimits gpu_get_limits(const Gpu *gpu);
