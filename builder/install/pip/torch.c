#include "builder/install/pip/torch.h"

#include <string.h>

#include "builder/cuda/framework.h"
#include "builder/install/index_auth.h"
#include "builder/install/pip/hold_back.h"
#include "builder/install/pip/index.h"
#include "image/platform.h"
#include "support/progress.h"
#include "support/text.h"

enum {
    MOST_PATCH_RELEASES = 4
};

/* These are compiled against one build of one release. */
static const char *const family[] = { "torch", "torchvision", "torchaudio", NULL };

typedef struct {
    PipSolution *solution;
    const Target *target;
    unsigned cuda_major;     /* that other wheels are for, or 0 */
    unsigned failed_indexes; /* how many of pip_index_list_torch() */
    bool is_tied;            /* as ties_other_package() has found */
} Search;

/* "cu118" of "2.7.1+cu118"; NULL if there is no label that names an index. */
static const char *get_variant(const char *version)
{
    const char *plus = version ? strchr(version, '+') : NULL;
    return plus && g_regex_match_simple("^\\+(cu\\d+|cpu|xpu|rocm[\\d.]+)$", plus, 0, 0) ? plus + 1
                                                                                         : NULL;
}

/* The tables are for x86-64. Elsewhere the default build long had no CUDA. */
static bool tables_apply(const Target *target)
{
    return g_str_equal(target_get_cpu(target)->architecture, "amd64");
}

/* From its label, else from the CUDA Runtime that comes with it. */
static Version cuda_of(const json_t *pins, const char *variant)
{
    if (variant) {
        unsigned digits = (unsigned)g_ascii_strtoull(variant + strlen("cu"), NULL, 10);
        return VERSION_OF(digits / 10, digits % 10);
    }
    return version_cut(version_scan(pins_find(pins, "nvidia-cuda-runtime").version
                                        ?: pins_find(pins, "nvidia-cuda-runtime-cu12").version),
                       2);
}

static const FrameworkBuild *find_build(const Target *target, Version release, const char *variant)
{
    g_autoptr(GPtrArray) builds = framework_list_builds("pytorch", release);
    for (guint i = 0; tables_apply(target) && i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        if (variant ? g_str_equal(build->variant, variant) : build->pypi_default)
            return build;
    }
    return NULL;
}

Fit pip_torch_judge(const json_t *pins, const Target *target)
{
    const char *version = pins_find(pins, "torch").version, *variant = get_variant(version);
    Version release = version_scan(version), newest = framework_newest_release("pytorch");
    if (variant && !g_str_has_prefix(variant, "cu"))
        return fit_refusal("it has no CUDA");
    const FrameworkBuild *build = find_build(target, release, variant);
    Version cuda = cuda_of(pins, variant);
    if (!build && !cuda.count && version_compare(release, newest) > 0)
        build = find_build(target, newest, NULL);
    if (build)
        return framework_build_fit(build, target);
    if (!cuda.count && !tables_apply(target))
        return fit_refusal("it has no CUDA");
    return cuda_fit_target(cuda, target, MIN(target->compat, COMPAT_MINOR));
}

static bool has_index(const Search *search)
{
    g_auto(GStrv) indexes = pip_index_list_torch(search->solution->job, "");
    return search->failed_indexes < g_strv_length(indexes);
}

static char *dup_index(const Search *search, const char *variant)
{
    g_auto(GStrv) indexes = pip_index_list_torch(search->solution->job, variant);
    return g_strdup(indexes[search->failed_indexes]);
}

