#include "builder/install/pip/variants.h"

#include <string.h>

#include "builder/install/pip/hold_back.h"
#include "builder/install/pip/index.h"
#include "builder/install/pip/torch.h"
#include "support/text.h"

#define VARIANT_NAME "(?:[\\w.]+[-_])*?(?:gpu|nvidia|cuda|cu(?:da)?[-_]?1\\d[\\d.x_-]*)"
/* A list in a table, up to the next key. */
#define LIST_OF                                                                                    \
    "(?m)^[ \\t]*[\"']?\\Q%s\\E[\"']? *= *(\\[.*(?:\\n(?![ \\t]*[\\w\"'.-]+ *= *\\[).*)*+)"

void variant_clear(Variant *variant)
{
    g_clear_pointer(&variant->name, g_free);
}

static Version get_newest_of(unsigned major)
{
    Version known = cuda_newest_known(version_cut(VERSION_OF(major, 0), 1));
    return known.count ? known : VERSION_OF(major, 0);
}

/* Judging pins */

bool pip_pins_have_cuda(const json_t *pins)
{
    PINS_FOR_EACH (pin, pins) {
        if (pip_get_needed_major(pin) || pip_find_only_build(pin) ||
            text_matches(pin.name, "-(gpu|cu(da)?1\\d)") || strstr(pin.version, "+cu"))
            return true;
    }
    return false;
}

static Fit judge_pin(Pin pin, const json_t *pins, const Target *target)
{
    const FrameworkBuild *build = pip_find_only_build(pin);
    if (g_str_equal(pin.name, "torch"))
        return strstr(pin.version, "+cpu") && pip_pins_have_cuda(pins)
                   ? (Fit){ .suits = true }
                   : pip_torch_judge(pins, target);
    if (build)
        return framework_build_fit(build, target);
    /* Other libraries may have come along for a plug-in that is never loaded. */
    unsigned major =
        text_matches(pin.name, "^(cupy-|nvidia-cuda-runtime)") && !pins_have(pins, "torch")
            ? pip_get_needed_major(pin)
            : 0;
    return major ? cuda_fit_target(get_newest_of(major), target, COMPAT_MINOR)
                 : (Fit){ .suits = true };
}

Fit pip_judge_pins(const json_t *pins, const Target *target, Pin *culprit)
{
    Fit worst = { .suits = true };
    /* Backwards, since what is built on a framework, as vLLM is, decides that one's release. */
    for (size_t i = json_array_size(pins); i-- > 0;) {
        Pin pin = pins_get(pins, i);
        Fit fit = pin.path || pin.commit ? worst : judge_pin(pin, pins, target);
        if (fit.suits || pin.path || pin.commit || (!worst.suits && !pip_find_only_build(pin)))
            continue;
        worst = fit;
        *culprit = pin;
    }
    return worst;
}

/* Variants */

static char *dup_list(const char *table, const char *name)
{
    g_autofree char *pattern = g_strdup_printf(LIST_OF, name);
    return text_capture(table, pattern) ?: g_strdup("");
}

/* uv names a version in the extra's list only if the lock has several. */
static char *find_locked_torch(const char *lock, const char *key, const char *name)
{
    const char *own = strstr(lock, " = \".\" }\n");
    g_autofree char *table =
        pyproject_dup_table(own ?: "", g_str_equal(key, "extras") ? "package.optional-dependencies"
                                                                  : "package.dev-dependencies");
    g_autofree char *list = dup_list(table, name);
    return text_capture(list, "name = \"torch\", version = \"([^\"]*\\+cu\\d+)")
               ?: text_capture(list, "name = \"torch\", version = \"([^\"+]*)\", source = [^}]*pypi")
               ?: strstr(list, "name = \"torch\" }")
                   ? text_capture(lock, "\\nname = \"torch\"\\nversion = \"(.*)\"")
                   : NULL;
}

/* The index that tool.uv.sources gives the variant, by its address. */
static char *find_source_index(const char *manifest, const char *name)
{
    g_autofree char *source = g_strdup_printf(
        "\\{(?=[^}]*\\b(?:extra|group) *= *[\"']\\Q%s\\E[\"'])[^}]*\\bindex *= *[\"']([^\"']+)",
        name);
    g_autofree char *index = text_capture(manifest, source);
    g_autofree char *entry =
        g_strdup_printf("name *= *[\"']\\Q%s\\E[\"'][^[]*?url *= *[\"']([^\"']+)", index ?: "");
    return (index ? text_capture(manifest, entry) : NULL) ?: g_strdup("");
}

/* From "cu126", "cuda-12.6" or "cuda12". A bare major stands for its newest release. */
static Version find_cuda(const char *text)
{
    g_autofree char *found = text_capture(text, "(?<![a-z])cu(?:da)?[-_]?(1\\d[-_.]?\\d?)");
    if (!found)
        return (Version){ 0 };
    unsigned major = 10 + found[1] - '0';
    char last = found[strlen(found) - 1];
    return found[2] && g_ascii_isdigit(last) ? VERSION_OF(major, last - '0') : get_newest_of(major);
}

