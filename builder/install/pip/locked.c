#include "builder/install/pip/locked.h"

#include <string.h>

#include "builder/install/pip/index.h"
#include "builder/install/pip/pins.h"
#include "builder/install/pip/uv.h"
#include "builder/install/pip/variants.h"
#include "support/progress.h"
#include "support/text.h"

#define EXPORT_FILE PIP_DIR "/pylock.toml"
#define PART_NAME "pylock.part.toml"

/*
 * A lock also records settings that its author had outside the project. Those are given again, at
 * the same low rank, so that only the manifest can differ.
 */
static char *dup_authors_settings(const PipJob *job)
{
    const char *lock = job->project->lock_text, *index = pip_index_get_main(job);
    g_autofree char *options = pyproject_dup_table(lock, "options");
    g_autofree char *cutoff = text_capture(options, "(?m)^exclude-newer-span = (\"[^\"]*\")")
                                  ?: text_capture(options, "(?m)^exclude-newer = (\"[^\"]*\")");
    GString *settings = g_string_new(NULL);
    if (cutoff)
        g_string_append_printf(settings, "exclude-newer = %s\n", cutoff);
    if (index && (job->asked->paths->len || pip_index_is_named_in(job, index, lock)))
        pip_index_write_setting(job, index, false, settings);
    return g_string_free(settings, FALSE);
}

static char *export_uv_lock(PipJob *job, GError **error)
{
    g_auto(GStrv) arguments =
        g_strdupv((GStrv)STRINGS("export", "--locked", "--format=pylock.toml", "--no-editable",
                                 "--no-default-groups", "--output-file", (EXPORT_FILE)));
    pip_uv_add_choices(job, &arguments);
    g_autofree char *settings = dup_authors_settings(job);
    g_autoptr(GString) pylock = g_string_new(NULL);
    UvCall call = { .arguments = (const char *const *)arguments,
                    .as_project = true,
                    .settings = settings,
                    .leaves_nothing = true,
                    .output = OUTPUT_QUIET,
                    .capture = pylock };
    g_autoptr(GError) failure = NULL;
    if (pip_uv_run(job, &call, &failure))
        return g_strdup(pylock->str);
    if (strstr(failure->message, "needs to be updated")) {
        project_refuse_stale(PROJECT_UV, job->project->lock, NULL, error);
        return NULL;
    }
    /* uv turns to an index only once it has found that the lock will not do. */
    if (text_matches(failure->message, "Failed to fetch|No solution found")) {
        project_refuse_stale(PROJECT_UV, job->project->lock, failure->message, error);
        return NULL;
    }
    error_recode(&failure, ERROR_USAGE);
    error_take(error, &failure);
    return NULL;
}

/* The names and versions that uv would install from a pylock file, having judged its markers. */
static json_t *ask_selection(PipJob *job, const char *path, GError **error)
{
    g_auto(GStrv) arguments =
        g_strdupv((GStrv)STRINGS("pip", "install", "--dry-run", "--offline", "--output-format=json",
                                 ("--target=" PIP_DIR "/tmp/empty"), "--requirements", path));
    if (job->project->format == PROJECT_PYLOCK)
        pip_uv_add_choices(job, &arguments);
    g_autoptr(GString) output = g_string_new(NULL);
    UvCall call = { .arguments = (const char *const *)arguments,
                    .leaves_nothing = true,
                    .output = OUTPUT_QUIET,
                    .capture = output };
    if (!pip_uv_run(job, &call, error)) {
        error_recode(error, ERROR_USAGE);
        return NULL;
    }
    json_auto_t *answer = json_parse(output->str, output->len, error);
    return answer ? json_incref(json_object_get(answer, "changes")) ?: json_array() : NULL;
}

/* One release may be listed for several indexes, and then only its marker tells which is meant. */
static bool add_selected(PipJob *job, Pin selected, const json_t *listed, GStrv parts, json_t *pins,
                         GError **error)
{
    g_autoptr(GArray) candidates = g_array_new(FALSE, FALSE, sizeof(Pin));
    PINS_FOR_EACH (pin, listed) {
        if (g_str_equal(pin.name, selected.name) && (!selected.version || pin.url || pin.path ||
                                                     g_str_equal(pin.version, selected.version)))
            g_array_append_val(candidates, pin);
    }
    for (guint i = 0; i < candidates->len; i++) {
        Pin pin = g_array_index(candidates, Pin, i);
        if (i + 1 < candidates->len && !pin.path) {
            g_autofree char *part =
                g_strconcat(parts[0], "\n[[packages]]", parts[pin.index + 1], NULL);
            json_auto_t *alone = pip_job_write(job, PART_NAME, part, error)
                                     ? ask_selection(job, PIP_DIR "/" PART_NAME, error)
                                     : NULL;
            if (!alone)
                return false;
            if (!json_array_size(alone))
                continue;
        }
        return json_array_append(pins, pin.json) == 0;
    }
    error_set(error, ERROR_USAGE, "cannot find the [[packages]] table of %s in '%s'", selected.name,
              job->project->lock);
    return error_hint(error, "have its tool write the file again");
}

static json_t *select_pins(PipJob *job, const char *path, const char *pylock, GError **error)
{
    json_auto_t *selection = ask_selection(job, path, error);
    g_autofree char *folder = g_path_get_dirname(path);
    g_auto(GStrv) parts = pip_pylock_split(pylock);
    json_auto_t *listed = selection ? pip_pins_from_lock(job, parts, folder, error) : NULL;
    json_auto_t *pins = json_array();
    PINS_FOR_EACH (selected, listed ? selection : NULL) {
        if (!add_selected(job, selected, listed, parts, pins, error))
            return NULL;
    }
    pins_sort(pins);
    return listed ? g_steal_pointer(&pins) : NULL;
}

static json_t *list_pins(PipJob *job, GError **error)
{
    const PyProject *project = job->project;
    if (project->format == PROJECT_POETRY)
        return pip_poetry_list_pins(job, error);
    if (project->format == PROJECT_PYLOCK) {
        g_autofree char *path = g_build_filename(PIP_CONTEXT_DIR, project->lock, NULL);
        return select_pins(job, path, project->lock_text, error);
    }
    g_autofree char *pylock = export_uv_lock(job, error);
    return pylock ? select_pins(job, EXPORT_FILE, pylock, error) : NULL;
}

json_t *pip_locked_resolve(PipJob *job, GError **error)
{
    json_auto_t *pins = list_pins(job, error);
    if (!pins || !pip_check_locked(pins, job->context, job->project, error))
        return NULL;
    for (size_t i = json_array_size(pins); i-- > 0 && !job->asked->reinstall;) {
        Pin pin = pins_get(pins, i);
        if (!pin.url && !pin.path &&
            g_strcmp0(pin.version, pip_job_get_present_version(job, pin.name)) == 0)
            json_array_remove(pins, i);
    }
    return g_steal_pointer(&pins);
}

bool pip_locked_constrain(PipJob *job, GError **error)
{
    json_auto_t *pins = list_pins(job, error);
    if (pins)
        progress_note("keeping to the versions in %s", job->project->lock);
    PINS_FOR_EACH (pin, pins) {
        if (pin.path || pin.url)
            continue;
        g_autofree char *line = g_strconcat(pin.name, "==", pin.version, NULL);
        PipRequirement *constraint = requirement_parse(line, error);
        if (!constraint)
            return false;
        constraint->hashes = pin.hashes ? json_to_strv(pin.hashes) : NULL;
        g_ptr_array_add(job->asked->constraints, constraint);
    }
    return pins != NULL;
}
