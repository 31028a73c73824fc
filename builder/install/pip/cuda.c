#include "builder/install/pip/cuda.h"

#include <string.h>

#include "builder/cuda/framework.h"
#include "builder/install/pip/hold_back.h"
#include "builder/install/pip/torch.h"
#include "support/progress.h"
#include "support/text.h"

static Compat loosest_for_packages(const Target *target)
{
    return MIN(target->compat, COMPAT_MINOR);
}

/* The CUDA Runtime of the wheels that the image will have. Two majors overwrite each other. */
static Version cuda_of_wheels(const PipSolution *solution, const json_t *pins)
{
    const char *version = NULL;
    for (const char *const *name =
             STRINGS("nvidia-cuda-runtime", "nvidia-cuda-runtime-cu12", "nvidia-cuda-runtime-cu11");
         *name && !version; name++)
        version = pip_solution_get_version(solution, pins, *name);
    return version_cut(version_scan(version), 2);
}

/* The version in the name of a shared library that is on the image's usual paths. */
static Version version_of_library(const PipJob *job, const char *library)
{
    g_autoptr(Rootfs) rootfs = rootfs_extend(job->sandbox.rootfs, job->sandbox.draft);
    g_autofree char *environment = g_build_filename(job->prefix, "lib", NULL);
    for (const char *const *folder =
             STRINGS(environment, "/usr/local/cuda/lib64", "/usr/lib/*-linux-gnu", "/usr/lib64");
         *folder; folder++) {
        g_autofree char *pattern = g_strdup_printf("%s/%s.so.*", *folder, library);
        g_autoptr(GPtrArray) paths = rootfs_glob(rootfs, pattern);
        if (paths->len)
            return version_scan(g_strrstr(paths->pdata[paths->len - 1], ".so.") + strlen(".so."));
    }
    return (Version){ 0 };
}

/* The CUDA that the image has outside wheels, or that a planned conda step gives it. */
static Version cuda_of_system(const PipJob *job)
{
    const json_t *conda = json_object_get(job->context->planned, "conda");
    const char *planned =
        pins_find(conda, "cuda-cudart").version ?: pins_find(conda, "cudatoolkit").version;
    return version_cut(planned ? version_scan(planned) : version_of_library(job, "libcudart"), 2);
}

/* Frameworks that stay */

/* The packages with a framework's compiled code. */
static const char *const cores[] = { "torch", "tensorflow", "jaxlib", NULL };

static bool should_stay(const PipJob *job, const char *core)
{
    const char *framework = g_str_equal(core, "jaxlib") ? "jax" : core;
    return pip_job_get_present_version(job, core) && !job->asked->reinstall &&
           !(job->asked->upgrade && requirements_find(job->asked->wanted, framework));
}

static void note_held_back(const PipSolution *solution, const json_t *pins, const char *core)
{
    const GPtrArray *wanted = solution->job->asked->wanted;
    for (guint i = 0; i < wanted->len; i++) {
        const char *name = ((PipRequirement *)wanted->pdata[i])->name;
        const char *held = name ? pins_find(pins, name).version : NULL;
        const char *newest = name ? pins_find(solution->pins, name).version : NULL;
        if (held && newest && !g_str_equal(held, newest))
            progress_note("chose %s %s, not %s, so as to keep the image's %s %s", name, held,
                          newest, core, pip_job_get_present_version(solution->job, core));
    }
}

static void keep_framework(PipSolution *solution, const char *core)
{
    const json_t *present = json_object_get(solution->job->present, core);
    g_autofree char *constraint = g_strconcat(core, "==", json_get_text(present, "label"), NULL);
    PipChoice choice = { .constraints = constraint };
    json_auto_t *pins = pins_have(solution->pins, core) ? pip_solution_try(solution, &choice, NULL)
                                                        : json_incref(solution->pins);
    if (!pins) {
        progress_warn("the image's %s %s is replaced, because this step does not accept it", core,
                      json_get_text(present, "version"));
        return;
    }
    note_held_back(solution, pins, core);
    pip_solution_accept(solution, &choice, pins);
}

static bool solve_first(PipSolution *solution, GError **error)
{
    g_autofree char *index = pip_torch_dup_implied_index(solution->job);
    if (!pip_solution_require(solution, &(PipChoice){ .torch_index = index }, error))
        return false;
    for (const char *const *core = cores; *core; core++) {
        if (should_stay(solution->job, *core))
            keep_framework(solution, *core);
    }
    return true;
}

/* JAX and TensorFlow, which get their CUDA through an extra */

