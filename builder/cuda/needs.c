/* What a base must suit, and whether one image does. */
#include "builder/cuda/resolver.h"

#include "builder/cuda/framework.h"
#include "builder/cuda/require.h"
#include "image/config.h"
#include "support/text.h"

static const Fit SUITS = { .suits = true };

static Fit fit_range(const VersionRange *range, Version cuda)
{
    if (version_range_contains(range, cuda))
        return SUITS;
    return fit_refusal("CUDA %s is outside the range '%s'", version_format(cuda).text, range->text);
}

static Fit fit_ranges(const BaseNeeds *needs, Version cuda)
{
    Fit fit = fit_range(&needs->query->cuda, cuda);
    return fit.suits ? fit_range(&needs->cuda, cuda) : fit;
}

static Fit fit_r_torch(const BaseNeeds *needs, const TagFacts *facts)
{
    Version newest = framework_newest_release("r-torch");
    bool frozen = !needs->r_torch_release.count && facts->r_torch.count;
    Version release = needs->r_torch_release.count ? needs->r_torch_release
                      : frozen                     ? facts->r_torch
                                                   : newest;
    g_autoptr(GPtrArray) builds = framework_list_builds("r-torch", release);
    if (!builds->len)
        return frozen ? fit_refusal("its CRAN snapshot has an R torch that is too old") : SUITS;

    g_autoptr(GPtrArray) supported = text_array_new();
    for (guint i = 0; i < builds->len; i++) {
        Version cuda = ((FrameworkBuild *)builds->pdata[i])->cuda;
        if (version_has_prefix(facts->cuda, cuda))
            return SUITS;
        g_ptr_array_insert(supported, 0, g_strdup(version_format(cuda).text));
    }
    g_autofree char *list = text_array_join(supported, " or ");
    return fit_refusal("R torch %s%s needs CUDA %s, not %s", version_format(release).text,
                       frozen ? ", which its CRAN snapshot has," : "", list,
                       version_format(version_cut(facts->cuda, 2)).text);
}

/* A framework can leave out GPUs that its toolkit still supports. */
static Fit fit_software(const Target *target, const TagFacts *facts)
{
    g_autoptr(GArray) gpus = target_dup_gpus(target);
    if (gpus->len && g_array_index(gpus, Gpu, 0).capability < facts->oldest_gpu)
        return fit_refusal("the release needs compute capability %s, which the %s lacks",
                           version_format(capability_to_version(facts->oldest_gpu)).text,
                           g_array_index(gpus, Gpu, 0).name);
    if (!facts->framework)
        return SUITS;

    g_autoptr(GPtrArray) builds = framework_list_builds(facts->framework, facts->release);
    for (guint i = 0; i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        const Gpu *gpu = framework_build_find_unserved_gpu(build, target);
        if (gpu && version_has_prefix(facts->cuda, build->cuda))
            return fit_refusal("its %s build of %s has no code for the %s", build->variant,
                               build->framework, gpu->name);
    }
    return SUITS;
}

/* The driver is judged last, so that one is named as enough only if nothing else is wrong. */
static Fit fit_facts(const BaseNeeds *needs, const TagFacts *facts)
{
    if (!facts->cuda.count)
        return SUITS;
    Fit fit = fit_ranges(needs, facts->cuda);
    if (!fit.suits)
        return fit;
    Fit on_target = cuda_fit_target(facts->cuda, needs->target, needs->target->compat);
    if (!on_target.suits && !on_target.enough_driver.count)
        return on_target;
    fit = fit_software(needs->target, facts);
    if (fit.suits && needs->r_torch)
        fit = fit_r_torch(needs, facts);
    return fit.suits ? on_target : fit;
}

static bool is_past(const VersionRange *range, Version cuda)
{
    return range->until.count && version_compare(cuda, range->until) >= 0;
}

bool base_needs_older_cuda(const BaseNeeds *needs, Version cuda)
{
    const Target *target = needs->target;
    return is_past(&needs->query->cuda, cuda) || is_past(&needs->cuda, cuda) ||
           (!cuda_fit_target(cuda, target, target->compat).suits &&
            version_compare(version_cut(cuda, 2), cuda_newest_for(target, target->compat)) > 0);
}

bool base_needs_doubt_cuda(const BaseNeeds *needs, const TagFacts *facts)
{
    return facts->cuda_is_bound &&
           base_needs_older_cuda(needs, cuda_newest_known(facts->cuda_in_tag));
}

Fit base_needs_judge_tag(const BaseNeeds *needs, const TagFacts *facts)
{
    Fit fit = fit_facts(needs, facts);
    bool could_be_later = facts->cuda_is_bound && !base_needs_older_cuda(needs, facts->cuda);
    return !fit.suits && could_be_later ? SUITS : fit;
}

/* The first requirement that a node fails, once its driver is at least `driver`. */
static Requirement evaluate_gate(const char *const *env, const Target *target, Version driver)
{
    Requirement requirement = { .met = true };
    for (guint i = 0; i < target->nodes->len && requirement.met; i++) {
        Node node = *(Node *)target->nodes->pdata[i];
        if (node.driver.count && version_compare(node.driver, driver) < 0)
            node.driver = driver;
        requirement = require_evaluate(env, &node);
    }
    return requirement;
}

/* The gate can ask for a newer driver than compatibility does, and then a native one opens it. */
static Fit apply_gate(Fit fit, const char *const *env, const Target *target, Version cuda)
{
    if (!fit.suits && !fit.enough_driver.count)
        return fit;
    Requirement requirement = evaluate_gate(env, target, fit.enough_driver);
    if (requirement.met)
        return fit;
    Requirement today = evaluate_gate(env, target, (Version){ 0 });
    Fit refusal = fit_refusal("%s", today.met ? fit.reason : today.reason);
    Version native = cuda_oldest_driver(cuda, COMPAT_NATIVE);
    if (evaluate_gate(env, target, native).met)
        refusal.enough_driver = native;
    return refusal;
}

Fit base_needs_judge_config(const BaseNeeds *needs, TagFacts *facts, const json_t *config)
{
    g_auto(GStrv) env = config_dup_env(config);
    Version declared = require_declared_cuda((const char *const *)env);
    if (declared.count) {
        facts->cuda = declared;
        facts->cuda_is_bound = false;
    }

    /* With no platform in the target, a choice is for this host, and an exact base for its own. */
    Platform host = platform_of_host(), actual = platform_from_json(config);
    const Platform *wanted = target_get_platform(needs->target)
                                 ?: base_query_is_exact(needs->query) ? &actual
                                                                      : &host;
    if (!platform_equal(wanted, &actual))
        return fit_refusal("it is built for %s, not %s", actual.architecture, wanted->architecture);

    Fit fit = base_needs_judge_tag(needs, facts);
    /* NVIDIA's bases, which declare their version, are the ones that bring the compat library. */
    if (fit.suits && fit.compat == COMPAT_FORWARD && !declared.count)
        return cuda_fit_target(facts->cuda, needs->target, COMPAT_MINOR);
    /* A bare major version is judged as its first release, and its last may not run natively. */
    if (fit.compat == COMPAT_NATIVE && facts->cuda.count == 1 &&
        cuda_fit_target(cuda_newest_known(facts->cuda), needs->target, COMPAT_NATIVE).compat >
            COMPAT_NATIVE)
        fit.compat = COMPAT_UNKNOWN;
    return apply_gate(fit, (const char *const *)env, needs->target, facts->cuda);
}
