#include "builder/cuda/target.h"

#include <string.h>

#include "builder/cuda/tables.h"
#include "support/progress.h"
#include "support/text.h"

/* Nothing older runs a CUDA that has images, and it tells a driver from a CUDA version. */
#define OLDEST_BRANCH 340
#define LONGEST_BRANCH 4

const char *compat_get_name(Compat compat)
{
    static const char *const names[] = { NULL, "native", "minor", "forward", "none" };
    return names[compat];
}

static void node_free(void *node)
{
    g_array_unref(((Node *)node)->gpus);
    g_free(node);
}

Target *target_new(void)
{
    Target *target = g_new0(Target, 1);
    target->nodes = g_ptr_array_new_with_free_func(node_free);
    target->compat = COMPAT_MINOR;
    return target;
}

static void node_add_gpus_of(Node *node, const Node *other)
{
    for (guint i = 0; i < other->gpus->len; i++)
        node_add_parsed_gpu(node, &g_array_index(other->gpus, Gpu, i));
}

void target_merge(Target *target, const Target *other)
{
    for (const Platform *platform = other->platforms; *platform->os; platform++) {
        g_autofree char *text = platform_to_text(platform);
        target_add_platforms(target, text, NULL);
    }
    target->has_x86_hosts |= other->has_x86_hosts;
    for (guint i = 0; i < other->nodes->len; i++) {
        const Node *original = other->nodes->pdata[i];
        Node *node = target_add_node(target);
        node->driver = original->driver;
        node->reported_cuda = original->reported_cuda;
        node_add_gpus_of(node, original);
    }
}

Target *target_dup(const Target *target)
{
    Target *copy = target_new();
    copy->compat = target->compat;
    target_merge(copy, target);
    return copy;
}

void target_free(Target *target)
{
    if (!target)
        return;
    g_ptr_array_unref(target->nodes);
    g_free(target);
}

Node *target_add_node(Target *target)
{
    Node *node = g_new0(Node, 1);
    node->gpus = g_array_new(FALSE, FALSE, sizeof(Gpu));
    g_ptr_array_add(target->nodes, node);
    return node;
}

static Version oldest_of_branch(Version branch)
{
    TABLE_FOREACH (ToolkitRow, row, TABLE_TOOLKITS)
        if (version_has_prefix(row->driver, branch))
            return row->driver;
    return branch;
}

bool node_set_driver(Node *node, const char *text, GError **error)
{
    g_autofree char *trimmed = g_strstrip(g_strdup(text));
    Version driver;
    bool readable = version_parse(trimmed + (g_ascii_toupper(*trimmed) == 'R'), &driver, NULL);
    if (readable && driver.field[0] >= OLDEST_BRANCH && driver.width[0] <= LONGEST_BRANCH) {
        node->driver = driver.count == 1 ? oldest_of_branch(driver) : driver;
        node->reported_cuda = (Version){ 0 };
        return true;
    }

    error_set(error, ERROR_USAGE, "'%s' is not a driver version", text);
    Version native = cuda_oldest_driver(driver, COMPAT_NATIVE);
    if (readable && native.count)
        error_hint(error,
                   "it looks like a CUDA version, which comes with driver %u; nvidia-smi "
                   "prints both",
                   native.field[0]);
    return error_hint(error, "write it as nvidia-smi does (535.183.01), or its branch (535)");
}

static int compare_gpus(const void *left, const void *right)
{
    const Gpu *a = left, *b = right;
    return a->capability - b->capability ?: strcmp(a->name, b->name);
}