typedef struct {
    char *extra;    /* NULL if none is needed */
    char *evidence; /* a package that it brings; releases without the extra ignore it in silence */
} CudaExtra;

static void cuda_extra_clear(CudaExtra *extra)
{
    g_free(extra->extra);
    g_free(extra->evidence);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CudaExtra, cuda_extra_clear)

static CudaExtra extra_for(const PipJob *job, const FrameworkBuild *build)
{
    if (g_str_equal(build->framework, "jax"))
        return (CudaExtra){ g_strdup(build->variant),
                            g_strdup_printf("jax-%s-plugin", build->variant) };
    if (cuda_of_system(job).field[0] == build->cuda.field[0] &&
        version_of_library(job, "libcudnn").field[0] == build->cudnn.field[0])
        return (CudaExtra){ 0 };
    return (CudaExtra){ g_strdup("and-cuda"),
                        g_strdup_printf("nvidia-cudnn-cu%u", build->cuda.field[0]) };
}

static bool try_build(PipSolution *solution, const FrameworkBuild *build)
{
    const char *name = build->framework;
    g_auto(CudaExtra) extra = extra_for(solution->job, build);
    g_autofree char *range = framework_build_dup_range(build);
    g_autofree char *requirement =
        extra.extra ? g_strdup_printf("%s[%s]", name, extra.extra) : g_strdup(name);
    PipChoice choice = { .requirements = requirement, .constraints = range };
    json_auto_t *pins = pip_solution_try(solution, &choice, NULL);
    if (!pins || (extra.extra && !pip_solution_get_version(solution, pins, extra.evidence)))
        return false;

    g_autofree char *nodes = target_describe(solution->job->context->target);
    progress_note("chose %s %s for %s", requirement, pip_solution_get_version(solution, pins, name),
                  nodes);
    pip_solution_accept(solution, &choice, pins);
    return true;
}

static bool chose_own_build(const PipSolution *solution, const char *name)
{
    const PipRequirement *wanted = requirements_find(solution->job->asked->wanted, name);
    if (solution->job->asked->require_hashes ||
        (wanted && (*wanted->extras || wanted->url || wanted->path)))
        return true;
    PINS_FOR_EACH (pin, solution->pins) {
        if (g_str_equal(name, "jax") &&
            (g_str_has_prefix(pin.name, "jax-cuda") ||
             (g_str_equal(pin.name, "jaxlib") && strchr(pin.version, '+'))))
            return true;
    }
    return false;
}

static void judge_own_build(const PipSolution *solution, const char *name, const char *version)
{
    const Target *target = solution->job->context->target;
    const PipRequirement *wanted = requirements_find(solution->job->asked->wanted, name);
    Fit why_not;
    g_autofree char *nodes = target_describe(target);
    g_autoptr(GPtrArray) builds = framework_list_builds(name, version_scan(version));
    if (wanted && strstr(wanted->extras, "cpu"))
        why_not = fit_refusal("it has no CUDA");
    else if (!builds->len || framework_choose_build(name, version_scan(version), target, &why_not))
        return;
    progress_warn("keeping %s %s as asked, though it does not suit %s: %s", name, version, nodes,
                  why_not.reason);
}

/* `core` is the package with the compiled code: if the image's stays, there is no choice. */
static void choose_extra(PipSolution *solution, const char *name, const char *core)
{
    const Target *target = solution->job->context->target;
    g_autofree char *first = g_strdup(pins_find(solution->pins, name).version);
    if (!first || !pins_have(solution->pins, core) || target_is_empty(target))
        return;
    if (chose_own_build(solution, name)) {
        judge_own_build(solution, name, first);
        return;
    }

    Version wheels = cuda_of_wheels(solution, solution->pins);
    Fit nearest = { 0 };
    g_autoptr(GPtrArray) builds = framework_list_builds(name, (Version){ 0 });
    for (guint i = 0; i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        if (version_compare(build->first, version_scan(first)) > 0)
            continue;
        Fit fit = framework_build_fit(build, target);
        if (fit.suits && wheels.count && wheels.field[0] != build->cuda.field[0])
            fit = fit_refusal("the other wheels are for CUDA %u", wheels.field[0]);
        if (fit.suits && try_build(solution, build))
            return;
        if (fit.suits)
            nearest = fit_refusal(
                "no release that suits has CUDA libraries for this Python and these packages");
        else if (!*nearest.reason)
            nearest = fit;
    }
    g_autofree char *nodes = target_describe(target);
    progress_warn("%s %s will not use the GPU of %s: %s", name, first, nodes,
                  *nearest.reason ? nearest.reason : "it is older than cukiln's tables");
}

