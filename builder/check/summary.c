#include "builder/check/summary.h"

#include "builder/check/workload.h"
#include "builder/cuda/slim_label.h"
#include "builder/inventory/surplus.h"
#include "image/config.h"
#include "support/text.h"

static const char *const support_names[] = {
    [SUPPORT_UNKNOWN] = "unknown", [SUPPORT_NATIVE] = "native", [SUPPORT_JIT] = "jit",
    [SUPPORT_CPU] = "cpu",         [SUPPORT_WAIVED] = "waived", [SUPPORT_NONE] = "none",
};

static json_t *describe_node(const Check *check, const CheckedNode *node)
{
    json_t *cells = json_array();
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (workload->is_main || workload->framework)
            json_array_append_new(cells, json_pack("{s:o, s:s}", "name", json_text(workload->title),
                                                   "support",
                                                   support_names[workload->support[node->index]]));
    }
    Version capability = node->gpu ? capability_to_version(node->gpu->capability) : (Version){ 0 };
    return json_pack("{s:o, s:o, s:o, s:o, s:s?, s:b, s:o}", "name", json_text(node->name), "gpu",
                     json_text(node->gpu ? node->gpu->name : NULL), "capability",
                     version_to_json(capability), "driver", version_to_json(node->hardware->driver),
                     "compatibility", compat_get_name(node->compat), "runs",
                     !check_is_stopped_on(check, node), "frameworks", cells);
}

static json_t *describe_nodes(const Check *check)
{
    json_t *nodes = json_array();
    for (guint i = 0; i < check->nodes->len; i++) {
        const CheckedNode *node = check->nodes->pdata[i];
        if (node->name)
            json_array_append_new(nodes, describe_node(check, node));
    }
    return nodes;
}

static json_t *describe_gpus_served(const Check *check)
{
    json_t *served = json_array();
    g_autoptr(GArray) gpus = gpu_list_generations();
    for (guint i = 0; i < gpus->len; i++) {
        const Gpu *gpu = &g_array_index(gpus, Gpu, i);
        Support worst =
            slim_label_serves(check->slimming, gpu->capability) ? SUPPORT_UNKNOWN : SUPPORT_NONE;
        for (guint j = 0; j < check->workloads->len; j++) {
            const Workload *workload = check->workloads->pdata[j];
            if (workload->is_main && !workload->is_extension && workload_is_for_cuda(workload))
                worst = MAX(worst, workload_get_support(workload, gpu->capability));
        }
        json_array_append_new(served,
                              json_pack("{s:s, s:o, s:s}", "name", gpu->name, "capability",
                                        version_to_json(capability_to_version(gpu->capability)),
                                        "support", support_names[worst]));
    }
    return served;
}

static json_t *describe_range(const Check *check)
{
    if (!check_has_cuda(check))
        return json_null();
    Version cuda = check_get_cuda(check), none = { 0 };
    g_autofree char *drivers = cuda.count ? cuda_describe_drivers(cuda) : NULL;
    const char *gate = config_get_env(check->config, "NVIDIA_REQUIRE_CUDA")
                           ? "NVIDIA_REQUIRE_CUDA may refuse some of these: name the nodes to see"
                           : NULL;
    return json_pack("{s:s?, s:o, s:o, s:s?, s:o}", "drivers", drivers, "oldest_driver",
                     version_to_json(cuda.count ? cuda_oldest_driver(cuda, COMPAT_MINOR) : none),
                     "oldest_native_driver",
                     version_to_json(cuda.count ? cuda_oldest_driver(cuda, COMPAT_NATIVE) : none),
                     "gate", gate, "gpus", describe_gpus_served(check));
}

static void add_software(json_t *all, const Inventory *inventory, const char *name,
                         const char *version, const InventoryFile *file, const char *folder)
{
    json_array_append_new(all, json_pack("{s:s, s:o, s:s, s:o}", "name", name, "version",
                                         json_text(version), "origin",
                                         origin_get_name(inventory_get_origin(inventory, file)),
                                         "folder", json_text(folder)));
}

static json_t *describe_software(const Inventory *inventory)
{
    json_t *all = json_array();
    for (guint i = 0; i < inventory->frameworks->len; i++) {
        const Framework *framework = inventory->frameworks->pdata[i];
        add_software(all, inventory, framework->row->title, framework->version, framework->marker,
                     framework->folder->path);
    }
    for (const char *const *name = STRINGS("cudart", "cudnn", "cublas", "nccl"); *name; name++) {
        g_autoptr(GPtrArray) libraries = inventory_list_libraries(inventory, *name);
        for (guint i = 0; i < libraries->len; i++) {
            const CudaLibrary *library = libraries->pdata[i];
            add_software(all, inventory, library->title, version_format(library->version).text,
                         library->file, library->file->parent->path);
        }
    }
    return all;
}

void check_summarise(const Check *check)
{
    json_t *facts = check->report->facts;
    Platform platform = platform_from_json(check->config);
    g_autofree char *platform_text = platform_to_text(&platform);
    json_object_set_new(facts, "cuda", version_to_json(check_get_cuda(check)));
    json_object_set_new(facts, "platform", json_text(platform_text));
    json_object_set_new(facts, "quick", json_boolean(!check->inventory));
    json_object_set_new(facts, "target", target_to_json(check->target));
    json_object_set_new(facts, "nodes", describe_nodes(check));
    json_object_set_new(facts, "serves", describe_range(check));
    json_object_set(facts, "slimmed", check->slimming ?: json_null());
    if (!check->inventory)
        return;
    json_object_set_new(facts, "slim_savings", surplus_describe(check->inventory, check->target));
    json_object_set_new(facts, "software", describe_software(check->inventory));
    json_object_set_new(facts, "space", space_describe(check->inventory));
}
