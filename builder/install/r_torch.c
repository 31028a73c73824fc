#include "builder/install/r.h"

#include "builder/cuda/framework.h"
#include "support/progress.h"
#include "support/text.h"

#define FRAMEWORK "r-torch"

/* Lantern loads the base's CUDA libraries, whose names carry the major version. */
static Fit judge_build(const FrameworkBuild *build, Version base, const Target *target)
{
    if (build->cuda.field[0] != base.field[0] && base.count)
        return fit_refusal("the base has CUDA %s", version_format(base).text);
    return framework_build_fit(build, target);
}

/* The base's own version first, then native over minor. `builds` has the newest CUDA first. */
static const FrameworkBuild *pick_build(const GPtrArray *builds, Version base, const Target *target)
{
    const FrameworkBuild *best = NULL;
    Compat best_compat = COMPAT_NONE;
    for (guint i = 0; i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        Fit fit = judge_build(build, base, target);
        if (fit.suits && base.count && version_has_prefix(base, build->cuda))
            return build;
        if (fit.suits && fit.compat < best_compat) {
            best = build;
            best_compat = fit.compat;
        }
    }
    return best;
}

static GPtrArray *list_builds(Version release)
{
    Version newest = framework_newest_release(FRAMEWORK);
    if (version_compare(version_cut(release, 2), newest) > 0)
        progress_warn("R torch %s is newer than cukiln's tables; assuming the CUDA builds of %s",
                      version_format(release).text, version_format(newest).text);
    return framework_list_builds(FRAMEWORK,
                                 version_compare(release, newest) > 0 ? newest : release);
}

static void explain_misfit(Version release, const GPtrArray *builds, Version base,
                           const Target *target, GError **error)
{
    g_autoptr(GPtrArray) reasons = text_array_new();
    for (guint i = 0; i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        Fit fit = judge_build(build, base, target);
        g_ptr_array_add(reasons, g_strdup_printf("%s: %s", build->variant, fit.reason));
    }
    g_autofree char *why = text_array_join(reasons, "; ");
    error_set(error, ERROR_VERDICT, "R torch %s has no CUDA build that fits (%s)",
              version_format(release).text, *why ? why : "cukiln knows none of that release");

    g_autoptr(GPtrArray) all = framework_list_builds(FRAMEWORK, (Version){ 0 });
    const FrameworkBuild *other = pick_build(all, base, target);
    if (other)
        error_hint(error, "torch==%s has a build for CUDA %s, which fits",
                   version_format(other->last).text, version_format(other->cuda).text);
    error_hint(error, "choose a base with another CUDA version, or give the step "
                      "'env: {CUDA: cpu}' to do without the GPU");
}

static void judge_given(const char *given, const GPtrArray *builds, Version base,
                        const Target *target)
{
    Fit fit = fit_refusal(g_str_equal(given, "cpu") ? "it cannot use a GPU"
                                                    : "this release has no such build");
    for (guint i = 0; i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        if (g_str_equal(given, version_format(build->cuda).text))
            fit = judge_build(build, base, target);
    }
    if (!fit.suits)
        progress_warn("R torch gets the build that CUDA=%s asks for, but %s", given, fit.reason);
}

char *r_torch_choose_cuda(Version release, const char *const *env, const Target *target,
                          GError **error)
{
    g_autoptr(GPtrArray) builds = list_builds(release);
    Version base = version_scan(g_environ_getenv((GStrv)env, "CUDA_VERSION"));
    const char *given = g_environ_getenv((GStrv)env, "CUDA");
    if (given && *given) {
        judge_given(given, builds, base, target);
        return g_strdup(given);
    }

    const FrameworkBuild *build = pick_build(builds, base, target);
    if (!build) {
        explain_misfit(release, builds, base, target, error);
        return NULL;
    }
    VersionText cuda = version_format(build->cuda);
    progress_note("R torch %s: the build for CUDA %s", version_format(release).text, cuda.text);
    if (!base.count)
        progress_warn("the base sets no CUDA_VERSION, and R torch loads the libraries of CUDA %s "
                      "from the image",
                      cuda.text);
    return g_strdup(cuda.text);
}