/* CuPy, which has a package for each CUDA, and under its own name only source code */

static PipRequirement *withhold_cupy(const PipJob *job)
{
    PipRequirement *cupy = requirements_find(job->asked->wanted, "cupy");
    bool from_source =
        job->asked->uv_flags &&
        (g_strv_contains((const char *const *)job->asked->uv_flags, "--no-binary=cupy") ||
         g_strv_contains((const char *const *)job->asked->uv_flags, "--no-binary=:all:"));
    guint index;
    if (!cupy || cupy->url || cupy->path || job->asked->require_hashes || from_source ||
        pip_job_get_present_version(job, "cupy") ||
        !g_ptr_array_find(job->asked->wanted, cupy, &index))
        return NULL;
    return g_ptr_array_steal_index(job->asked->wanted, index);
}

static bool add_cupy(PipSolution *solution, PipRequirement *cupy, GError **error)
{
    const Target *target = solution->job->context->target;
    g_autofree char *nodes = target_describe(target);
    Version in_image = cuda_of_wheels(solution, solution->pins);
    if (!in_image.count)
        in_image = cuda_of_system(solution->job);
    Version cuda =
        in_image.count ? in_image : cuda_newest_for(target, loosest_for_packages(target));
    if (!cuda.count)
        return error_set(error, ERROR_VERDICT, "no CUDA suits %s, so no build of cupy does", nodes);

    g_free(cupy->name);
    cupy->name = version_compare(cuda, VERSION_OF(11, 2)) >= 0
                     ? g_strdup_printf("cupy-cuda%ux", cuda.field[0])
                     : g_strdup_printf("cupy-cuda%u%u", cuda.field[0], cuda.field[1]);
    /* It has no CUDA libraries of its own. This extra brings them, from CuPy 14 on. */
    if (!in_image.count && !*cupy->extras && cuda.field[0] >= 12)
        text_assign(&cupy->extras, "[ctk]");
    progress_note("chose %s%s for %s", cupy->name, cupy->extras,
                  in_image.count ? "the image's CUDA" : nodes);

    g_autofree char *line = requirement_format(cupy, PIP_CONTEXT_DIR);
    return pip_solution_require(solution, &(PipChoice){ .requirements = line }, error);
}

/* Such as cupy-cuda13x, jax-cuda13-plugin and cuml-cu13. NVIDIA's libraries follow from those. */
static void judge_names(const PipSolution *solution)
{
    const Target *target = solution->job->context->target;
    g_autoptr(GRegex) suffix =
        g_regex_new("^(?!nvidia-).*-cu(?:da)?(\\d\\d)(?:x|-plugin)?$", 0, 0, NULL);
    PINS_FOR_EACH (pin, solution->pins) {
        g_auto(GStrv) parts = g_regex_split(suffix, pin.name, 0);
        if (!parts[0] || !parts[1])
            continue;
        /* Which minor version it needs is not in the name, so only the major is judged. */
        Version major = version_scan(parts[1]);
        Version newest = cuda_newest_for(target, loosest_for_packages(target));
        if (major.field[0] <= newest.field[0] && major.field[0] >= cuda_oldest_for(target).field[0])
            continue;
        g_autofree char *nodes = target_describe(target);
        progress_warn("keeping %s as asked, though it does not suit %s: %s", pin.name, nodes,
                      cuda_fit_target(major, target, loosest_for_packages(target)).reason);
    }
}

json_t *pip_cuda_resolve(PipJob *job, GError **error)
{
    g_auto(PipSolution) solution = { job };
    g_autoptr(PipRequirement) cupy = withhold_cupy(job);
    if (!solve_first(&solution, error))
        return NULL;
    json_auto_t *first = json_incref(solution.pins);
    pip_hold_back_listed(&solution);
    unsigned major = cuda_of_wheels(&solution, NULL).field[0] ?: pip_choose_cuda_major(&solution);
    if (!pip_torch_choose(&solution, major, error))
        return NULL;
    choose_extra(&solution, "tensorflow", "tensorflow");
    choose_extra(&solution, "jax", "jaxlib");
    if (cupy && !add_cupy(&solution, cupy, error))
        return NULL;

    /* The frameworks' builds may be for an earlier CUDA than the driver asked for. */
    pip_hold_back_listed(&solution);
    pip_hold_back_rest(&solution);
    pip_explain_held_back(&solution, first);

    if (!target_is_empty(job->context->target))
        judge_names(&solution);
    pip_torch_mark_pins(&solution);
    return json_incref(solution.pins);
}