static void gpu_list_add(GArray *gpus, const Gpu *gpu)
{
    for (guint i = 0; i < gpus->len; i++) {
        Gpu *known = &g_array_index(gpus, Gpu, i);
        if (compare_gpus(known, gpu) != 0)
            continue;
        /* Of two cards of one name, the image must fit the smaller. */
        int memory_gib = MIN(known->memory_gib ?: gpu->memory_gib, gpu->memory_gib ?: G_MAXINT);
        if (!*known->cloud)
            *known = *gpu;
        known->memory_gib = memory_gib;
        if (!*gpu->cloud || g_str_equal(known->cloud, gpu->cloud))
            return;
    }
    g_array_append_val(gpus, *gpu);
    g_array_sort(gpus, compare_gpus);
}

void node_add_parsed_gpu(Node *node, const Gpu *gpu)
{
    gpu_list_add(node->gpus, gpu);
}

bool node_add_gpu(Node *node, const char *text, GError **error)
{
    Gpu gpu;
    if (!gpu_parse(text, &gpu, error))
        return false;
    node_add_parsed_gpu(node, &gpu);
    return true;
}

bool target_set_compat(Target *target, const char *text, GError **error)
{
    for (Compat compat = COMPAT_NATIVE; compat <= COMPAT_FORWARD; compat++) {
        if (g_ascii_strcasecmp(text, compat_get_name(compat)) == 0) {
            target->compat = compat;
            return true;
        }
    }
    error_set(error, ERROR_USAGE, "compat is native, minor or forward, not '%s'", text);
    const char *nearest = text_nearest(text, STRINGS("native", "minor", "forward"));
    return nearest && error_hint(error, "did you mean '%s'?", nearest);
}

static int compare_nodes(const void *a, const void *b)
{
    return version_compare((*(Node *const *)a)->driver, (*(Node *const *)b)->driver);
}

static void merge_nodes(GPtrArray *nodes)
{
    g_ptr_array_sort(nodes, compare_nodes);
    for (guint i = nodes->len; i-- > 0;) {
        const Node *node = nodes->pdata[i];
        bool repeats = i > 0 && compare_nodes(&nodes->pdata[i - 1], &nodes->pdata[i]) == 0;
        if (repeats)
            node_add_gpus_of(nodes->pdata[i - 1], node);
        if (repeats || (!node->driver.count && !node->gpus->len))
            g_ptr_array_remove_index(nodes, i);
    }
}

/* A command may finish several targets that share nodes. Quarks remember what was said. */
G_GNUC_PRINTF(1, 2) static void warn_once(const char *format, ...)
{
    g_autofree char *message = TEXT_FROM_VARARGS(format);
    if (!g_quark_try_string(message))
        progress_warn("%s", g_quark_to_string(g_quark_from_string(message)));
}

static void warn_of_gpu(const Gpu *gpu, const Node *node)
{
    const CapabilityRow *known = NULL;
    TABLE_FOREACH (CapabilityRow, row, TABLE_CAPABILITIES)
        if (!known && row->capability == gpu->capability)
            known = row;

    if (!known)
        warn_once("compute capability %s is not in cukiln's tables, so choices for it are a "
                  "best effort",
                  version_format(capability_to_version(gpu->capability)).text);
    else if (known->last_driver.count &&
             node->driver.field[0] >= known->last_driver.field[0] + DRIVER_BRANCH_STEP)
        warn_once("driver %s no longer supports the %s; branch %u was the last that did",
                  version_format(node->driver).text, gpu->name, known->last_driver.field[0]);
    else if (node->driver.count && version_compare(node_native_cuda(node), known->first_cuda) < 0)
        warn_once("driver %s is older than the %s, which came with CUDA %s",
                  version_format(node->driver).text, gpu->name,
                  version_format(known->first_cuda).text);
}

static void warn_of_node(const Node *node)
{
    if (driver_is_newer_than_tables(node->driver))
        warn_once("driver %s is newer than cukiln's tables, so choices for it are a best effort",
                  version_format(node->driver).text);
    for (guint i = 0; i < node->gpus->len; i++)
        warn_of_gpu(&g_array_index(node->gpus, Gpu, i), node);
}

