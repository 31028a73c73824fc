#include "builder/check/policy.h"

#include "support/root.h"
#include "support/size.h"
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
    [RULE_WEIGHTS_TOO_LARGE] = "weights-too-large",
    [RULE_LFS_POINTER] = "lfs-pointer",
    [RULE_CUDA_RANGE] = "cuda-range",
    [RULE_MAX_SIZE] = "max-size",
    [RULE_MAX_LAYER_SIZE] = "max-layer-size",
    [RULE_MAX_GROWTH] = "max-growth",
    [RULE_CREDENTIAL] = "credential",
    [RULE_BROKEN_IMPORT] = "broken-import",
    [RULE_REHEARSAL] = "rehearsal",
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

static void waiver_free(void *item)
{
    Waiver *waiver = item;
    g_free(waiver->path);
    g_free(waiver->reason);
    g_free(waiver);
}

CheckPolicy *check_policy_new(void)
{
    CheckPolicy *policy = g_new0(CheckPolicy, 1);
    policy->waivers = g_ptr_array_new_with_free_func(waiver_free);
    return policy;
}

void check_policy_free(CheckPolicy *policy)
{
    if (!policy)
        return;
    g_ptr_array_unref(policy->waivers);
    g_free(policy);
}

json_t *check_policy_to_json(const CheckPolicy *policy)
{
    json_t *value = json_pack("[I, I, o, b, b]", (json_int_t)policy->max_size,
                              (json_int_t)policy->max_layer_size, json_text(policy->cuda.text),
                              policy->fail_on_warning, policy->any_uid);
    for (guint i = 0; i < policy->waivers->len; i++) {
        const Waiver *waiver = policy->waivers->pdata[i];
        json_array_append_new(value, json_pack("[s, o, i, o]", names[waiver->rule],
                                               json_text(waiver->path), waiver->capability,
                                               json_text(waiver->reason)));
    }
    return value;
}

static bool set_fail_on(CheckPolicy *policy, const char *level, GError **error)
{
    policy->fail_on_warning = g_ascii_strcasecmp(level, "warn") == 0;
    if (policy->fail_on_warning || g_ascii_strcasecmp(level, "fail") == 0)
        return true;
    error_set(error, ERROR_USAGE, "'%s' is not a level", level);
    return error_hint(error, "write warn or fail");
}

bool check_policy_set(CheckPolicy *policy, const char *key, const char *value, GError **error)
{
    if (g_str_equal(key, "max-size"))
        return size_parse(value, &policy->max_size, error);
    if (g_str_equal(key, "max-layer-size"))
        return size_parse(value, &policy->max_layer_size, error);
    if (g_str_equal(key, "cuda"))
        return version_range_parse(value, &policy->cuda, error);
    g_assert(g_str_equal(key, "fail-on"));
    return set_fail_on(policy, value, error);
}

Waiver *check_policy_add_waiver(CheckPolicy *policy, const char *rule, GError **error)
{
    g_autofree Waiver *waiver = g_new0(Waiver, 1);
    if (!rule_parse(rule, &waiver->rule, error))
        return NULL;
    g_ptr_array_add(policy->waivers, waiver);
    return g_steal_pointer(&waiver);
}

static bool set_waived_path(Waiver *waiver, const char *pattern, GError **error)
{
    if (!*pattern) {
        error_set(error, ERROR_USAGE, "the path is empty");
        return error_hint(error, "name a file, a folder or a pattern, or leave the path out");
    }
    size_t length = strlen(pattern);
    g_free(waiver->path);
    waiver->path = g_strndup(pattern, length - (pattern[length - 1] == '/'));
    return true;
}

bool waiver_set(Waiver *waiver, const char *key, const char *value, GError **error)
{
    if (g_str_equal(key, "path"))
        return set_waived_path(waiver, value, error);
    if (g_str_equal(key, "reason")) {
        text_assign(&waiver->reason, value);
        return true;
    }
    g_assert(g_str_equal(key, "gpu"));
    Gpu gpu;
    if (!gpu_parse(value, &gpu, error))
        return false;
    waiver->capability = gpu.capability;
    return true;
}

const Waiver *check_policy_find_waiver(const CheckPolicy *policy, Rule rule, const char *path,
                                       int capability)
{
    for (guint i = 0; i < policy->waivers->len; i++) {
        const Waiver *waiver = policy->waivers->pdata[i];
        if (waiver->rule == rule && (!waiver->capability || waiver->capability == capability) &&
            (!waiver->path || (path && root_matches(waiver->path, path))))
            return waiver;
    }
    return NULL;
}
