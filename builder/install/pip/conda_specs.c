#include "builder/install/pip/conda_specs.h"

#include <string.h>

#include "builder/install/conda/spec.h"
#include "builder/install/python_site.h"
#include "support/text.h"

#define SPECS_HEADING "# update specs: "

/* "=1.2", " 1.2.*" and "=1.2=py_0" name a series. NULL if pip has no way to say it. */
static char *translate_versions(const char *versions)
{
    g_autoptr(GRegex) series =
        g_regex_new("^=?\\s*(\\d+(?:\\.\\d+)*)(?:\\.?\\*)?(?:[=\\s]\\S+)?$", G_REGEX_RAW, 0, NULL);
    g_autoptr(GRegex) range = g_regex_new(
        "^((?:(?:[<>~]=|[<>])\\s*\\d+(?:\\.\\d+)*(?:(?:a|b|rc)\\d+)?|[=!]=\\s*\\d+(?:\\.\\d+)*"
        "(?:\\.\\*)?)(?:\\s*,\\s*(?1))?)(?:[=\\s]\\S+)?$",
        G_REGEX_RAW, 0, NULL);
    if (g_regex_match(series, versions, 0, NULL))
        return g_regex_replace(series, versions, -1, 0, "==\\1.*", 0, NULL);
    return g_regex_match(range, versions, 0, NULL)
               ? g_regex_replace(range, versions, -1, 0, "\\1", 0, NULL)
               : NULL;
}

static char *dup_versions(const char *spec)
{
    g_autofree char *name = conda_spec_dup_name(spec);
    const char *separator = g_strrstr(spec, "::");
    return g_strstrip(g_strdup((separator ? separator + 2 : spec) + strlen(name)));
}

char *pip_translate_conda_spec(const char *spec)
{
    g_autofree char *versions = dup_versions(spec);
    return translate_versions(versions);
}

/* A later spec for a package takes the place of an earlier one. */
static void add_spec(const PipJob *job, const char *spec, json_t *specs)
{
    g_autofree char *name = conda_spec_dup_name(spec);
    g_autofree char *indexed = python_dup_index_name(name);
    g_autofree char *rest = dup_versions(spec);
    const char *present = pip_job_get_present_version(job, indexed);
    json_object_del(specs, indexed);
    if (!present || !g_regex_match_simple("^[\\s=<>!~]*\\d|version\\s*=", rest, 0, 0))
        return;
    g_autofree char *versions =
        translate_versions(rest)
            ?: g_strdup_printf("==%s.*", version_format(version_scan(present)).text);
    /* If not, conda's package is something else of that name, or was replaced already. */
    if (python_version_meets(present, versions))
        json_object_set_new(specs, indexed, json_text(versions));
}

static void add_history(const PipJob *job, const char *text, json_t *specs)
{
    g_auto(GStrv) lines = text_split_lines(text);
    bool ours = false;
    for (char **line = lines; *line; line++) {
        if (g_str_has_prefix(*line, "# cmd: ") || g_str_has_prefix(*line, "==>"))
            ours = g_str_equal(*line, "# cmd: cukiln");
        if (!ours || !g_str_has_prefix(*line, SPECS_HEADING))
            continue;
        const char *list = *line + strlen(SPECS_HEADING);
        json_auto_t *parsed = json_parse(list, strlen(list), NULL);
        g_auto(GStrv) asked = json_to_strv(parsed);
        for (char **spec = asked; *spec; spec++)
            add_spec(job, *spec, specs);
    }
}

json_t *pip_read_conda_specs(const PipJob *job)
{
    json_t *specs = json_object();
    g_autoptr(Rootfs) rootfs = rootfs_extend(job->sandbox.rootfs, job->sandbox.draft);
    g_autofree char *history_path = g_build_filename(job->prefix, "conda-meta/history", NULL);
    g_autofree char *history = rootfs_read_text(rootfs, history_path, NULL);
    add_history(job, history ?: "", specs);
    PINS_FOR_EACH (pin, json_object_get(job->context->planned, "conda")) {
        if (pin.spec)
            add_spec(job, pin.spec, specs);
    }
    g_autofree char *pinned_path = g_build_filename(job->prefix, "conda-meta/pinned", NULL);
    g_autofree char *pinned = rootfs_read_text(rootfs, pinned_path, NULL);
    g_auto(GStrv) lines = text_split_lines(pinned ?: "");
    for (char **line = lines; *line; line++) {
        g_autofree char *name = conda_spec_dup_name(g_strstrip(*line));
        g_autofree char *indexed = python_dup_index_name(name);
        /* The base's pins give way to a step that chooses that package's version. */
        const PipRequirement *wanted = requirements_find(job->asked->wanted, indexed);
        if (!wanted || !(*wanted->versions || wanted->url || wanted->path || job->asked->upgrade))
            add_spec(job, *line, specs);
    }
    return specs;
}

void pip_explain_conda_specs(const PipJob *job, GError **error)
{
    json_auto_t *specs = pip_read_conda_specs(job);
    const char *name;
    json_t *versions;
    json_object_foreach (specs, name, versions) {
        if (error && error_is(*error, ERROR_NOT_FOUND) && strstr((*error)->message, name))
            error_hint(error, "conda has %s%s pinned; change that in a conda step before this one",
                       name, json_string_value(versions));
    }
}

char *pip_list_broken_needs(const PipJob *job, const json_t *pins, const char **victim)
{
    g_autoptr(GPtrArray) broken = text_array_new();
    const char *owner, *name;
    json_t *package, *need;
    json_object_foreach (job->asked->no_deps ? NULL : job->present, owner, package) {
        json_t *needs =
            pins_find(pins, owner).name ? NULL : json_object_get(package, "conda_needs");
        json_object_foreach (needs, name, need) {
            const char *old = pip_job_get_present_version(job, name);
            const char *new = pins_find(pins, name).version, *versions = json_string_value(need);
            /* conda's recipes often relax a package's own bounds, which then never held. */
            if (!old || !version_scan(new).count || !python_version_meets(old, versions) ||
                python_version_meets(new, versions))
                continue;
            g_ptr_array_add(broken, g_strconcat(name, versions, NULL));
            if (victim && broken->len == 1)
                *victim = owner;
        }
    }
    return broken->len ? text_array_join(broken, "\n") : NULL;
}

static bool check_needs(const PipJob *job, const json_t *pins, GError **error)
{
    const char *victim = NULL;
    g_autofree char *need = pip_list_broken_needs(job, pins, &victim);
    if (!need)
        return true;
    need[strcspn(need, "\n")] = '\0';
    error_set(error, ERROR_USAGE, "the step would break conda's %s, which needs %s", victim, need);
    return error_hint(error,
                      "add '%s' to this step, or add %s so that it moves too, and renew any lock "
                      "file; to break it all the same, pass --no-deps in a step of its own",
                      need, victim);
}

bool pip_check_conda_specs(const PipJob *job, const json_t *pins, GError **error)
{
    json_auto_t *specs = pip_read_conda_specs(job);
    const char *name;
    json_t *versions;
    json_object_foreach (specs, name, versions) {
        const char *version = pins_find(pins, name).version;
        if (!version_scan(version).count ||
            python_version_meets(version, json_string_value(versions)))
            continue;
        error_set(error, ERROR_USAGE,
                  "%s %s would take the place of conda's, which is pinned as %s%s", name, version,
                  name, json_string_value(versions));
        return error_hint(error,
                          "add '%s%s' to this step and run 'cukiln lock', or change the "
                          "conda step",
                          name, json_string_value(versions));
    }
    return check_needs(job, pins, error);
}
