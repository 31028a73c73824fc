/* Is there code for each GPU: native, or as PTX that the node's driver can compile? */
#include "builder/check/remedy.h"
#include "builder/check/workload.h"
#include "builder/cuda/slim_label.h"
#include "builder/inventory/coverage.h"

#define KEEP_JIT_CACHE                                                                             \
    "use a build with native code if there is one; else keep what the driver compiles on a "       \
    "volume, by starting containers with:\n"                                                       \
    "CUDA_CACHE_PATH=/cache/cuda CUDA_CACHE_MAXSIZE=4294967296"

static Version find_newest_ptx(const Check *check, const CheckedNode *node)
{
    Version compat = check_get_compat_driver(check, node);
    bool use_compat = compat.count && check->target->compat == COMPAT_FORWARD;
    return driver_newest_ptx(use_compat ? compat : node->hardware->driver);
}

/* A package whose main kernels serve the GPU may well have others for some GPUs alone. */
static bool is_served_otherwise(const Check *check, const Workload *part, const CheckedNode *node)
{
    for (guint i = 0; !part->is_main && part->file->owner && i < check->workloads->len; i++) {
        const Workload *other = check->workloads->pdata[i];
        if (other != part && other->kernels->len && other->file->owner == part->file->owner &&
            workload_get_support(other, node->gpu->capability) == SUPPORT_NATIVE)
            return true;
    }
    return false;
}

static void judge_kernels(Check *check, Workload *workload, const InventoryFile *file,
                          const CheckedNode *node)
{
    int capability = node->gpu->capability;
    Version newest_ptx = find_newest_ptx(check, node);
    Coverage coverage = coverage_of_binary(file->binary, capability, newest_ptx);
    bool decisive = file == workload->kernels->pdata[0];
    if (coverage.kind == COVERAGE_NATIVE)
        return;
    bool is_part = is_served_otherwise(check, workload, node);
    if (coverage.kind == COVERAGE_NONE && is_part) {
        Fault fault = { RULE_NO_GPU_CODE, .is_note = true, .path = file->path, .node = node,
                        .fix = "nothing, unless the work needs those parts" };
        check_add(check, &fault, "some parts of %s are for other GPUs alone", workload->title);
        return;
    }

    g_autofree char *fix = workload->framework ? remedy_reinstall(check, workload, node)
                                               : remedy_recompile(check, file);
    Fault fault = { .fails = workload->is_main && !workload->is_extension && decisive,
                    .path = file->path,
                    .node = node,
                    .workload = workload,
                    .fix = fix };
    const char *part = decisive && !is_part ? "" : "part of ";
    if (coverage.kind == COVERAGE_NONE) {
        g_autofree char *forms = coverage_describe(file->binary);
        fault.rule = RULE_NO_GPU_CODE;
        check_add(check, &fault,
                  "%s%s has no code for sm_%d, only for %s; no driver or base image changes that",
                  part, workload->title, capability, forms);
    } else if (coverage.kind == COVERAGE_PTX_TOO_NEW) {
        Version enough = cuda_oldest_driver(cuda_oldest_for_ptx(coverage.ptx_isa), COMPAT_NATIVE);
        g_autofree char *upgrade =
            g_strdup_printf("upgrade the driver%s%s, or %s", enough.count ? " to " : "",
                            version_format(enough).text, fix);
        fault.rule = RULE_PTX_TOO_NEW;
        fault.fix = upgrade;
        check_add(check, &fault,
                  "%s%s has only PTX %s for these GPUs, and their drivers are too old to compile "
                  "it (error 222)",
                  part, workload->title, version_format(coverage.ptx_isa).text);
    } else {
        /* One message for every file, since the wait is the same whoever causes it. */
        fault.rule = RULE_PTX_ONLY;
        fault.fails = false;
        fault.is_note = is_part;
        fault.fix = workload->framework ? KEEP_JIT_CACHE : fix;
        check_add(check, &fault,
                  "there is only PTX for these GPUs, which the driver compiles on first use: a new "
                  "container can take minutes to start");
    }
}

static void judge_toolkit(Check *check, const Workload *workload, const CheckedNode *node)
{
    Support support = workload_get_toolkit_support(workload, node->gpu->capability);
    if (support < SUPPORT_JIT)
        return;
    g_autofree char *fix = remedy_reinstall(check, workload, node);
    bool dropped = support == SUPPORT_NONE;
    Fault fault = { dropped ? RULE_NO_GPU_CODE : RULE_PTX_ONLY,
                    .fails = dropped && workload->is_main,
                    .path = workload->cuda_source,
                    .node = node,
                    .workload = workload,
                    .fix = fix };
    g_autofree char *subject = workload_describe_cuda(workload);
    check_add(check, &fault,
              dropped ? "%s has dropped sm_%d, whatever the driver allows"
                      : "%s is older than sm_%d, so only code that comes with PTX runs there",
              subject, node->gpu->capability);
}

