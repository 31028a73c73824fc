/* What nvidia-smi prints, with the names of GPUs and drivers in it. */
#include "tests/fuzz/fuzz.h"

#include "builder/cuda/nvidia_smi.h"

/* The target as JSON, or NULL. */
static json_t *read_target(const char *text)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Target) target = target_new();
    if (!ACCEPTS(nvidia_smi_read(text, "the paste", target, &error)))
        return NULL;
    target_finish(target);
    return target_to_json(target);
}

void fuzz_nvidia_smi(const char *data, G_GNUC_UNUSED size_t size)
{
    json_auto_t *value = read_target(data);
    if (!value)
        return;
    g_autoptr(Target) recalled = target_from_json(value, NULL);
    PROPERTY(recalled);
    json_auto_t *again = target_to_json(recalled);
    PROPERTY(json_equal(value, again));

    g_autofree char *saved = fuzz_dup_for_windows(data);
    json_auto_t *other = saved ? read_target(saved) : NULL;
    PROPERTY(!saved || json_equal(value, other));
}
