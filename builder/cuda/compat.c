#include "builder/cuda/compat.h"

#include <string.h>

#include "builder/cuda/tables.h"
#include "support/json.h"
#include "support/text.h"

static Version release_of(Version cuda)
{
    return VERSION_OF(cuda.field[0], cuda.field[1]);
}

/* The newest row that is not newer than `cuda`; NULL if the tables start later. */
static const ToolkitRow *toolkit_up_to(Version cuda)
{
    const ToolkitRow *found = NULL;
    TABLE_FOREACH (ToolkitRow, row, TABLE_TOOLKITS)
        if (version_compare(row->cuda, cuda) <= 0 &&
            (!found || version_compare(row->cuda, found->cuda) > 0))
            found = row;
    return found;
}

static const ToolkitRow *newest_toolkit(void)
{
    return toolkit_up_to(VERSION_OF(G_MAXUINT, 0));
}

static const ToolkitRow *toolkit_of_driver(Version driver)
{
    const ToolkitRow *found = NULL;
    TABLE_FOREACH (ToolkitRow, row, TABLE_TOOLKITS)
        if (row->driver.field[0] <= driver.field[0] &&
            (!found || version_compare(row->cuda, found->cuda) > 0))
            found = row;
    return found;
}

Version cuda_newest_known(Version prefix)
{
    const ToolkitRow *row =
        prefix.count ? toolkit_up_to(VERSION_OF(prefix.field[0], G_MAXUINT)) : newest_toolkit();
    return row && version_has_prefix(row->cuda, prefix) ? row->cuda : prefix;
}

bool cuda_is_newer_than_tables(Version cuda)
{
    return version_compare(release_of(cuda), newest_toolkit()->cuda) > 0;
}

bool driver_is_newer_than_tables(Version driver)
{
    return driver.field[0] >= newest_toolkit()->driver.field[0] + DRIVER_BRANCH_STEP;
}

Version driver_native_cuda(Version driver)
{
    const ToolkitRow *row = toolkit_of_driver(driver);
    return row ? row->cuda : (Version){ 0 };
}

Version node_native_cuda(const Node *node)
{
    return node->reported_cuda.count ? node->reported_cuda : driver_native_cuda(node->driver);
}

Version driver_newest_ptx(Version driver)
{
    const ToolkitRow *row = toolkit_of_driver(driver);
    return row && !driver_is_newer_than_tables(driver) ? row->ptx : (Version){ 0 };
}

Version cuda_oldest_for_ptx(Version isa)
{
    Version oldest = { 0 };
    TABLE_FOREACH (ToolkitRow, row, TABLE_TOOLKITS)
        if (isa.count && version_compare(row->ptx, isa) >= 0 &&
            (!oldest.count || version_compare(row->cuda, oldest) < 0))
            oldest = row->cuda;
    return oldest;
}

Version cuda_oldest_driver(Version cuda, Compat loosest)
{
    const ToolkitRow *row = toolkit_up_to(release_of(cuda));
    if (!row || row->cuda.field[0] != cuda.field[0])
        return (Version){ 0 };
    bool listed = version_has_prefix(cuda, row->cuda);
    if (loosest >= COMPAT_MINOR && row->minor_driver.count &&
        (!listed || row->minor_driver.field[0] < row->driver.field[0]))
        return row->minor_driver;
    return listed ? row->driver : (Version){ 0 };
}

char *cuda_describe_drivers(Version cuda)
{
    Version native = cuda_oldest_driver(cuda, COMPAT_NATIVE);
    Version minor = cuda_oldest_driver(cuda, COMPAT_MINOR);
    GString *text = g_string_new(NULL);
    if (native.count)
        g_string_printf(text, "driver %s or newer", version_format(native).text);
    else if (cuda_is_newer_than_tables(cuda))
        g_string_printf(text, "a driver newer than branch %u", newest_toolkit()->driver.field[0]);
    else
        g_string_assign(text, "any driver");
    if (version_compare(minor, native) != 0)
        g_string_append_printf(text, ", or from %s by minor-version compatibility",
                               version_format(minor).text);
    return g_string_free(text, FALSE);
}

/* The toolkits that can build SASS for a GPU: for its capability or a lower one of its family. */
static CapabilityRow toolkits_for_gpu(int capability)
{
    CapabilityRow span = { 0 };
    TABLE_FOREACH (CapabilityRow, row, TABLE_CAPABILITIES) {
        if (!gpu_code_runs_on((GpuCode){ .capability = row->capability }, capability))
            continue;
        Version first = span.capability && version_compare(span.first_cuda, row->first_cuda) < 0
                            ? span.first_cuda
                            : row->first_cuda;
        if (row->capability > span.capability)
            span = *row;
        span.first_cuda = first;
    }
    /* For a GPU newer than the tables, the newest major version is the best guess. */
    if (!span.capability)
        span.first_cuda = VERSION_OF(newest_toolkit()->cuda.field[0], 0);
    return span;
}

