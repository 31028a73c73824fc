/* The rules by name. docs/rules.md describes each; the names are part of the interface. */
#pragma once

#include "support/error.h"

typedef enum {
    RULE_WRONG_PLATFORM,
    RULE_NO_CUDA,
    RULE_CPU_BUILD,
    RULE_DRIVER_TOO_OLD,
    RULE_NVIDIA_REQUIRE,
    RULE_NO_GPU_CODE,
    RULE_SLIMMED,
    RULE_PTX_TOO_NEW,
    RULE_PTX_ONLY,
    RULE_STUB_DRIVER,
    RULE_BAKED_DRIVER,
    RULE_COMPAT_TOO_OLD,
    RULE_COMPAT_UNSUPPORTED,
    RULE_MISSING_LIBRARY,
    RULE_SHADOWED_LIBRARY,
    RULE_CUDNN_TOO_OLD,
    RULE_MIXED_CUDA_WHEELS,
    RULE_LIBRARY_TOO_OLD,
    RULE_MALFORMED_BINARY,
    RULE_MISSING_COMPILER,
    RULE_NVCC_MISMATCH,
    RULE_NVIDIA_VARIABLES,
    RULE_GKE_DRIVER_PATH,
    RULE_ANY_UID,
    RULE_CUDA_RANGE,
    RULE_MAX_SIZE,
    RULE_MAX_LAYER_SIZE,
    RULE_MAX_GROWTH,
    RULE_COUNT, /* of those that `check` applies */
    /* A build applies this one itself, since only it knows where a file came from. */
    RULE_CREDENTIAL = RULE_COUNT,
} Rule;

const char *rule_get_name(Rule rule);
/* Fails with ERROR_USAGE, and hints at the nearest spelling. */
bool rule_parse(const char *name, Rule *rule, GError **error);
