#include "builder/check/rule.h"

#include "support/text.h"

static const char *const names[] = {
    [RULE_WRONG_PLATFORM] = "wrong-platform",
    [RULE_NO_CUDA] = "no-cuda",
    [RULE_CPU_BUILD] = "cpu-build",
    [RULE_DRIVER_TOO_OLD] = "driver-too-old",
    [RULE_NVIDIA_REQUIRE] = "nvidia-require",
    [RULE_NO_GPU_CODE] = "no-gpu-code",
    [RULE_SLIMMED] = "slimmed",
    [RULE_PTX_TOO_NEW] = "ptx-too-new",
    [RULE_PTX_ONLY] = "ptx-only",
    [RULE_STUB_DRIVER] = "stub-driver",
    [RULE_BAKED_DRIVER] = "baked-driver",
    [RULE_COMPAT_TOO_OLD] = "compat-too-old",
    [RULE_COMPAT_UNSUPPORTED] = "compat-unsupported",
    [RULE_MISSING_LIBRARY] = "missing-library",
    [RULE_SHADOWED_LIBRARY] = "shadowed-library",
    [RULE_CUDNN_TOO_OLD] = "cudnn-too-old",
    [RULE_MIXED_CUDA_WHEELS] = "mixed-cuda-wheels",
    [RULE_LIBRARY_TOO_OLD] = "library-too-old",
    [RULE_MALFORMED_BINARY] = "malformed-binary",
    [RULE_MISSING_COMPILER] = "missing-compiler",
    [RULE_NVCC_MISMATCH] = "nvcc-mismatch",
    [RULE_NVIDIA_VARIABLES] = "nvidia-variables",
    [RULE_GKE_DRIVER_PATH] = "gke-driver-path",
    [RULE_ANY_UID] = "any-uid",
    [RULE_CUDA_RANGE] = "cuda-range",
    [RULE_MAX_SIZE] = "max-size",
    [RULE_MAX_LAYER_SIZE] = "max-layer-size",
    [RULE_MAX_GROWTH] = "max-growth",
    [RULE_CREDENTIAL] = "credential",
    NULL,
};

const char *rule_get_name(Rule rule)
{
    return names[rule];
}

bool rule_parse(const char *name, Rule *rule, GError **error)
{
    for (*rule = 0; names[*rule]; ++*rule)
        if (g_ascii_strcasecmp(name, names[*rule]) == 0)
            return true;
    error_set(error, ERROR_USAGE, "'%s' is not a rule", name);
    const char *nearest = text_nearest(name, names);
    if (nearest)
        return error_hint(error, "did you mean '%s'?", nearest);
    g_autofree char *all = g_strjoinv(", ", (GStrv)names);
    return error_hint(error, "the rules are %s", all);
}