GpuSupport cuda_gpu_support(Version cuda, int capability)
{
    CapabilityRow span = toolkits_for_gpu(capability);
    if (version_compare(release_of(cuda), span.first_cuda) < 0)
        return GPU_NOT_YET_KNOWN;
    bool dropped = span.last_cuda.count && version_compare(release_of(cuda), span.last_cuda) > 0;
    return dropped ? GPU_DROPPED : GPU_SUPPORTED;
}

Fit fit_refusal(const char *format, ...)
{
    Fit fit = { .compat = COMPAT_NONE };
    g_autofree char *reason = TEXT_FROM_VARARGS(format);
    g_strlcpy(fit.reason, reason, sizeof fit.reason);
    return fit;
}

bool fit_is_nearer_miss(const Fit *fit, const Fit *than)
{
    return fit->enough_driver.count &&
           (!than->enough_driver.count ||
            version_compare(fit->enough_driver, than->enough_driver) < 0);
}

static Fit fit_gpu(Version cuda, const Gpu *gpu)
{
    GpuSupport support = cuda_gpu_support(cuda, gpu->capability);
    if (support == GPU_SUPPORTED)
        return (Fit){ .suits = true };
    CapabilityRow span = toolkits_for_gpu(gpu->capability);
    bool dropped = support == GPU_DROPPED;
    return fit_refusal("CUDA %s %s the %s (compute capability %s), which needs CUDA %s or %s",
                       version_format(cuda).text, dropped ? "has dropped" : "does not know",
                       gpu->name, version_format(capability_to_version(gpu->capability)).text,
                       version_format(dropped ? span.last_cuda : span.first_cuda).text,
                       dropped ? "older" : "newer");
}

static bool can_go_forward(const ToolkitRow *toolkit, const Node *node)
{
    for (guint i = 0; i < node->gpus->len; i++)
        if (compat_library_gpu_support(NULL, &g_array_index(node->gpus, Gpu, i)) == FORWARD_REFUSED)
            return false;
    for (guint i = 0; i < toolkit->forward_branches->len; i++)
        if (version_has_prefix(node->driver, g_array_index(toolkit->forward_branches, Version, i)))
            return true;
    return false;
}

static Compat compat_with_driver(Version cuda, const Node *node)
{
    if (!node->driver.count)
        return COMPAT_UNKNOWN;
    bool beyond_telling = driver_is_newer_than_tables(node->driver) && !node->reported_cuda.count;
    const ToolkitRow *toolkit = toolkit_up_to(cuda);
    if (!toolkit || beyond_telling || version_compare(cuda, node_native_cuda(node)) <= 0)
        return COMPAT_NATIVE;
    if (node->reported_cuda.field[0] == cuda.field[0])
        return COMPAT_MINOR;
    if (toolkit->cuda.field[0] != cuda.field[0])
        return COMPAT_NONE;
    if (toolkit->minor_driver.count && version_compare(node->driver, toolkit->minor_driver) >= 0)
        return COMPAT_MINOR;
    return can_go_forward(toolkit, node) ? COMPAT_FORWARD : COMPAT_NONE;
}

static bool driver_knows_gpus(Version driver, const Node *node)
{
    for (guint i = 0; i < node->gpus->len; i++) {
        Version last = toolkits_for_gpu(g_array_index(node->gpus, Gpu, i).capability).last_driver;
        if (last.count && driver.field[0] > last.field[0])
            return false;
    }
    return true;
}

static Fit fit_driver(Version cuda, const Node *node, Compat loosest)
{
    Compat compat = compat_with_driver(cuda, node);
    if (compat <= COMPAT_NATIVE)
        return (Fit){ .suits = true, .compat = compat };

    Fit fit;
    Version enough = cuda_oldest_driver(cuda, loosest);
    g_autofree char *where = node_describe(node);
    if (compat <= loosest) {
        fit = fit_refusal("CUDA %s runs on %s by %s compatibility", version_format(cuda).text,
                          where, compat == COMPAT_MINOR ? "minor-version" : "forward");
        fit.suits = true;
    } else {
        g_autofree char *needed =
            enough.count ? g_strdup_printf("driver %s or newer", version_format(enough).text)
                         : g_strdup("a newer driver");
        fit = fit_refusal("CUDA %s needs %s%s, but the target has %s", version_format(cuda).text,
                          needed, compat == COMPAT_MINOR ? " to run natively" : "", where);
        if (driver_knows_gpus(enough, node))
            fit.enough_driver = enough;
    }
    fit.compat = compat;
    return fit;
}