void target_finish(Target *target)
{
    merge_nodes(target->nodes);
    for (guint i = 0; i < target->nodes->len; i++)
        warn_of_node(target->nodes->pdata[i]);
}

bool target_is_empty(const Target *target)
{
    g_autoptr(GArray) gpus = target_dup_gpus(target);
    return !gpus->len && !target_oldest_driver(target).count;
}

Version target_oldest_driver(const Target *target)
{
    Version oldest = { 0 };
    for (guint i = 0; i < target->nodes->len; i++) {
        Version driver = ((Node *)target->nodes->pdata[i])->driver;
        if (driver.count && (!oldest.count || version_compare(driver, oldest) < 0))
            oldest = driver;
    }
    return oldest;
}

GArray *target_dup_gpus(const Target *target)
{
    Node all = { .gpus = g_array_new(FALSE, FALSE, sizeof(Gpu)) };
    for (guint i = 0; i < target->nodes->len; i++)
        node_add_gpus_of(&all, target->nodes->pdata[i]);
    return all.gpus;
}

char *node_describe(const Node *node)
{
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < node->gpus->len; i++)
        g_string_append_printf(text, "%s%s", i ? ", " : "", g_array_index(node->gpus, Gpu, i).name);
    if (node->driver.count)
        g_string_append_printf(text, "%sdriver %s", text->len ? " on " : "",
                               version_format(node->driver).text);
    return g_string_free(text, FALSE);
}

char *target_describe(const Target *target)
{
    if (target_is_empty(target))
        return g_strdup("any driver and GPU");
    g_autoptr(GPtrArray) nodes = text_array_new();
    for (guint i = 0; i < target->nodes->len; i++)
        g_ptr_array_add(nodes, node_describe(target->nodes->pdata[i]));
    return text_array_join(nodes, "; ");
}

/* The best that a toolkit can build for a GPU: SASS, else PTX, else a capability of 0. */
static GpuCode code_to_build(Version toolkit, int capability)
{
    if (!toolkit.count || (cuda_is_newer_than_tables(toolkit) &&
                           cuda_gpu_support(toolkit, capability) == GPU_SUPPORTED))
        return (GpuCode){ .capability = capability };
    GpuCode best = { 0 };
    TABLE_FOREACH (CapabilityRow, row, TABLE_CAPABILITIES)
        if (row->capability <= capability && row->capability > best.capability &&
            version_compare(row->first_cuda, toolkit) <= 0 &&
            cuda_gpu_support(toolkit, row->capability) == GPU_SUPPORTED)
            best.capability = row->capability;
    best.ptx = !gpu_code_runs_on(best, capability);
    return best;
}

GStrv target_dup_compiler_env(const Target *target, Version toolkit)
{
    g_autoptr(GArray) gpus = target_dup_gpus(target);
    g_autoptr(GString) torch = g_string_new(NULL);
    g_autoptr(GString) cmake = g_string_new(NULL);
    GpuCode last = { 0 };
    for (guint i = 0; i < gpus->len; i++) {
        GpuCode code = code_to_build(toolkit, g_array_index(gpus, Gpu, i).capability);
        if (!code.capability)
            continue;
        bool repeats = code.capability == last.capability;
        if (!repeats) {
            g_string_append_printf(torch, "%s%s", last.capability ? ";" : "",
                                   version_format(capability_to_version(code.capability)).text);
            g_string_append_printf(cmake, "%s%d", last.capability ? ";" : "", code.capability);
        }
        /* CMake adds PTX by itself. */
        if (code.ptx && !(repeats && last.ptx))
            g_string_append(torch, "+PTX");
        last = code;
    }

    GStrv env = g_new0(char *, 1);
    if (!last.capability)
        return env;
    env = g_environ_setenv(env, "TORCH_CUDA_ARCH_LIST", torch->str, TRUE);
    return g_environ_setenv(env, "CUDAARCHS", cmake->str, TRUE);
}
