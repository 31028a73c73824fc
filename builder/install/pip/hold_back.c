#include "builder/install/pip/hold_back.h"

#include <string.h>

#include "builder/cuda/tables.h"
#include "support/progress.h"
#include "support/text.h"

enum {
    MOST_ROUNDS = 8, /* of ruling packages out, and finding that earlier releases need others */
    FIRST_UNSUFFIXED_CUDA = 13,
};

bool pip_follows_cuda(const char *name)
{
    return g_regex_match_simple("^(torch(vision|audio)?|(pytorch-)?triton|(nvidia|cuda)-.*)$", name,
                                G_REGEX_RAW, 0);
}

static bool is_versioned_as_cuda(const char *name)
{
    return g_strv_contains(STRINGS("cuda-bindings", "cuda-python", "cuda-toolkit"), name);
}

static unsigned get_suffix(const char *name)
{
    g_auto(GStrv) parts = g_regex_split_simple("-cu(?:da)?(1\\d)(?:x|-|$)", name, G_REGEX_RAW, 0);
    return parts[0] && parts[1] ? version_scan(parts[1]).field[0] : 0;
}

/* The major version of CUDA that one of NVIDIA's libraries is from; 0 for any other package. */
static unsigned get_library_major(const char *name, const char *version)
{
    unsigned major = get_suffix(name) ?: FIRST_UNSUFFIXED_CUDA;
    if (g_str_equal(name, "nvidia-cuda-runtime"))
        return version_scan(version).field[0];
    TABLE_FOREACH (LibraryRow, row, TABLE_LIBRARIES) {
        g_autofree char *wheel = row->wheel ? library_dup_wheel(row, major) : NULL;
        if (g_strcmp0(wheel, name) == 0)
            return major;
    }
    return 0;
}

/* Others with a CUDA in their names are often plug-ins, of which a package brings one for each. */
unsigned pip_get_needed_major(Pin pin)
{
    if (is_versioned_as_cuda(pin.name))
        return version_scan(pin.version).field[0];
    return g_str_has_prefix(pin.name, "cupy-") ? get_suffix(pin.name)
                                               : get_library_major(pin.name, pin.version);
}

const FrameworkBuild *pip_find_only_build(Pin pin)
{
    g_autoptr(GPtrArray) builds = framework_list_builds(pin.name, (Version){ 0 });
    for (guint i = 0; i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        if (version_compare(build->first, version_scan(pin.version)) <= 0)
            return build->pypi_default && !strchr(pin.version, '+') ? build : NULL;
    }
    return NULL;
}

static unsigned take_lower(unsigned major, unsigned other, const Target *target)
{
    return other && other >= cuda_oldest_for(target).field[0] ? MIN(major, other) : major;
}

unsigned pip_choose_cuda_major(const PipSolution *solution)
{
    const PipJob *job = solution->job;
    const Target *target = job->context->target;
    unsigned major = cuda_newest_for(target, MIN(target->compat, COMPAT_MINOR)).field[0];
    PINS_FOR_EACH (pin, solution->pins) {
        const FrameworkBuild *build = pip_find_only_build(pin);
        unsigned own = requirements_find(job->asked->wanted, pin.name) ? get_suffix(pin.name) : 0;
        major = take_lower(major, own ?: get_library_major(pin.name, pin.version), target);
        major = take_lower(major, build ? build->cuda.field[0] : 0, target);
    }
    const char *name;
    json_t *present;
    json_object_foreach (job->present, name, present)
        major =
            take_lower(major, get_library_major(name, json_get_text(present, "version")), target);
    return major;
}

static void hold_back_by_rows(PipSolution *solution, const char *name, unsigned major)
{
    const FrameworkBuild *own = pip_find_only_build(pins_find(solution->pins, name));
    g_autoptr(GPtrArray) builds = framework_list_builds(name, (Version){ 0 });
    for (guint i = 0; own && i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        if (version_compare(build->first, own->first) > 0 || build->cuda.field[0] > major ||
            !framework_build_fit(build, solution->job->context->target).suits)
            continue;
        g_autofree char *range = framework_build_dup_range(build);
        if (build == own ||
            pip_solution_require(solution, &(PipChoice){ .constraints = range }, NULL))
            return;
    }
}

