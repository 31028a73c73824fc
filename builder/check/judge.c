#include "builder/check/judge.h"

#include "builder/check/workload.h"
#include "builder/cuda/slim_label.h"
#include "support/text.h"

static void host_free(void *item)
{
    Host *host = item;
    g_free(host->name);
    g_free(host);
}

static void add_host(Audit *audit, const Node *whole, const Gpu *gpu)
{
    Node *node = target_add_node(audit->single_gpu_nodes);
    node->driver = whole->driver;
    node->reported_cuda = whole->reported_cuda;
    if (gpu)
        g_array_append_val(node->gpus, *gpu);
    Host *host = g_new(Host, 1);
    *host = (Host){
        .index = audit->hosts->len,
        .node = node,
        .gpu = gpu,
        .name = gpu || node->driver.count ? node_describe(node) : NULL,
    };
    g_ptr_array_add(audit->hosts, host);
}

static void list_hosts(Audit *audit)
{
    audit->single_gpu_nodes = target_new();
    audit->hosts = g_ptr_array_new_with_free_func(host_free);
    for (guint i = 0; i < audit->target->nodes->len; i++) {
        const Node *node = audit->target->nodes->pdata[i];
        for (guint j = 0; j < node->gpus->len; j++)
            add_host(audit, node, &g_array_index(node->gpus, Gpu, j));
        if (!node->gpus->len && node->driver.count)
            add_host(audit, node, NULL);
    }
    if (!audit->hosts->len)
        add_host(audit, &(Node){ 0 }, NULL);
}

void audit_begin(Audit *audit)
{
    audit->report = report_new();
    audit->loader = audit->inventory ? loader_new(audit->inventory, audit->config) : NULL;
    audit->interpreter_maps =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)link_map_free);
    audit->slimming = slim_label_read(audit->config);
    list_hosts(audit);
    workloads_find(audit);
}

void audit_clear(Audit *audit)
{
    g_ptr_array_unref(audit->workloads);
    g_ptr_array_unref(audit->hosts);
    g_hash_table_unref(audit->interpreter_maps);
    target_free(audit->single_gpu_nodes);
    json_decref(audit->slimming);
    loader_free(audit->loader);
    report_free(audit->report);
}

static void mark_stopped(Audit *audit, const Fault *fault, Support support)
{
    for (guint i = 0; i < audit->workloads->len; i++) {
        Workload *workload = audit->workloads->pdata[i];
        /* A fatal fault in an extension is the loss of the stack that it extends. */
        if (fault->workload && fault->workload->is_main && fault->workload != workload)
            continue;
        for (guint host = 0; host < audit->hosts->len; host++)
            if (!fault->host || fault->host->index == host)
                workload->support[host] = MAX(workload->support[host], support);
    }
}

void audit_add(Audit *audit, const Fault *fault, const char *format, ...)
{
    g_autofree char *message = TEXT_FROM_VARARGS(format);
    int capability = fault->host && fault->host->gpu ? fault->host->gpu->capability : 0;
    Finding finding = {
        .rule = fault->rule,
        .level = fault->fails ? VERDICT_FAIL : VERDICT_WARN,
        .path = fault->path,
        .node = fault->host ? fault->host->name : NULL,
        .message = message,
        .fix = fault->fix,
        .waiver = check_policy_find_waiver(audit->policy, fault->rule, fault->path, capability),
    };
    report_add(audit->report, &finding);
    if (fault->fails && !fault->by_choice)
        mark_stopped(audit, fault, finding.waiver ? SUPPORT_WAIVED : SUPPORT_NONE);
}

bool audit_has_cuda(const Audit *audit)
{
    for (guint i = 0; i < audit->workloads->len; i++)
        if (workload_is_for_cuda(audit->workloads->pdata[i]))
            return true;
    return false;
}

bool audit_has_cuda_framework(const Audit *audit)
{
    for (guint i = 0; i < audit->workloads->len; i++) {
        const Workload *workload = audit->workloads->pdata[i];
        if (workload->framework && workload_is_for_cuda(workload))
            return true;
    }
    return false;
}

const Workload *audit_find_framework(const Audit *audit, FrameworkKind kind)
{
    for (guint i = 0; i < audit->workloads->len; i++) {
        const Workload *workload = audit->workloads->pdata[i];
        if (workload->framework && workload->framework->kind == kind &&
            workload_is_for_cuda(workload))
            return workload;
    }
    return NULL;
}

Version audit_get_cuda(const Audit *audit)
{
    Version newest = { 0 };
    for (guint i = 0; i < audit->workloads->len; i++) {
        const Workload *workload = audit->workloads->pdata[i];
        if (workload->is_main && version_compare(workload->cuda, newest) > 0)
            newest = workload->cuda;
    }
    return newest;
}

bool audit_is_stopped_on(const Audit *audit, const Host *host)
{
    for (guint i = 0; i < audit->workloads->len; i++) {
        const Workload *workload = audit->workloads->pdata[i];
        if (workload->is_main && workload->support[host->index] == SUPPORT_NONE)
            return true;
    }
    return false;
}
