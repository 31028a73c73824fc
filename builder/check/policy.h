/*
 * The rules by name, and a CheckPolicy: the user's limits and waivers, from a recipe's `check` and
 * from flags.
 *
 * The setters take text as users write it, one value at a time, and fail with ERROR_USAGE; the
 * caller adds the place.
 */
#pragma once

#include "builder/cuda/gpu.h"
#include "support/json.h"

/* docs/rules.md describes each rule. Their names are part of the interface. */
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
    RULE_WEIGHTS_TOO_LARGE,
    RULE_LFS_POINTER,
    RULE_CUDA_RANGE,
    RULE_MAX_SIZE,
    RULE_MAX_LAYER_SIZE,
    RULE_MAX_GROWTH,
    RULE_COUNT, /* of those that `check` applies */
    /* A build applies these itself, since only it knows where a file came from, and runs things. */
    RULE_CREDENTIAL = RULE_COUNT,
    RULE_BROKEN_IMPORT,
    RULE_REHEARSAL,
} Rule;

const char *rule_get_name(Rule rule);
/* Fails with ERROR_USAGE, and hints at the nearest spelling. */
bool rule_parse(const char *name, Rule *rule, GError **error);

/* Findings that do not count towards the verdict. The report still shows them. */
typedef struct {
    Rule rule;
    char *path;     /* a pattern for the file, a folder above it, or the variable; NULL for any */
    int capability; /* of the GPU; 0 for any */
    char *reason;   /* may be NULL */
} Waiver;

typedef struct CheckPolicy CheckPolicy;
struct CheckPolicy {
    uint64_t max_size;       /* 0 for no limit */
    uint64_t max_layer_size; /* 0 for no limit */
    VersionRange cuda;
    bool fail_on_warning;
    bool any_uid;
    GPtrArray *waivers; /* of Waiver */
};

CheckPolicy *check_policy_new(void);
void check_policy_free(CheckPolicy *policy);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CheckPolicy, check_policy_free)

/* `key` is "max-size", "max-layer-size", "cuda" or "fail-on". */
bool check_policy_set(CheckPolicy *policy, const char *key, const char *value, GError **error);
/* Waives every finding of a rule, until waiver_set() narrows that. The policy owns the result. */
Waiver *check_policy_add_waiver(CheckPolicy *policy, const char *rule, GError **error);
/* `key` is "path", "gpu" or "reason". */
bool waiver_set(Waiver *waiver, const char *key, const char *value, GError **error);

/* For cache keys: it has every field. */
json_t *check_policy_to_json(const CheckPolicy *policy);

/* The waiver that covers a finding, or NULL. `path` may be NULL and `capability` 0. */
const Waiver *check_policy_find_waiver(const CheckPolicy *policy, Rule rule, const char *path,
                                       int capability);
