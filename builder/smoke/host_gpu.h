/*
 * The host's NVIDIA driver, and its injection into an image.
 *
 * host_gpu_find() takes the driver's files from a CDI spec if there is one, and otherwise asks the
 * host's loader. driver_injection_new() then does for one image what NVIDIA's container runtime
 * does. To use the result, run in its `rootfs` and give the Command its `mounts` and `env`.
 */
#pragma once

#include <elf.h>

#include "builder/cuda/compat.h"
#include "builder/host/host.h"
#include "builder/sandbox/sandbox.h"

typedef enum {
    DRIVER_LIBRARY,
    DRIVER_ALIAS, /* a second name, such as libcuda.so, which gives way to a file of the image */
    DRIVER_DEVICE,
    DRIVER_OTHER, /* programs, firmware, sockets, configuration */
} DriverFileKind;

typedef struct {
    DriverFileKind kind;
    char *source; /* on the host */
    char *target; /* in the image; a bare name goes into the image's own library folder */
} DriverFile;

typedef struct {
    char *spec;         /* the CDI spec, or NULL if the loader found the driver */
    char *libcuda;      /* on the host, without links */
    Version version;    /* unknown if that file's name does not say */
    GPtrArray *files;   /* of DriverFile */
    GStrv env;          /* NAME=VALUE */
    GStrv devices;      /* such as "Tesla T4 (sm_75)" */
    bool enable_compat; /* whether a newer driver in /usr/local/cuda/compat replaces this one */
} HostGpu;

/* Starts the driver once, to see that it has a GPU. If not, fails with ERROR_NO_GPU and why. */
HostGpu *host_gpu_find(const Store *store, GError **error);
void host_gpu_free(HostGpu *gpu);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HostGpu, host_gpu_free)

/* 75, for that example. */
int host_gpu_get_capability(const char *device);

/* 550.54.15 of ".../libcuda.so.550.54.15". Unknown for a name such as libcuda.so.1.1. */
Version driver_library_version(const char *path);

/* These serve host_gpu_find(), and a rehearsal's stand-in for a driver. */

HostGpu *host_gpu_new(void);
/* The first file given for a target stays. */
void host_gpu_add_file(HostGpu *gpu, DriverFileKind kind, const char *source, const char *target);

/*
 * Fills in all but `version` from the CDI spec for NVIDIA's GPUs. Fails with ERROR_NOT_FOUND if
 * there is none, and otherwise if it is unreadable or out of date.
 */
bool cdi_read_driver(HostGpu *gpu, GError **error);

/*
 * Adds what belongs with `gpu->libcuda`, which the loader found under the path `libcuda_link`.
 * `nvml_link` is the same for libnvidia-ml, and may be NULL.
 */
void driver_search_files(HostGpu *gpu, const char *libcuda_link, const char *nvml_link);

#if defined(__aarch64__)
#define GLIBC_LOADER "/lib/ld-linux-aarch64.so.1"
#define GLIBC_MACHINE EM_AARCH64
#define GLIBC_TRIPLET "aarch64-linux-gnu"
#define OTHER_TRIPLET "x86_64-linux-gnu"
#else
#define GLIBC_LOADER "/lib64/ld-linux-x86-64.so.2"
#define GLIBC_MACHINE EM_X86_64
#define GLIBC_TRIPLET "x86_64-linux-gnu"
#define OTHER_TRIPLET "aarch64-linux-gnu" /* of an image that is emulated */
#endif

/* The folders that the loader of one distribution or another searches unasked. */
extern const char *const *const system_library_dirs;

/* Whether the driver library in CUDA_COMPAT_DIR is to replace the host's. */
bool image_prefers_compat(const Rootfs *rootfs, const HostGpu *gpu);

typedef struct {
    Rootfs *rootfs; /* the image's, under the links and the loader cache that name the driver */
    Mount *mounts;  /* ends with a NULL target */
    GStrv env;
    GStringChunk *strings; /* of the mounts */
} DriverInjection;

/*
 * The driver goes where the image's loader looks last, so a stub or compat library that would win
 * on a real node wins here too. Fails with ERROR_DENIED where the host forbids the sandbox.
 */
DriverInjection *driver_injection_new(const HostGpu *gpu, const Host *host, const Rootfs *rootfs,
                                      GError **error);
void driver_injection_free(DriverInjection *injection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DriverInjection, driver_injection_free)