/* With the variant's index, unless that is NULL. Returns NULL if it leads nowhere. */
static json_t *try_variant(Search *search, const char *constraints, const char *variant)
{
    while (!variant || has_index(search)) {
        g_autoptr(GError) error = NULL;
        g_autofree char *index = variant ? dup_index(search, variant) : NULL;
        PipChoice choice = { .constraints = constraints, .torch_index = index };
        json_t *pins = pip_solution_try(search->solution, &choice, &error);
        if (pins || !variant || error_is(error, ERROR_NOT_FOUND))
            return pins;
        g_autofree char *shown = url_without_credentials(index);
        progress_warn("cannot use PyTorch's index %s:%s", shown,
                      strrchr(error->message, ':') ? strrchr(error->message, ':') + 1 : "");
        search->failed_indexes++;
    }
    return NULL;
}

/* Later choices may not move it. */
static void settle_on(const Search *search, json_t *pins, const char *variant)
{
    const char *version = pins_find(pins, "torch").version;
    g_autofree char *index = variant ? dup_index(search, variant) : NULL;
    g_autofree char *constraint = version ? g_strconcat("torch==", version, NULL) : NULL;
    PipChoice choice = { .constraints = constraint, .torch_index = index };
    pip_solution_accept(search->solution, &choice, pins);
}

static const PipRequirement *find_said(const PipJob *job, const char *name)
{
    const PipRequirement *wanted = requirements_find(job->asked->wanted, name);
    return wanted && (*wanted->versions || wanted->url || wanted->path)
               ? wanted
               : requirements_find(job->asked->constraints, name);
}

static bool names_version(const PipJob *job)
{
    for (const char *const *name = family; *name; name++) {
        if (find_said(job, *name))
            return true;
    }
    return false;
}

/* Whether the variant is for another major version of CUDA than that release's default build. */
static bool leaves_default_major(const Target *target, Version release, const char *variant)
{
    const FrameworkBuild *usual = find_build(target, release, NULL);
    return variant && usual && cuda_of(NULL, variant).field[0] != usual->cuda.field[0];
}

/*
 * Whether a package with extension modules accepts only this release. It was then compiled against
 * the default build, as vLLM is, and needs that build's CUDA.
 */
static bool ties_other_package(const Search *search, const json_t *pins, Version release)
{
    const PipJob *job = search->solution->job;
    g_autoptr(GPtrArray) suspects = g_ptr_array_new();
    PINS_FOR_EACH (pin, pins) {
        if (json_object_get(job->compiled, pin.name) && !pip_follows_cuda(pin.name) &&
            !get_variant(pin.version))
            g_ptr_array_add(suspects, pin.json);
    }
    if (!suspects->len || names_version(job))
        return false;
    g_autofree char *other =
        g_strdup_printf("torch!=%s.*", version_format(version_cut(release, 2)).text);
    json_auto_t *without =
        pip_solution_try(search->solution, &(PipChoice){ .constraints = other }, NULL);
    for (guint i = 0; i < suspects->len; i++) {
        Pin pin = pin_of(suspects->pdata[i]);
        const char *version = pins_find(without, pin.name).version;
        if (!without || (version && !g_str_equal(version, pin.version)))
            return true;
    }
    return false;
}

static bool try_release(Search *search, Version release, const char *variant)
{
    g_autoptr(GString) constraints = g_string_new(NULL);
    g_string_printf(constraints, "torch==%s.*", version_format(release).text);
    bool may_mix = leaves_default_major(search->target, release, variant);
    for (int i = 0; i < MOST_PATCH_RELEASES && !(may_mix && search->is_tied); i++) {
        json_auto_t *pins = try_variant(search, constraints->str, variant);
        const char *version = pins_find(pins, "torch").version;
        if (!version)
            break;
        if (g_strcmp0(get_variant(version), variant) == 0 &&
            pip_torch_judge(pins, search->target).suits) {
            if (may_mix && (search->is_tied = ties_other_package(search, pins, release)))
                break;
            settle_on(search, pins, variant);
            return true;
        }
        /* The default index won with a patch release that the variant's index lacks. */
        g_string_append_printf(constraints, "\ntorch!=%s", version);
    }
    return false;
}

