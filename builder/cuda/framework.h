/* The CUDA builds that frameworks publish for Linux on x86-64. */
#pragma once

#include "builder/cuda/compat.h"

/* Rows live as long as the process. */
typedef struct {
    const char *framework; /* "pytorch", "tensorflow", "jax" or "r-torch" */
    /* The releases that it covers, with all that belong to them: 2.5 to 2.5 holds 2.5.1. */
    Version first;
    Version last;
    const char *variant; /* "cu126"; "gpu" for tensorflow; the extra, such as "cuda12", for jax */
    Version cuda;        /* for jax, the oldest of that major version that it accepts */
    Version newest_cuda; /* the same, or for jax the one that it was built with */
    Version cudnn;       /* may be unknown */
    bool pypi_default;
    GArray *code; /* of GpuCode; empty if unknown */
} FrameworkBuild;

/*
 * The builds of one release, or of all if that is unknown: newest release first, then newest CUDA.
 * Empty for a release that the table lacks. Free the array, not the rows.
 */
GPtrArray *framework_list_builds(const char *framework, Version release);
/* The newest release in the table. One that is newer deserves a warning and a best effort. */
Version framework_newest_release(const char *framework);

/* As pip writes it: "jax>=0.6.0,<0.7.1". The newest row stands for later releases too. */
char *framework_build_dup_range(const FrameworkBuild *build);

/* A GPU of the target that the build is known to have no usable code for, or NULL. Borrowed. */
const Gpu *framework_build_find_unserved_gpu(const FrameworkBuild *build, const Target *target);
/* Judges its CUDA version and its code. Never COMPAT_FORWARD: a package has no compat library. */
Fit framework_build_fit(const FrameworkBuild *build, const Target *target);

/*
 * The best build that suits: newest release, then native over minor, then newest CUDA. If there
 * is none, returns NULL and, unless `why_not` is NULL, gives the nearest miss there.
 */
const FrameworkBuild *framework_choose_build(const char *framework, Version release,
                                             const Target *target, Fit *why_not);