void pip_hold_back_listed(PipSolution *solution)
{
    json_auto_t *pins = json_incref(solution->pins);
    PINS_FOR_EACH (pin, pins) {
        if (!solution->job->asked->require_hashes && !g_str_equal(pin.name, "tensorflow") &&
            pip_find_only_build(pin) && pins_have(solution->pins, pin.name))
            hold_back_by_rows(solution, pin.name, pip_choose_cuda_major(solution));
    }
}

/* Adds a constraint against each pin that is for a later CUDA, and says whether there was one. */
static bool rule_out_later(const PipJob *job, const json_t *pins, unsigned major, GString *lines)
{
    size_t length = lines->len;
    PINS_FOR_EACH (pin, pins) {
        if (pip_get_needed_major(pin) <= major)
            continue;
        if (is_versioned_as_cuda(pin.name))
            g_string_append_printf(lines, "%s<%u\n", pin.name, major + 1);
        else if (!requirements_find(job->asked->wanted, pin.name))
            g_string_append_printf(lines, "%s<0\n", pin.name);
    }
    return lines->len > length;
}

/* A resolver would also go back to a release from before the package used CUDA at all. */
static bool has_cuda(const PipJob *job, const json_t *pins, unsigned major)
{
    PINS_FOR_EACH (pin, pins) {
        if (pip_get_needed_major(pin) == major)
            return true;
    }
    const char *name;
    json_t *present;
    json_object_foreach (job->present, name, present)
        if (get_library_major(name, json_get_text(present, "version")) == major)
            return true;
    return false;
}

void pip_hold_back_rest(PipSolution *solution)
{
    const PipJob *job = solution->job;
    unsigned major = pip_choose_cuda_major(solution);
    g_autoptr(GString) constraints = g_string_new(NULL);
    json_auto_t *pins = json_incref(solution->pins);
    for (int round = 0;
         major && !job->asked->require_hashes && rule_out_later(job, pins, major, constraints);
         round++) {
        json_decref(pins);
        PipChoice choice = { .constraints = constraints->str };
        pins = round < MOST_ROUNDS ? pip_solution_try(solution, &choice, NULL) : NULL;
    }
    if (constraints->len && pins && has_cuda(job, pins, major))
        pip_solution_accept(solution, &(PipChoice){ .constraints = constraints->str }, pins);
    else if (constraints->len)
        progress_warn("no releases of these packages are all for CUDA %u, so %.*s stays", major,
                      (int)strcspn(constraints->str, "<"), constraints->str);
}

static bool explain_each(const PipSolution *solution, const json_t *first, bool only_asked)
{
    const PipJob *job = solution->job;
    g_autofree char *nodes = target_describe(job->context->target);
    const char *torch = pip_solution_get_version(solution, solution->pins, "torch");
    bool any = false;
    PINS_FOR_EACH (pin, solution->pins) {
        const char *newest = pins_find(first, pin.name).version;
        if (!newest || strverscmp(pin.version, newest) >= 0 ||
            (only_asked && !requirements_find(job->asked->wanted, pin.name)))
            continue;
        any = true;
        /* The frameworks have said why they were chosen. */
        if (pip_follows_cuda(pin.name) ||
            g_regex_match_simple("^(jax|tensorflow)", pin.name, G_REGEX_RAW, 0))
            continue;
        progress_note("held back %s at %s, not %s, for CUDA %u%s%s%s%s", pin.name, pin.version,
                      newest, pip_choose_cuda_major(solution), torch ? " and torch " : "",
                      torch ?: "", target_is_empty(job->context->target) ? "" : " on ",
                      target_is_empty(job->context->target) ? "" : nodes);
    }
    return any;
}

void pip_explain_held_back(const PipSolution *solution, const json_t *first)
{
    if (!explain_each(solution, first, true))
        explain_each(solution, first, false);
}
