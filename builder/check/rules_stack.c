/* Is this the right kind of image: for the nodes' CPU, for CUDA, and for the wanted CUDA? */
#include "builder/check/remedy.h"
#include "builder/check/workload.h"
#include "image/config.h"

static void judge_platform(Check *check)
{
    const Platform *wanted = target_get_platform(check->target);
    Platform actual = platform_from_json(check->config);
    if (!wanted || g_str_equal(wanted->architecture, actual.architecture))
        return;
    g_autofree char *platform = platform_to_text(wanted);
    g_autofree char *fix =
        remedy_command("build it on such a machine", "cukiln build --platform", platform);
    check_add(check, &(Fault){ RULE_WRONG_PLATFORM, .fails = true, .fix = fix },
              "the image is for %s CPUs, and the target's are %s", actual.architecture,
              wanted->architecture);
}

static void judge_framework_platform(Check *check, const Workload *workload)
{
    const GPtrArray *modules = workload->framework->modules;
    const InventoryFile *module = modules->len ? modules->pdata[0] : NULL;
    if (!module || !module->binary || module->binary->defect ||
        loader_accepts(check->loader, module->binary))
        return;
    g_autofree char *fix = remedy_reinstall(check, workload, NULL);
    Fault fault = { RULE_WRONG_PLATFORM, .fails = workload->is_main, .path = module->path,
                    .workload = workload, .fix = fix };
    check_add(check, &fault, "%s is built for another CPU than the image's %s", workload->title,
              platform_from_json(check->config).architecture);
}

static void judge_cpu_build(Check *check, Workload *workload)
{
    /* Beside a CUDA framework it may be only a dependency, as TensorFlow is for TensorBoard. */
    bool gpu_is_meant = !target_is_empty(check->target) || check_has_cuda(check);
    bool incomplete = workload->framework->flavour == FRAMEWORK_INCOMPLETE;
    const InventoryFile *marker = workload->framework->marker;
    bool overwrote = workload->framework->row->optional;
    bool is_allowed = purpose_allows_cpu_build(check->purpose, workload->framework);
    bool fails = incomplete || (overwrote && purpose_includes(check->purpose, marker->rival)) ||
                 (gpu_is_meant && !check_has_cuda_framework(check) && !is_allowed);
    workload->is_main = fails;
    for (guint i = 0; i < check->nodes->len; i++)
        workload->support[i] = SUPPORT_CPU;

    g_autofree char *fix = remedy_reinstall(check, workload, NULL);
    Fault fault = { RULE_CPU_BUILD,
                    .fails = fails,
                    .is_note = is_allowed && !overwrote,
                    .path = workload->file->path,
                    .workload = workload,
                    .fix = fix };
    check_add(check, &fault, "%s %s", workload->title,
              incomplete ? "lacks its native libraries, so it cannot run at all"
              : overwrote
                  ? "is a CPU build that has overwritten a CUDA build, so it will never use the GPU"
                  : "is not a CUDA build, so it will never use the GPU");
}

/* The same for packages that are no frameworks. They fall back on the CPU without a word. */
static void judge_cpu_packages(Check *check)
{
    for (guint i = 0; check->purpose && i < check->purpose->packages->len; i++) {
        const InventoryPackage *installed = check->purpose->packages->pdata[i];
        const PackageRow *row = package_find_row(installed);
        if (!row || !row->cpu || target_is_empty(check->target) ||
            package_has_kernels(check->inventory, installed) ||
            check_find_framework(check, installed))
            continue;
        g_autofree char *path = g_strconcat("/", installed->package->metadata, NULL);
        Fault fault = { RULE_CPU_BUILD, .fails = !check_has_gpu_code(check),
                        .is_note = g_str_equal(row->cpu, "note"), .path = path,
                        .fix =
                            "install its CUDA build, or build it from source with CUDA turned on" };
        check_add(check, &fault, "%s %s is not a CUDA build, so it will never use the GPU",
                  row->title, installed->package->version);
    }
}

static void judge_cuda_range(Check *check, const Workload *workload)
{
    const VersionRange *range = &check->policy->cuda;
    if (!workload->is_main || !workload->cuda.count ||
        version_range_contains(range, workload->cuda))
        return;
    g_autofree char *fix = remedy_reinstall_in_range(check, workload);
    Fault fault = { RULE_CUDA_RANGE, .fails = true, .by_choice = true,
                    .path = workload->cuda_source, .fix = fix };
    check_add(check, &fault, "CUDA %s is outside the allowed range %s",
              version_format(workload->cuda).text, range->text);
}

static bool uses_other_interface(const Check *check)
{
    const char *wanted = config_get_env(check->config, "NVIDIA_DRIVER_CAPABILITIES") ?: "";
    return strstr(wanted, "video") || strstr(wanted, "graphics") ||
           inventory_find(check->inventory, "/etc/OpenCL/vendors/nvidia.icd");
}

static void judge_absence_of_cuda(Check *check)
{
    bool has_range = *check->policy->cuda.text;
    if (check_get_cuda(check).count || (!has_range && target_is_empty(check->target)))
        return;
    if (!check->inventory)
        check_add(check, &(Fault){ RULE_NO_CUDA, .fix = "check the files too: leave out --quick" },
                  "the config names no CUDA version, so there is nothing to judge");
    else if (!check->workloads->len)
        check_add(check,
                  &(Fault){ RULE_NO_CUDA, .is_note = uses_other_interface(check),
                            .fix = "install a CUDA framework, or if none is meant:\n"
                                   "--ignore no-cuda" },
                  "the image has no CUDA in it, although it has a %s",
                  target_is_empty(check->target) ? "CUDA range" : "target");
    else if (has_range && check_has_cuda(check))
        check_add(check,
                  &(Fault){ RULE_CUDA_RANGE, .fix = "link the CUDA Runtime as a shared library, "
                                                    "with this flag for nvcc:\n-cudart shared" },
                  "no file tells the image's CUDA version, so it may be outside the range %s",
                  check->policy->cuda.text);
}

void judge_stack(Check *check)
{
    judge_platform(check);
    for (guint i = 0; i < check->workloads->len; i++) {
        Workload *workload = check->workloads->pdata[i];
        if (!workload_is_for_cuda(workload))
            judge_cpu_build(check, workload);
        else if (workload->framework)
            judge_framework_platform(check, workload);
        judge_cuda_range(check, workload);
    }
    judge_cpu_packages(check);
    if (report_get_verdict(check->report) < VERDICT_FAIL)
        judge_absence_of_cuda(check);
}