/* The release that the framework was built with is the oldest that it accepts. */
static char *advise_older_cudnn(const Check *check, const Workload *workload)
{
    Version built =
        workload->framework ? version_cut(workload->framework->cudnn, 2) : (Version){ 0 };
    g_autofree char *soname = g_strdup_printf("libcudnn.so.%u", built.field[0]);
    const Loaded *loaded = link_map_find(workload->map, soname);
    const CudaLibrary *cudnn =
        loaded ? inventory_get_library(check->inventory, loaded->file) : NULL;
    if (built.count < 2 || !cudnn || version_has_prefix(cudnn->version, built))
        return g_strdup("use an older release of the framework, or if those nodes need no cuDNN, "
                        "waive this:\n--ignore 'no-gpu-code:libcudnn*'");
    return remedy_install_library(check, workload, soname, built,
                                  VERSION_OF(built.field[0], built.field[1] + 1));
}

/* cuDNN drops GPUs before its toolkit does. Other libraries, cuFFT above all, hide their code. */
static void judge_cudnn(Check *check, const Workload *workload, const CheckedNode *node)
{
    for (guint i = 0; i < workload->map->loaded->len; i++) {
        const Loaded *loaded = workload->map->loaded->pdata[i];
        if (!loaded->file || !g_str_has_prefix(loaded->name, "libcudnn_ops") ||
            coverage_has_any(loaded->file->binary, node->gpu->capability))
            continue;
        g_autofree char *fix = advise_older_cudnn(check, workload);
        Fault fault = { RULE_NO_GPU_CODE, .path = loaded->file->path, .node = node, .fix = fix };
        check_add(check, &fault,
                  "%s loads a cuDNN with no code for these GPUs, so convolutions and the like fail",
                  workload->title);
    }
}

static void judge_workload(Check *check, Workload *workload, const CheckedNode *node)
{
    int capability = node->gpu->capability;
    Support *support = &workload->support[node->index];
    Support found = workload_get_support(workload, capability);
    /* What cannot start there needs no warnings, but a second reason to fail is worth knowing. */
    if (*support == SUPPORT_NONE && found != SUPPORT_NONE)
        return;

    if (!workload->kernels->len ||
        workload_get_toolkit_support(workload, capability) == SUPPORT_NONE)
        judge_toolkit(check, workload, node);
    else
        judge_kernels(check, workload, workload->kernels->pdata[0], node);
    if (*support == SUPPORT_NONE || found == SUPPORT_NONE)
        return;

    *support = MAX(*support, found);
    for (guint i = 1; i < workload->kernels->len; i++)
        judge_kernels(check, workload, workload->kernels->pdata[i], node);
    if (workload->is_main && workload->map)
        judge_cudnn(check, workload, node);
}

/* True if it fails there, which then explains all that the other rules would find missing. */
static bool judge_slimming(Check *check, const CheckedNode *node)
{
    int capability = node->gpu->capability;
    if (slim_label_serves(check->slimming, capability))
        return false;
    g_autofree char *removal = slim_label_describe(check->slimming);
    Fault fault = { RULE_SLIMMED, .fails = true, .path = SLIM_LABEL, .node = node,
                    .fix = "build the image that was slimmed, which may be this one's base, again "
                           "with these GPUs in its target or with:\n--slim=false" };
    check_add(check, &fault, "%s, and these GPUs are of another compute capability", removal);
    return !check_policy_find_waiver(check->policy, RULE_SLIMMED, SLIM_LABEL, capability);
}

void judge_gpu_code(Check *check)
{
    for (guint i = 0; i < check->nodes->len; i++) {
        const CheckedNode *node = check->nodes->pdata[i];
        if (!node->gpu || judge_slimming(check, node))
            continue;
        for (guint j = 0; j < check->workloads->len; j++) {
            Workload *workload = check->workloads->pdata[j];
            bool judged = workload->is_main || !check_is_stopped_on(check, node);
            if (judged && (workload->kernels->len || (workload->is_main && workload->cuda.count)))
                judge_workload(check, workload, node);
        }
    }
}
