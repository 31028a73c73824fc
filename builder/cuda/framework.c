#include "builder/cuda/framework.h"

#include "builder/cuda/tables.h"

static bool covers(const FrameworkBuild *build, Version release)
{
    return version_compare(release, version_cut(build->first, release.count)) >= 0 &&
           version_compare(version_cut(release, build->last.count), build->last) <= 0;
}

static int newest_first(const void *left, const void *right)
{
    const FrameworkBuild *a = *(FrameworkBuild *const *)left, *b = *(FrameworkBuild *const *)right;
    return version_compare(b->last, a->last) ?: version_compare(b->cuda, a->cuda);
}

static gboolean is_same_build(const void *left, const void *right)
{
    const FrameworkBuild *a = left, *b = right;
    return version_compare(a->first, b->first) == 0 && g_str_equal(a->variant, b->variant);
}

GPtrArray *framework_list_builds(const char *framework, Version release)
{
    GPtrArray *builds = g_ptr_array_new();
    TABLE_FOREACH (FrameworkBuild, build, TABLE_FRAMEWORKS)
        if (g_str_equal(build->framework, framework) &&
            (!release.count || covers(build, release)) &&
            !g_ptr_array_find_with_equal_func(builds, build, is_same_build, NULL))
            g_ptr_array_add(builds, (FrameworkBuild *)build);
    g_ptr_array_sort(builds, newest_first);
    return builds;
}

Version framework_newest_release(const char *framework)
{
    g_autoptr(GPtrArray) builds = framework_list_builds(framework, (Version){ 0 });
    return builds->len ? ((FrameworkBuild *)builds->pdata[0])->last : (Version){ 0 };
}

char *framework_build_dup_range(const FrameworkBuild *build)
{
    Version after = build->last;
    after.field[after.count - 1]++;
    bool newest = version_compare(build->last, framework_newest_release(build->framework)) >= 0;
    return g_strdup_printf("%s>=%s%s%s", build->framework, version_format(build->first).text,
                           newest ? "" : ",<", newest ? "" : version_format(after).text);
}

static bool has_code_for(const FrameworkBuild *build, const Gpu *gpu, bool can_compile_ptx)
{
    for (guint i = 0; i < build->code->len; i++) {
        GpuCode code = g_array_index(build->code, GpuCode, i);
        if (gpu_code_runs_on(code, gpu->capability) && (!code.ptx || can_compile_ptx))
            return true;
    }
    return false;
}

/* The tables cannot say what code a GPU that they do not know would need. */
static bool capability_is_listed(int capability)
{
    TABLE_FOREACH (CapabilityRow, row, TABLE_CAPABILITIES)
        if (row->capability == capability)
            return true;
    return false;
}

const Gpu *framework_build_find_unserved_gpu(const FrameworkBuild *build, const Target *target)
{
    const Platform *platform = target_get_platform(target);
    if (!build->code->len || (platform && !g_str_equal(platform->architecture, "amd64")))
        return NULL;
    for (guint i = 0; i < target->nodes->len; i++) {
        const Node *node = target->nodes->pdata[i];
        bool ptx = cuda_fit_node(build->newest_cuda, node, COMPAT_FORWARD).compat != COMPAT_MINOR;
        for (guint j = 0; j < node->gpus->len; j++) {
            const Gpu *gpu = &g_array_index(node->gpus, Gpu, j);
            if (capability_is_listed(gpu->capability) && !has_code_for(build, gpu, ptx))
                return gpu;
        }
    }
    return NULL;
}

Fit framework_build_fit(const FrameworkBuild *build, const Target *target)
{
    Compat loosest = MIN(target->compat, COMPAT_MINOR);
    Fit fit = cuda_fit_target(build->newest_cuda, target, loosest);
    if (!fit.suits) {
        Fit with_oldest = cuda_fit_target(build->cuda, target, loosest);
        fit = with_oldest.suits ? with_oldest : fit;
    }
    if (fit.compat == COMPAT_FORWARD)
        fit.compat = COMPAT_NONE;

    const Gpu *gpu = framework_build_find_unserved_gpu(build, target);
    if (gpu && (fit.suits || fit.enough_driver.count))
        return fit_refusal("the %s build of %s %s has no code for the %s (compute capability %s)",
                           build->variant, build->framework, version_format(build->last).text,
                           gpu->name, version_format(capability_to_version(gpu->capability)).text);
    return fit;
}

const FrameworkBuild *framework_choose_build(const char *framework, Version release,
                                             const Target *target, Fit *why_not)
{
    g_autoptr(GPtrArray) builds = framework_list_builds(framework, release);
    const FrameworkBuild *best = NULL;
    Compat best_compat = COMPAT_NONE;
    Fit miss =
        fit_refusal("cukiln's tables have no %s %s", framework, version_format(release).text);
    for (guint i = 0; i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        if (best && !release.count && version_compare(build->last, best->last) < 0)
            break;
        Fit fit = framework_build_fit(build, target);
        if (fit.suits && fit.compat < best_compat) {
            best = build;
            best_compat = fit.compat;
        } else if (i == 0 || fit_is_nearer_miss(&fit, &miss)) {
            miss = fit;
        }
    }
    if (!best && why_not)
        *why_not = miss;
    return best;
}
