#include "builder/install/pip/resolve.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "builder/install/pip/conda_specs.h"
#include "builder/install/pip/pins.h"
#include "builder/install/pip/uv.h"
#include "support/text.h"

static void write_list(GString *file, const GPtrArray *requirements)
{
    for (guint i = 0; i < requirements->len; i++) {
        g_autofree char *line = requirement_format(requirements->pdata[i], PIP_CONTEXT_DIR);
        g_string_append_printf(file, "%s\n", line);
    }
}

static bool write_constraints(const PipJob *job, const PipChoice *choice, GError **error)
{
    g_autoptr(GString) file = g_string_new(choice->constraints);
    /* uv would open every failure's message with a warning that the file is empty. */
    g_string_append(file, "pip>=0\n");
    write_list(file, job->asked->constraints);
    json_auto_t *conda_specs = pip_read_conda_specs(job);
    const char *name;
    json_t *versions;
    json_object_foreach (conda_specs, name, versions)
        g_string_append_printf(file, "%s%s\n", name, json_string_value(versions));
    g_autofree char *expanded = index_auth_expand(&job->sandbox, file->str, error);
    return expanded && pip_job_write(job, "constraints.txt", expanded, error);
}

static bool concerns_cuda(const char *name)
{
    return g_regex_match_simple("^(torch|jax|tensorflow|cupy|triton|nvidia-|cuda-)", name, 0, 0);
}

/* uv prefers the versions that it finds in the file that it is about to write. */
static bool write_preferences(const PipJob *job, GError **error)
{
    json_auto_t *versions = json_object(), *pins = pins_select(job->context->pins, NULL);
    const char *name;
    json_t *value;
    json_object_foreach (job->present, name, value) {
        if (!job->asked->reinstall &&
            !(job->asked->upgrade && requirements_find(job->asked->wanted, name)))
            json_object_set(versions, name, json_object_get(value, "label"));
    }
    PINS_FOR_EACH (pin, pins) {
        if (!pin.path && !(job->context->retargeted && concerns_cuda(pin.name)))
            json_object_set_new(versions, pin.name, json_text(pin.version));
    }

    g_autoptr(GString) file = g_string_new("lock-version = \"1.0\"\ncreated-by = \"cukiln\"\n");
    json_object_foreach (versions, name, value)
        g_string_append_printf(file, "[[packages]]\nname = \"%s\"\nversion = \"%s\"\n", name,
                               json_string_value(value));
    if (!json_object_size(versions))
        g_string_append(file, "packages = []\n");
    return pip_job_write(job, "pylock.toml", file->str, error);
}

/*
 * What a planned package's extras need is unknown until it is installed. So if one is asked for,
 * this lets the index speak for that package, and returns true.
 */
static bool ask_index_about_extras(PipJob *job, const char *messages)
{
    bool any = false;
    const char *name;
    json_t *package;
    json_object_foreach (job->present, name, package) {
        g_autofree char *warning = g_strdup_printf("`%s==%s` does not have an extra", name,
                                                   json_get_text(package, "label"));
        if (!json_is_true(json_object_get(package, "planned")) || !strstr(messages, warning))
            continue;
        g_autofree char *lent = g_build_filename("present", json_get_text(package, "wheel"), NULL);
        g_autofree char *wheel = pip_job_dup_host_path(job, lent, NULL);
        if (wheel && unlink(wheel) == 0) {
            json_object_set(package, "label", json_object_get(package, "version"));
            any = true;
        }
    }
    return any;
}

static void add_manifest(const PipJob *job, GStrv *arguments)
{
    g_autofree char *path =
        g_build_filename(PIP_CONTEXT_DIR, job->project->folder, "pyproject.toml", NULL);
    strv_append(arguments, path);
    pip_uv_add_choices(job, arguments);
}

static json_t *compile(PipJob *job, const PipChoice *choice, bool wheels_only, GError **error)
{
    g_autoptr(GString) requirements = g_string_new(choice->requirements);
    write_list(requirements, job->asked->wanted);

    g_auto(GStrv) arguments = NULL;
    strv_extend(&arguments, STRINGS("pip", "compile", pip_requirements_file, "--constraints",
                                    PIP_DIR "/constraints.txt", "--output-file",
                                    PIP_DIR "/pylock.toml", "--no-header"));
    if (!job->asked->reinstall)
        strv_append(&arguments, "--find-links=" PIP_DIR "/present");
    if (job->project && job->project->is_step_file)
        add_manifest(job, &arguments);
    if (job->asked->no_deps)
        strv_append(&arguments, "--no-deps");
    if (wheels_only)
        strv_append(&arguments, "--only-binary=:all:");

    g_autoptr(GString) messages = g_string_new(NULL), pylock = g_string_new(NULL);
    UvCall call = {
        .arguments = (const char *const *)arguments,
        .requirements = requirements->str,
        .as_project = job->project,
        .torch_index = choice->torch_index,
        .output = OUTPUT_QUIET,
        .capture = pylock,
        .messages = messages,
    };
    if (!write_constraints(job, choice, error) || !write_preferences(job, error) ||
        !pip_uv_run(job, &call, error))
        return NULL;
    return ask_index_about_extras(job, messages->str)
               ? compile(job, choice, wheels_only, error)
               : pip_pins_from_pylock(job, pylock->str, error);
}

static char *join_lines(const char *before, const char *more)
{
    return g_strconcat(before ?: "", more, "\n", NULL);
}

/* Prefers versions with which conda's packages go on working. If there are none, pip.c says so. */
static json_t *compile_beside_conda(PipJob *job, PipChoice choice, GError **error)
{
    json_auto_t *pins = (job->asked->prefer_binary ? compile(job, &choice, true, NULL) : NULL)
                            ?: compile(job, &choice, false, error);
    g_autofree char *needs = pip_list_broken_needs(job, pins, NULL);
    if (!needs || strstr(choice.constraints, needs))
        return json_incref(pins);
    g_autofree char *constraints = join_lines(choice.constraints, needs);
    choice.constraints = constraints;
    return compile_beside_conda(job, choice, NULL) ?: json_incref(pins);
}

json_t *pip_solution_try(const PipSolution *solution, const PipChoice *more, GError **error)
{
    PipJob *job = solution->job;
    g_autofree char *requirements = join_lines(solution->requirements, more->requirements);
    g_autofree char *constraints = join_lines(solution->constraints, more->constraints);
    PipChoice all = { requirements, constraints, more->torch_index ?: solution->torch_index };
    return compile_beside_conda(job, all, error);
}

void pip_solution_accept(PipSolution *solution, const PipChoice *more, json_t *pins)
{
    g_autofree char *requirements = solution->requirements, *constraints = solution->constraints;
    solution->requirements = join_lines(requirements, more->requirements);
    solution->constraints = join_lines(constraints, more->constraints);
    text_assign(&solution->torch_index, more->torch_index ?: solution->torch_index);
    json_incref(pins);
    json_decref(solution->pins);
    solution->pins = pins;
}

bool pip_solution_require(PipSolution *solution, const PipChoice *more, GError **error)
{
    json_auto_t *pins = pip_solution_try(solution, more, error);
    if (pins)
        pip_solution_accept(solution, more, pins);
    return pins != NULL;
}

const char *pip_solution_get_version(const PipSolution *solution, const json_t *pins,
                                     const char *name)
{
    return pins_find(pins, name).version ?: pip_job_get_present_version(solution->job, name);
}

void pip_solution_clear(PipSolution *solution)
{
    json_decref(solution->pins);
    g_free(solution->requirements);
    g_free(solution->constraints);
    g_free(solution->torch_index);
}
