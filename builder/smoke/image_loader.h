/* Where an image's own glibc is, and which driver NVIDIA's runtime would have it prefer. */
#pragma once

#include <elf.h>

#include "builder/cuda/compat.h"
#include "builder/smoke/host_gpu.h"

#if defined(__aarch64__)
#define GLIBC_LOADER "/lib/ld-linux-aarch64.so.1"
#define GLIBC_MACHINE EM_AARCH64
#define GLIBC_TRIPLET "aarch64-linux-gnu"
#else
#define GLIBC_LOADER "/lib64/ld-linux-x86-64.so.2"
#define GLIBC_MACHINE EM_X86_64
#define GLIBC_TRIPLET "x86_64-linux-gnu"
#endif

/* The folders that the loader of one distribution or another searches unasked. */
extern const char *const *const system_library_dirs;

/* The first of those that holds libc. */
const char *image_get_library_dir(const Rootfs *rootfs);

/* Whether the driver library in CUDA_COMPAT_DIR is to replace the host's. */
bool image_prefers_compat(const Rootfs *rootfs, const HostGpu *gpu);
