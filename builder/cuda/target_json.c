/* A target as JSON. GPUs carry their facts, so that reading one back needs no tables. */
#include "builder/cuda/target.h"

#include "image/config.h"
#include "support/progress.h"

#define FORMAT 1

static json_t *text_or_nothing(const char *text)
{
    return *text ? json_text(text) : NULL;
}

static json_t *gpu_to_json(const Gpu *gpu)
{
    return json_pack("{s:o, s:s, s:b, s:o*, s:o*, s:o*}", "name", json_text(gpu->name),
                     "capability", version_format(capability_to_version(gpu->capability)).text,
                     "data_centre", gpu->data_centre, "arm_host",
                     gpu->arm_host ? json_true() : NULL, "brand", text_or_nothing(gpu->brand),
                     "cloud", text_or_nothing(gpu->cloud));
}

static json_t *node_to_json(const Node *node)
{
    json_t *gpus = json_array();
    for (guint i = 0; i < node->gpus->len; i++)
        json_array_append_new(gpus, gpu_to_json(&g_array_index(node->gpus, Gpu, i)));
    return json_pack("{s:o*, s:o*, s:o}", "driver",
                     text_or_nothing(version_format(node->driver).text), "cuda",
                     text_or_nothing(version_format(node->reported_cuda).text), "gpus", gpus);
}

json_t *target_to_json(const Target *target)
{
    json_t *nodes = json_array();
    for (guint i = 0; i < target->nodes->len; i++)
        json_array_append_new(nodes, node_to_json(target->nodes->pdata[i]));
    g_autofree char *platform = target_describe_platforms(target);
    return json_pack("{s:i, s:o, s:s, s:s*}", "format", FORMAT, "nodes", nodes, "compat",
                     compat_get_name(target->compat), "platform", platform);
}

static bool read_gpu(const json_t *object, Node *node, GError **error)
{
    Version capability = version_scan(json_get_text(object, "capability"));
    const char *name = json_get_text(object, "name");
    if (!name || capability.count != 2 || capability.field[0] > 99 || capability.field[1] > 9)
        return error_set(error, ERROR_USAGE, "a GPU lacks its name or compute capability");

    Gpu gpu = {
        .capability = (int)(capability.field[0] * 10 + capability.field[1]),
        .data_centre = json_is_true(json_object_get(object, "data_centre")),
        .arm_host = json_is_true(json_object_get(object, "arm_host")),
    };
    gpu.memory_gib = (int)CLAMP(json_get_integer(object, "memory"), 0, 100000);
    g_strlcpy(gpu.name, name, sizeof gpu.name);
    g_strlcpy(gpu.brand, json_get_text(object, "brand") ?: "", sizeof gpu.brand);
    g_strlcpy(gpu.cloud, json_get_text(object, "cloud") ?: "", sizeof gpu.cloud);
    node_add_parsed_gpu(node, &gpu);
    return true;
}

static bool read_node(const json_t *object, Node *node, GError **error)
{
    const char *driver = json_get_text(object, "driver");
    if (driver && !node_set_driver(node, driver, error))
        return false;
    node->reported_cuda = version_scan(json_get_text(object, "cuda"));

    size_t i;
    const json_t *gpu;
    json_array_foreach (json_object_get(object, "gpus"), i, gpu)
        if (!read_gpu(gpu, node, error))
            return false;
    return true;
}

Target *target_from_json(const json_t *value, GError **error)
{
    if (json_get_integer(value, "format") != FORMAT) {
        error_set(error, ERROR_USAGE, "the target is not in format %d", FORMAT);
        error_hint(error, "a newer cukiln may have written it");
        return NULL;
    }
    g_autoptr(Target) target = target_new();
    const char *compat = json_get_text(value, "compat");
    const char *platform = json_get_text(value, "platform");
    if ((compat && !target_set_compat(target, compat, error)) ||
        (platform && !target_add_platforms(target, platform, error)))
        return NULL;

    size_t i;
    const json_t *node;
    json_array_foreach (json_object_get(value, "nodes"), i, node)
        if (!read_node(node, target_add_node(target), error))
            return NULL;
    return g_steal_pointer(&target);
}

/* It steers no choice, so it stays out of cache keys and lock files. */
static void add_memory(const Target *target, json_t *value)
{
    for (guint i = 0; i < target->nodes->len; i++) {
        const GArray *gpus = ((const Node *)target->nodes->pdata[i])->gpus;
        json_t *listed =
            json_object_get(json_array_get(json_object_get(value, "nodes"), i), "gpus");
        for (guint j = 0; j < gpus->len; j++)
            if (g_array_index(gpus, Gpu, j).memory_gib)
                json_object_set_new(json_array_get(listed, j), "memory",
                                    json_integer(g_array_index(gpus, Gpu, j).memory_gib));
    }
}

void target_record(const Target *target, json_t *config)
{
    if (target_is_empty(target)) {
        json_object_del(config_get(config, "Labels"), TARGET_LABEL);
        return;
    }
    json_auto_t *value = target_to_json(target);
    add_memory(target, value);
    char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);
    config_set_label(config, TARGET_LABEL, text);
    free(text);
}

Target *target_from_config(const json_t *config)
{
    const char *label = config_get_label(config, TARGET_LABEL);
    if (!label)
        return target_new();
    g_autoptr(GError) error = NULL;
    json_auto_t *value = json_parse(label, strlen(label), &error);
    Target *target = value ? target_from_json(value, &error) : NULL;
    if (!target)
        progress_warn("ignoring the image's label " TARGET_LABEL ": %s", error->message);
    return target ?: target_new();
}
