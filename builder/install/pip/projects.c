#include "builder/install/pip/projects.h"

#include <string.h>

#include "builder/install/pip/pins.h"
#include "builder/install/pip/uv.h"
#include "support/embed.h"
#include "support/text.h"

EMBED_FILE(pip_requires_script, "builder/install/pip/data/pip_requires.py");

#define METADATA_CACHE PIP_DIR "/metadata-cache"

static bool add_digest(Inputs *inputs, const char *path, json_t *digests, GError **error)
{
    Digest digest;
    if (!inputs_digest_path(inputs, path, &digest, error))
        return false;
    json_object_set_new_nocheck(digests, path, json_string(digest.text));
    return true;
}

/* Editing a project's code runs the step again, but only what it needs can make pins stale. */
static bool describe_path(Inputs *inputs, const char *path, json_t *description, GError **error)
{
    json_t *paths = json_ensure_object(description, "paths");
    bool is_project = false;
    for (const char *const *name =
             STRINGS("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt");
         *name; name++) {
        g_autofree char *file = g_build_filename(path, *name, NULL);
        is_project |= add_digest(inputs, file, paths, NULL);
    }
    return add_digest(inputs, path, is_project ? json_ensure_object(description, "sources") : paths,
                      error);
}

bool pip_projects_describe(Inputs *inputs, const GPtrArray *paths, json_t *description,
                           GError **error)
{
    for (guint i = 0; i < paths->len; i++) {
        if (!describe_path(inputs, paths->pdata[i], description, error))
            return false;
    }
    return true;
}

static bool is_deferred(const PipJob *job, Pin pin)
{
    return job->project && job->project->is_step_file && pin.path && *pin.path != '/' &&
           !requirement_path_is_archive(pin.path);
}

void pip_projects_defer(const PipJob *job, json_t *pins)
{
    const PyProject *project = job->project;
    json_t *local = job->context->local_packages;
    bool has_own = false;
    for (size_t i = json_array_size(pins); i-- > 0;) {
        Pin pin = pins_get(pins, i);
        if (!is_deferred(job, pin))
            continue;
        has_own |= g_str_equal(pin.path, project->folder);
        json_array_insert_new(local, 0, json_text(pin.path));
        json_array_remove(pins, i);
    }
    /* A solution for a manifest holds only what that needs. */
    if (!has_own && !project->lock && pyproject_is_package(project))
        json_array_append_new(local, json_text(project->folder));
}

/* uv reads static dependencies by itself, and asks no backend. */
static void note_declaration(const PipJob *job, const char *path)
{
    Inputs *inputs = job->context->inputs;
    const Rootfs *rootfs = job->context->sandbox.rootfs;
    g_autofree char *declaration = g_build_filename(path, "pyproject.toml", NULL);
    struct stat status;
    if (*path != '/')
        inputs_digest_path(inputs, declaration, &(Digest){ 0 }, NULL);
    else if (rootfs_stat(rootfs, path, &status, NULL) && S_ISDIR(status.st_mode))
        g_free(inputs_read_image_file(inputs, rootfs, declaration, NULL));
    else
        inputs_note_image_path(inputs, rootfs, path);
}

static json_t *ask_backends(PipJob *job, const char *projects, GError **error)
{
    if (!job->uv && !(job->uv = pip_uv_fetch(job, error)))
        return NULL;
    /* Backends write beside their project, and none of that is the step's result. */
    g_autoptr(Rootfs) rootfs = rootfs_extend(job->sandbox.rootfs, job->sandbox.draft);
    PipJob aside = *job;
    aside.sandbox.rootfs = rootfs;
    aside.sandbox.draft = NULL;
    aside.cache_dir = METADATA_CACHE;
    UvCall call = { .arguments = STRINGS("pip", "compile", pip_requirements_file, "--no-deps"),
                    .requirements = projects,
                    .as_project = job->project,
                    .output = OUTPUT_QUIET };
    if (!pip_uv_run(&aside, &call, error) ||
        !pip_job_write(job, "pip_requires.py", pip_requires_script, error))
        return NULL;
    return pip_job_ask_python(&aside, STRINGS(PIP_DIR "/pip_requires.py", METADATA_CACHE), error);
}

bool pip_projects_note_needs(PipJob *job, const json_t *pins, GError **error)
{
    g_autoptr(GString) projects = g_string_new(NULL);
    PINS_FOR_EACH (pin, pins) {
        if (!pin.path || is_deferred(job, pin))
            continue;
        note_declaration(job, pin.path);
        g_autofree char *url = requirement_path_to_url(pin.path, PIP_CONTEXT_DIR);
        if (!g_str_has_suffix(pin.path, ".whl"))
            g_string_append_printf(projects, "%s\n", url);
    }
    json_auto_t *needs = projects->len ? ask_backends(job, projects->str, error) : json_object();
    const char *name;
    json_t *list;
    json_object_foreach (needs, name, list) {
        g_auto(GStrv) lines = json_to_strv(list);
        g_autofree char *text = g_strjoinv("\n", lines);
        g_autofree char *subject = g_strconcat("the dependencies of ", name, NULL);
        inputs_note_finding(job->context->inputs, subject, text);
    }
    return needs && inputs_check(job->context->inputs, error);
}