Fit cuda_fit_node(Version cuda, const Node *node, Compat loosest)
{
    if (!cuda.count)
        return (Fit){ .suits = true };
    for (guint i = 0; i < node->gpus->len; i++) {
        Fit fit = fit_gpu(release_of(cuda), &g_array_index(node->gpus, Gpu, i));
        if (!fit.suits)
            return fit;
    }
    return fit_driver(release_of(cuda), node, loosest);
}

Fit cuda_fit_target(Version cuda, const Target *target, Compat loosest)
{
    Fit worst = { .suits = true };
    for (guint i = 0; i < target->nodes->len; i++) {
        Fit fit = cuda_fit_node(cuda, target->nodes->pdata[i], loosest);
        /* A misfit that no driver cures outweighs one that a driver does. */
        if (!fit.suits && !fit.enough_driver.count && fit.compat == COMPAT_NONE)
            return fit;
        if (fit.compat > worst.compat)
            worst = fit;
    }
    return worst;
}

static void keep_if_newer(Version *newest, Version cuda, const Target *target, Compat loosest)
{
    if (version_compare(cuda, *newest) > 0 && cuda_fit_target(cuda, target, loosest).suits)
        *newest = cuda;
}

Version cuda_newest_for(const Target *target, Compat loosest)
{
    Version newest = { 0 };
    TABLE_FOREACH (ToolkitRow, row, TABLE_TOOLKITS)
        keep_if_newer(&newest, row->cuda, target, loosest);
    for (guint i = 0; i < target->nodes->len; i++)
        keep_if_newer(&newest, ((Node *)target->nodes->pdata[i])->reported_cuda, target, loosest);
    return newest;
}

Version cuda_oldest_for(const Target *target)
{
    Version oldest = { 0 };
    g_autoptr(GArray) gpus = target_dup_gpus(target);
    for (guint i = 0; i < gpus->len; i++) {
        Version first = toolkits_for_gpu(g_array_index(gpus, Gpu, i).capability).first_cuda;
        if (version_compare(first, oldest) > 0)
            oldest = first;
    }
    return oldest;
}

static json_t *parse_compat_note(const char *note)
{
    return note ? json_parse(note, strlen(note), NULL) : NULL;
}

static bool note_lists(const json_t *note, const char *key, unsigned number)
{
    size_t i;
    const json_t *item;
    json_array_foreach (json_object_get(note, key), i, item)
        if (json_integer_value(item) == number)
            return true;
    return false;
}

static bool lists_branch(const json_t *note, Version driver)
{
    return note_lists(note, "driver", driver.field[0]);
}

ForwardSupport compat_library_gpu_support(const char *note, const Gpu *gpu)
{
    /*
     * NVIDIA does not document the note's "device" list. As values of nvmlBrandType_t, its numbers
     * are the brands that NVIDIA_REQUIRE_CUDA lets in beside the same library.
     */
    static const struct {
        const char *name;
        unsigned number;
    } workstations[] = { { "quadro", 1 }, { "quadrortx", 12 }, { "nvidiartx", 13 } };

    if (!gpu || gpu->data_centre)
        return FORWARD_SERVED;
    if (g_str_has_prefix(gpu->brand, "geforce") || g_str_has_prefix(gpu->brand, "titan"))
        return FORWARD_REFUSED;
    json_auto_t *parsed = parse_compat_note(note);
    for (size_t i = 0; i < G_N_ELEMENTS(workstations); i++)
        if (g_str_equal(gpu->brand, workstations[i].name) &&
            note_lists(parsed, "device", workstations[i].number))
            return FORWARD_SERVED;
    return FORWARD_UNCERTAIN;
}

bool compat_library_accepts(const char *note, Version driver)
{
    json_auto_t *parsed = parse_compat_note(note);
    return !json_array_size(json_object_get(parsed, "driver")) || lists_branch(parsed, driver);
}

bool compat_library_is_turned_on(Version library, const char *note, Version driver)
{
    json_auto_t *parsed = parse_compat_note(note);
    if (!parsed)
        return driver.count && library.field[0] > driver.field[0];
    return lists_branch(parsed, driver) && version_compare(library, driver) > 0;
}