static bool try_pinned(Search *search)
{
    const InstallContext *context = search->solution->job->context;
    Pin pin = pins_find(context->pins, "torch");
    return !context->retargeted && pin.torch &&
           try_release(search, version_cut(version_scan(pin.version), 3), pin.torch);
}

static int compare_builds(const void *a, const void *b, void *target)
{
    const FrameworkBuild *left = *(FrameworkBuild *const *)a, *right = *(FrameworkBuild *const *)b;
    return version_compare(right->first, left->first)
               ?: (int)framework_build_fit(left, target).compat -
                      (int)framework_build_fit(right, target).compat;
}

/* Newest release first, then native before minor, then newest CUDA. */
static bool try_builds(Search *search, Version newest_allowed, unsigned cuda_major)
{
    g_autoptr(GPtrArray) builds = framework_list_builds("pytorch", (Version){ 0 });
    g_ptr_array_sort_with_data(builds, compare_builds, (void *)search->target);
    for (guint i = 0; i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        const char *variant =
            build->pypi_default && tables_apply(search->target) ? NULL : build->variant;
        if (version_compare(build->first, newest_allowed) <= 0 &&
            (!cuda_major || build->cuda.field[0] == cuda_major) &&
            framework_build_fit(build, search->target).suits &&
            try_release(search, version_cut(build->first, 2), variant))
            return true;
    }
    return false;
}

static bool names_build(const PipSolution *solution)
{
    Pin pin = pins_find(solution->pins, "torch");
    const PipRequirement *said = find_said(solution->job, "torch");
    return solution->job->asked->require_hashes || solution->torch_index ||
           pip_index_names_torch(solution->job) || pin.url || pin.path ||
           (said && strchr(said->versions, '+'));
}

/* The image's torch stays, so what is compiled against it should come from the same index. */
static void match_present_build(Search *search)
{
    PipSolution *solution = search->solution;
    const char *present = pip_job_get_present_version(solution->job, "torch");
    const char *variant = get_variant(present);
    for (const char *const *name = family; variant && *name; name++) {
        if (!pins_have(solution->pins, *name) || names_build(solution))
            continue;
        json_auto_t *pins = try_variant(search, NULL, variant);
        if (g_strcmp0(get_variant(pins_find(pins, *name).version), variant) == 0)
            settle_on(search, pins, variant);
        else
            progress_warn("the image has torch %s, but no %s build of %s was found; the default "
                          "one may be for another CUDA",
                          present, variant, *name);
    }
}

static void explain_choice(const Search *search, const char *first, const Fit *first_fit)
{
    const PipSolution *solution = search->solution;
    g_autofree char *nodes = target_describe(search->target);
    progress_note("chose torch %s for %s, not %s: %s", pins_find(solution->pins, "torch").version,
                  nodes, first, first_fit->reason);
    if (!solution->torch_index && !has_index(search))
        progress_note("that is the newest release whose default build suits; with PyTorch's index "
                      "('mirrors: {torch: URL}') a newer one may");
}

/* Wheels for two major versions of CUDA overwrite each other's libraries. */
static bool try_to_match_others(Search *search, const char *first)
{
    Version cuda = cuda_of(search->solution->pins, NULL);
    Fit fit = pip_torch_judge(search->solution->pins, search->target);
    if (!search->cuda_major || !cuda.count || cuda.field[0] == search->cuda_major ||
        !try_builds(search, version_scan(first), search->cuda_major))
        return false;
    if (fit.suits)
        fit = fit_refusal("the other wheels are for CUDA %u", search->cuda_major);
    explain_choice(search, first, &fit);
    return true;
}

