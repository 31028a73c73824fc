/* What others need to know of R steps: how they name packages, and which torch they get. */
#pragma once

#include "builder/cuda/target.h"

typedef struct {
    char *name;
    char *version; /* NULL for whichever the repositories serve */
} RPackage;

/* Reads NAME, or NAME==VERSION, also written with '=' or '@'. Fails with ERROR_USAGE. */
bool r_package_parse(const char *text, RPackage *package, GError **error);
void r_package_clear(RPackage *package);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RPackage, r_package_clear)

/*
 * The value for torch's variable CUDA, such as "11.8". Left alone, install_torch() looks for nvcc,
 * and without one silently takes the CPU build. `env` holds the step's variables: a CUDA there is
 * kept and judged, and CUDA_VERSION is the base's. Fails with ERROR_VERDICT if nothing fits.
 */
char *r_torch_choose_cuda(Version release, const char *const *env, const Target *target,
                          GError **error);
