/*
 * Which CUDA versions run on which drivers and GPUs.
 *
 * Only a CUDA version's major and minor matter; a bare major is read as MAJOR.0. Versions newer
 * than the tables get a best effort.
 */
#pragma once

#include "builder/cuda/target.h"

typedef struct {
    bool suits;    /* it runs, and no more loosely than was allowed */
    Compat compat; /* what it takes, allowed or not: the loosest that any node needs */
    /* If a driver is at fault, the oldest that would suit. Unknown if none would help. */
    Version enough_driver;
    char reason[320]; /* a clause naming the node at fault; empty for a native or unjudged fit */
} Fit;

/* A COMPAT_FORWARD fit holds only if the image has the compat library, which is not judged here. */
Fit cuda_fit_node(Version cuda, const Node *node, Compat loosest);
/* The worst node's fit. `loosest` is target->compat, or less for what brings no compat library. */
Fit cuda_fit_target(Version cuda, const Target *target, Compat loosest);
/* A fit that does not suit, for this reason. */
Fit fit_refusal(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* Whether an older driver would cure `fit` than `than`, if one would cure that at all. */
bool fit_is_nearer_miss(const Fit *fit, const Fit *than);

/* The newest MAJOR.MINOR that suits. Unknown if none does. An empty target gets the newest known.
 */
Version cuda_newest_for(const Target *target, Compat loosest);
/* The oldest MAJOR.MINOR that can build for every GPU. Unknown if the target names none. */
Version cuda_oldest_for(const Target *target);
/* The newest MAJOR.MINOR in the tables that belongs to `prefix`, which may be unknown for any. */
Version cuda_newest_known(Version prefix);
/* Whether the tables end before this version. */
bool cuda_is_newer_than_tables(Version cuda);

/* The oldest driver that runs `cuda` natively or, if `loosest` allows, by minor compatibility. */
Version cuda_oldest_driver(Version cuda, Compat loosest);
/* "driver 550.54.14 or newer, or from 525.60.13 by minor-version compatibility" */
char *cuda_describe_drivers(Version cuda);

/* What nvidia-smi shows as "CUDA Version". Unknown for a driver older than the tables. */
Version driver_native_cuda(Version driver);
/* The same, or what the node's own nvidia-smi showed if the tables end before its driver. */
Version node_native_cuda(const Node *node);
bool driver_is_newer_than_tables(Version driver);
/* The newest PTX ISA version that the driver compiles. Unknown if the tables do not say. */
Version driver_newest_ptx(Version driver);

/* The first CUDA release whose compiler writes this PTX ISA version. May be unknown. */
Version cuda_oldest_for_ptx(Version isa);

typedef enum {
    GPU_SUPPORTED, /* the toolkit can build SASS that runs on it, as sm_86 does on 8.9 */
    GPU_DROPPED,
    GPU_NOT_YET_KNOWN,
} GpuSupport;

GpuSupport cuda_gpu_support(Version cuda, int capability);

/*
 * When NVIDIA's forward-compatibility driver library takes the place of the host's.
 *
 * `note` is the JSON in the library's COMPAT_NOTE_SECTION, which lists the driver branches that it
 * serves and the brands of GPU. Older libraries have none, and then it is NULL.
 */
#define COMPAT_NOTE_SECTION ".note.cuda.fwd_compatibility"
#define CUDA_COMPAT_DIR "/usr/local/cuda/compat"
/* NVIDIA's container runtime turns a library on only if it is the one file that matches. */
#define COMPAT_LIBRARY_PATTERN CUDA_COMPAT_DIR "/libcuda.so.*.*"

/*
 * NGC's images keep it out of the runtime's sight. Their start-up script, which every bash reads,
 * tries the library, and puts it on LD_LIBRARY_PATH only if it works.
 */
#define NGC_COMPAT_LIBRARY_PATTERN CUDA_COMPAT_DIR "/lib.real/libcuda.so.*.*"
#define NGC_STARTUP_SCRIPT "/etc/shinit_v2"

typedef enum {
    FORWARD_SERVED,
    FORWARD_UNCERTAIN, /* NVIDIA promises it for only some such cards */
    FORWARD_REFUSED,   /* with error 804 */
} ForwardSupport;

/* An unknown GPU, which is NULL, counts as served. */
ForwardSupport compat_library_gpu_support(const char *note, const Gpu *gpu);
/* A library that lists no branches leaves it to the kernel module, and so accepts any driver. */
bool compat_library_accepts(const char *note, Version driver);
/* The rule of nvidia-cdi-hook's enable-cuda-compat, which never asks what the GPU is. */
bool compat_library_is_turned_on(Version library, const char *note, Version driver);