static bool choose_build(Search *search, GError **error)
{
    PipSolution *solution = search->solution;
    g_autofree char *first = g_strdup(pins_find(solution->pins, "torch").version);
    bool fixed = names_build(solution);
    if (!fixed && (try_pinned(search) || try_to_match_others(search, first)))
        return true;
    g_autofree char *nodes = target_describe(search->target);
    Fit fit = pip_torch_judge(solution->pins, search->target);
    if (fit.suits) {
        progress_note("torch %s suits %s", first, nodes);
        settle_on(search, solution->pins, NULL);
    } else if (!fixed && try_builds(search, version_scan(first), 0)) {
        explain_choice(search, first, &fit);
    } else if (fixed || solution->job->project || names_version(solution->job)) {
        progress_warn("keeping torch %s as asked, though it does not suit %s: %s", first, nodes,
                      fit.reason);
    } else {
        error_set(error, ERROR_VERDICT,
                  "no build of torch suits %s, this Python and the other packages; not %s: %s",
                  nodes, first, fit.reason);
        return error_hint(error, "%s, or write 'torch==%s' to have it anyway",
                          has_index(search) ? "try an older Python"
                                            : "name PyTorch's index in 'mirrors: {torch: URL}'",
                          first);
    }
    return true;
}

/* Recent releases of torchaudio accept any torch, though each is built for one CUDA. */
static void hold_back_torchaudio(PipSolution *solution)
{
    const char *version = pip_solution_get_version(solution, solution->pins, "torch");
    Version torch = version_cut(version_scan(version), 2);
    Version audio = version_cut(version_scan(pins_find(solution->pins, "torchaudio").version), 2);
    if (!version || version_compare(audio, torch) <= 0)
        return;
    g_autofree char *limit =
        g_strdup_printf("torchaudio<%u.%u", torch.field[0], torch.field[1] + 1);
    if (!pip_solution_require(solution, &(PipChoice){ .constraints = limit }, NULL))
        progress_warn("torchaudio %s is newer than torch %s, and may be for another CUDA",
                      version_format(audio).text, version);
}

/* The image's torchvision and torchaudio are compiled against the torch that is leaving. */
static bool take_family_along(PipSolution *solution, GError **error)
{
    const PipJob *job = solution->job;
    if (job->asked->no_deps || job->asked->require_hashes)
        return true;
    g_autofree char *torch =
        g_strconcat("torch==", pins_find(solution->pins, "torch").version, NULL);
    for (const char *const *name = family; *name; name++) {
        const char *present = pip_job_get_present_version(job, *name);
        if (!present || pins_have(solution->pins, *name))
            continue;
        PipChoice choice = { .requirements = *name, .constraints = torch };
        if (pip_solution_require(solution, &choice, error))
            continue;
        error_wrap(error, "%s would break the image's %s %s", torch, *name, present);
        return error_is(*error, ERROR_NOT_FOUND) &&
               error_hint(error,
                          "ask for a torch that %s has a release for, or uninstall %s in a "
                          "'run' step before this one",
                          *name, *name);
    }
    return true;
}

bool pip_torch_choose(PipSolution *solution, unsigned cuda_major, GError **error)
{
    Search search = { solution, solution->job->context->target, cuda_major };
    bool is_new = pins_have(solution->pins, "torch");
    if (is_new && !target_is_empty(search.target) && !choose_build(&search, error))
        return false;
    if (is_new && !take_family_along(solution, error))
        return false;
    hold_back_torchaudio(solution);
    if (!is_new)
        match_present_build(&search);
    return true;
}

char *pip_torch_dup_implied_index(const PipJob *job)
{
    for (const char *const *name = family; *name && !pip_index_names_torch(job); name++) {
        const PipRequirement *wanted = requirements_find(job->asked->wanted, *name);
        if (!wanted || !get_variant(wanted->versions))
            continue;
        g_auto(GStrv) indexes = pip_index_list_torch(job, get_variant(wanted->versions));
        return g_strdup(indexes[0]);
    }
    return NULL;
}

void pip_torch_mark_pins(const PipSolution *solution)
{
    PINS_FOR_EACH (pin, solution->pins) {
        const char *variant = get_variant(pin.version);
        if (variant && solution->torch_index && g_str_has_suffix(solution->torch_index, variant))
            json_object_set_new(pin.json, "torch", json_string(variant));
    }
}