static Variant judge_variant(const char *manifest, const char *lock, const char *key,
                             const char *name, const char *list, const Target *target)
{
    Variant variant = { g_strdup(name), key, .fit = { .suits = true, .compat = COMPAT_MINOR } };
    g_autofree char *torch = find_locked_torch(lock, key, name);
    g_autofree char *index = find_source_index(manifest, name);
    for (const char *const *clue = STRINGS(torch ?: "", index, name, list);
         *clue && !variant.cuda.count; clue++)
        variant.cuda = find_cuda(*clue);
    json_auto_t *pins = json_array();
    if (torch)
        pins_add(pins, "torch", torch);
    if (variant.cuda.count)
        variant.fit = cuda_fit_target(variant.cuda, target, MIN(target->compat, COMPAT_MINOR));
    if (torch && variant.fit.suits)
        variant.fit = pip_torch_judge(pins, target);
    return variant;
}

static bool is_better(const Variant *variant, const Variant *best)
{
    int order = version_compare(variant->cuda, best->cuda);
    if (!best->name || variant->fit.suits != best->fit.suits)
        return !best->name || variant->fit.suits;
    if (!variant->fit.suits)
        return order < 0;
    return variant->fit.compat != best->fit.compat ? variant->fit.compat < best->fit.compat
           : order                                 ? order > 0
                                                   : strlen(variant->name) < strlen(best->name);
}

Variant pip_choose_variant(const char *manifest, const char *lock, const Target *target)
{
    static const char *const tables[][2] = { { "project.optional-dependencies", "extras" },
                                             { "tool.poetry.extras", "extras" },
                                             { "dependency-groups", "groups" } };
    Variant best = { 0 };
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        g_autofree char *table = pyproject_dup_table(manifest, tables[i][0]);
        g_auto(GStrv) names =
            text_capture_all(table, "(?mi)^[ \\t]*[\"']?(" VARIANT_NAME ")[\"']? *= *\\[");
        for (char **name = names; *name; name++) {
            if (text_matches(*name, "(?i)^(dev|test|doc|ci|lint|no|bench)[a-z]*[-_]"))
                continue;
            g_autofree char *list = dup_list(table, *name);
            g_auto(Variant) variant =
                judge_variant(manifest, lock, tables[i][1], *name, list, target);
            if (is_better(&variant, &best)) {
                Variant beaten = best;
                best = variant;
                variant = beaten;
            }
        }
    }
    return best;
}

/* Advice */

static char *dup_range_that_suits(Pin culprit, const Target *target)
{
    bool is_torch = g_str_equal(culprit.name, "torch");
    g_autoptr(GPtrArray) builds =
        framework_list_builds(is_torch ? "pytorch" : culprit.name, (Version){ 0 });
    for (guint i = 0; i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        if (!build->pypi_default || !framework_build_fit(build, target).suits)
            continue;
        g_autofree char *range = framework_build_dup_range(build);
        return text_replace(range, "^pytorch", "torch");
    }
    return NULL;
}

char *pip_dup_advice(Pin culprit, const Target *target, ProjectFormat format)
{
    const char *add = project_get_tool(format)->add;
    g_autofree char *range = dup_range_that_suits(culprit, target);
    GString *advice = g_string_new(NULL);
    if (range && add)
        g_string_printf(advice, "run: %s '%s'", add, range);
    else if (range)
        g_string_printf(advice, "have the project ask for '%s'", range);
    if (range && culprit.index_url)
        g_string_append(advice, ", from the default index");

    const FrameworkBuild *build =
        g_str_equal(culprit.name, "torch")
            ? framework_choose_build("pytorch", version_scan(culprit.version), target, NULL)
            : NULL;
    if (build && !build->pypi_default)
        g_string_append_printf(advice, "%stake this release from the index " TORCH_INDEXES "/%s",
                               range ? "; or " : "", build->variant);
    Version cuda = cuda_newest_for(target, MIN(target->compat, COMPAT_MINOR));
    if (!advice->len)
        g_string_printf(advice, "have the project ask for packages for CUDA %u", cuda.field[0]);
    return g_string_free(advice, FALSE);
}

bool pip_check_locked(const json_t *pins, const InstallContext *context, const PyProject *project,
                      GError **error)
{
    const Target *target = context->target;
    Pin culprit = { 0 };
    Fit fit = context->refuses_misfit ? pip_judge_pins(pins, target, &culprit) : (Fit){ true };
    if (fit.suits)
        return true;
    g_autofree char *nodes = target_describe(target);
    error_set(error, ERROR_VERDICT, "%s has %s %s, which does not suit %s: %s",
              project->lock ?: "the project", culprit.name, culprit.version, nodes, fit.reason);
    g_auto(Variant) variant = pip_choose_variant(project->manifest, project->lock_text, target);
    GStrv chosen = !variant.name                        ? NULL
                   : g_str_equal(variant.key, "extras") ? project->extras
                                                        : project->groups;
    if (chosen && variant.fit.suits && !g_strv_contains((const char *const *)chosen, variant.name))
        return error_hint(error,
                          "the project has a variant that suits: write '%s: [%s]' in the step",
                          variant.key, variant.name);
    g_autofree char *advice = pip_dup_advice(culprit, target, project->format);
    return error_hint(error, "%s", advice);
}
