#include "builder/check/judge.h"

#include "builder/check/workload.h"
#include "builder/cuda/slim_label.h"
#include "support/text.h"

static void checked_node_free(void *item)
{
    CheckedNode *node = item;
    g_free(node->name);
    g_free(node);
}

static void add_node(Check *check, const Node *whole, const Gpu *gpu)
{
    Node *hardware = target_add_node(check->single_gpu_nodes);
    hardware->driver = whole->driver;
    hardware->reported_cuda = whole->reported_cuda;
    if (gpu)
        g_array_append_val(hardware->gpus, *gpu);
    CheckedNode *node = g_new(CheckedNode, 1);
    *node = (CheckedNode){
        .index = check->nodes->len,
        .hardware = hardware,
        .gpu = gpu,
        .name = gpu || hardware->driver.count ? node_describe(hardware) : NULL,
    };
    g_ptr_array_add(check->nodes, node);
}

static void list_nodes(Check *check)
{
    check->single_gpu_nodes = target_new();
    check->nodes = g_ptr_array_new_with_free_func(checked_node_free);
    for (guint i = 0; i < check->target->nodes->len; i++) {
        const Node *node = check->target->nodes->pdata[i];
        for (guint j = 0; j < node->gpus->len; j++)
            add_node(check, node, &g_array_index(node->gpus, Gpu, j));
        if (!node->gpus->len && node->driver.count)
            add_node(check, node, NULL);
    }
    if (!check->nodes->len)
        add_node(check, &(Node){ 0 }, NULL);
}

void check_begin(Check *check)
{
    check->report = report_new();
    check->loader = check->inventory ? loader_new(check->inventory, check->config) : NULL;
    check->purpose = check->inventory ? purpose_find(check->inventory, check->config) : NULL;
    check->interpreter_maps =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)link_map_free);
    check->slimming = slim_label_read(check->config);
    list_nodes(check);
    workloads_find(check);
}

void check_clear(Check *check)
{
    g_ptr_array_unref(check->workloads);
    g_ptr_array_unref(check->nodes);
    g_hash_table_unref(check->interpreter_maps);
    target_free(check->single_gpu_nodes);
    json_decref(check->slimming);
    purpose_free(check->purpose);
    loader_free(check->loader);
    report_free(check->report);
}

static bool links_into(const Binary *binary, const Workload *framework)
{
    for (guint i = 0; i < binary->needed->len; i++) {
        const Loaded *loaded = link_map_find(framework->map, binary->needed->pdata[i]);
        if (loaded && loaded->file &&
            g_str_has_prefix(loaded->file->path, framework->framework->folder->path))
            return true;
    }
    return false;
}

static bool depends_on(const Workload *workload, const Workload *other)
{
    const Binary *binary = workload->file ? workload->file->binary : NULL;
    return workload == other ||
           (binary && other->framework && other->map && links_into(binary, other));
}

static void mark_stopped(Check *check, const Fault *fault, Support support)
{
    for (guint i = 0; i < check->workloads->len; i++) {
        Workload *workload = check->workloads->pdata[i];
        /* A fatal fault in an extension is the loss of the stack that it extends. */
        if (fault->workload && fault->workload->is_main && !depends_on(workload, fault->workload))
            continue;
        for (guint node = 0; node < check->nodes->len; node++)
            if (!fault->node || fault->node->index == node)
                workload->support[node] = MAX(workload->support[node], support);
    }
}

void check_add(Check *check, const Fault *fault, const char *format, ...)
{
    g_autofree char *message = TEXT_FROM_VARARGS(format);
    int capability = fault->node && fault->node->gpu ? fault->node->gpu->capability : 0;
    Finding finding = {
        .rule = fault->rule,
        .level = fault->fails     ? VERDICT_FAIL
                 : fault->is_note ? VERDICT_NOTE
                                  : VERDICT_WARN,
        .path = fault->path,
        .node = fault->node ? fault->node->name : NULL,
        .message = message,
        .fix = fault->fix,
        .waiver = check_policy_find_waiver(check->policy, fault->rule, fault->path, capability),
    };
    report_add(check->report, &finding);
    if (fault->fails && !fault->by_choice)
        mark_stopped(check, fault, finding.waiver ? SUPPORT_WAIVED : SUPPORT_NONE);
}

bool check_has_cuda(const Check *check)
{
    for (guint i = 0; i < check->workloads->len; i++)
        if (workload_is_for_cuda(check->workloads->pdata[i]))
            return true;
    return false;
}

bool check_has_cuda_framework(const Check *check)
{
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (workload->framework && workload->is_main && workload_is_for_cuda(workload))
            return true;
    }
    return false;
}

bool check_has_gpu_code(const Check *check)
{
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (workload->framework ? workload_is_for_cuda(workload) : workload->kernels->len)
            return true;
    }
    return false;
}

const Workload *check_find_framework(const Check *check, const InventoryPackage *package)
{
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (workload->framework && workload->file->owner == package)
            return workload;
    }
    return NULL;
}

Version check_get_cuda(const Check *check)
{
    Version newest = { 0 };
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (workload->is_main && version_compare(workload->cuda, newest) > 0)
            newest = workload->cuda;
    }
    return newest;
}

bool check_is_stopped_on(const Check *check, const CheckedNode *node)
{
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (workload->is_main && workload->support[node->index] == SUPPORT_NONE)
            return true;
    }
    return false;
}
