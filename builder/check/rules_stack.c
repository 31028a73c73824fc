/* Is this the right kind of image: for the nodes' CPU, for CUDA, and for the wanted CUDA? */
#include "builder/check/remedy.h"
#include "builder/check/workload.h"

static void judge_platform(Audit *audit)
{
    const Platform *wanted = target_get_platform(audit->target);
    Platform actual = platform_from_json(audit->config);
    if (!wanted || g_str_equal(wanted->architecture, actual.architecture))
        return;
    g_autofree char *platform = platform_to_text(wanted);
    g_autofree char *fix =
        remedy_command("build it on such a machine", "cukiln build --platform", platform);
    audit_add(audit, &(Fault){ RULE_WRONG_PLATFORM, .fails = true, .fix = fix },
              "the image is for %s CPUs, and the target's are %s", actual.architecture,
              wanted->architecture);
}

static void judge_framework_platform(Audit *audit, const Workload *workload)
{
    const GPtrArray *modules = workload->framework->modules;
    const InventoryFile *module = modules->len ? modules->pdata[0] : NULL;
    if (!module || !module->binary || module->binary->defect ||
        loader_accepts(audit->loader, module->binary))
        return;
    g_autofree char *fix = remedy_reinstall(audit, workload, NULL);
    Fault fault = { RULE_WRONG_PLATFORM, .fails = true, .path = module->path, .workload = workload,
                    .fix = fix };
    audit_add(audit, &fault, "%s is built for another CPU than the image's %s", workload->title,
              platform_from_json(audit->config).architecture);
}

static void judge_cpu_build(Audit *audit, Workload *workload)
{
    /* Beside a CUDA framework it may be only a dependency, as TensorFlow is for TensorBoard. */
    bool gpu_is_meant = !target_is_empty(audit->target) || audit_has_cuda(audit);
    bool incomplete = workload->framework->flavour == FRAMEWORK_INCOMPLETE;
    bool fails = incomplete || (gpu_is_meant && !audit_has_cuda_framework(audit));
    workload->is_main = fails;
    for (guint i = 0; i < audit->hosts->len; i++)
        workload->support[i] = SUPPORT_CPU;

    g_autofree char *fix = remedy_reinstall(audit, workload, NULL);
    Fault fault = { RULE_CPU_BUILD, .fails = fails, .path = workload->file->path,
                    .workload = workload, .fix = fix };
    audit_add(audit, &fault, "%s %s", workload->title,
              incomplete ? "lacks its native libraries, so it cannot run at all"
                         : "is not a CUDA build, so it will never use the GPU");
}

static void judge_cuda_range(Audit *audit, const Workload *workload)
{
    const VersionRange *range = &audit->policy->cuda;
    if (!workload->is_main || !workload->cuda.count ||
        version_range_contains(range, workload->cuda))
        return;
    g_autofree char *fix = remedy_reinstall_in_range(audit, workload);
    Fault fault = { RULE_CUDA_RANGE, .fails = true, .by_choice = true,
                    .path = workload->cuda_source, .fix = fix };
    audit_add(audit, &fault, "CUDA %s is outside the allowed range %s",
              version_format(workload->cuda).text, range->text);
}

static void judge_absence_of_cuda(Audit *audit)
{
    bool has_range = *audit->policy->cuda.text;
    if (audit_get_cuda(audit).count || (!has_range && target_is_empty(audit->target)))
        return;
    if (!audit->inventory)
        audit_add(audit, &(Fault){ RULE_NO_CUDA, .fix = "check the files too: leave out --quick" },
                  "the config names no CUDA version, so there is nothing to judge");
    else if (!audit->workloads->len)
        audit_add(audit,
                  &(Fault){ RULE_NO_CUDA, .fix = "install a CUDA framework, or if none is meant:\n"
                                                 "--ignore no-cuda" },
                  "the image has no CUDA in it, although it has a %s",
                  target_is_empty(audit->target) ? "CUDA range" : "target");
    else if (has_range && audit_has_cuda(audit))
        audit_add(audit,
                  &(Fault){ RULE_CUDA_RANGE, .fix = "link the CUDA Runtime as a shared library, "
                                                    "with this flag for nvcc:\n-cudart shared" },
                  "no file tells the image's CUDA version, so it may be outside the range %s",
                  audit->policy->cuda.text);
}

void judge_stack(Audit *audit)
{
    judge_platform(audit);
    for (guint i = 0; i < audit->workloads->len; i++) {
        Workload *workload = audit->workloads->pdata[i];
        if (!workload_is_for_cuda(workload))
            judge_cpu_build(audit, workload);
        else if (workload->framework)
            judge_framework_platform(audit, workload);
        judge_cuda_range(audit, workload);
    }
    judge_absence_of_cuda(audit);
}
