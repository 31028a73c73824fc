/* Has Poetry say what its lock file holds. It is installed beside the step, not in the image. */
#include <string.h>

#include "builder/install/index_auth.h"
#include "builder/install/pip/files.h"
#include "builder/install/pip/index.h"
#include "builder/install/pip/locked.h"
#include "builder/install/pip/pins.h"
#include "builder/install/pip/uv.h"
#include "support/text.h"

#define POETRY_DIR PIP_DIR "/poetry"
#define SITE_SOURCE "cukiln-site"

static bool install_poetry(PipJob *job, GError **error)
{
    progress_note("fetching Poetry, to read the project");
    UvCall call = { .arguments = STRINGS("pip", "install", "--requirements", pip_requirements_file,
                                         ("--target=" POETRY_DIR), "--only-binary=:all:"),
                    .requirements = "poetry>=2.2,<3\npoetry-plugin-export>=1.9,<2\n",
                    .leaves_nothing = true,
                    .output = OUTPUT_QUIET };
    return pip_uv_run(job, &call, error) || error_wrap(error, "cannot fetch Poetry");
}

static bool run_poetry(const PipJob *job, const char *const *words, GString *capture,
                       GError **error)
{
    g_autofree char *folder = g_build_filename(PIP_CONTEXT_DIR, job->project->folder, NULL);
    g_auto(GStrv) arguments = NULL, env = g_strdupv(job->env);
    /* -S, since the image's packages may be of other versions than Poetry needs. */
    strv_extend(&arguments, STRINGS("-S", "-m", "poetry", "--no-interaction", "--no-ansi",
                                    "--directory", folder));
    strv_extend(&arguments, words);
    strv_extend(&env, STRINGS("PYTHONPATH=" POETRY_DIR, "HOME=" PIP_DIR "/tmp",
                              "REQUESTS_CA_BUNDLE=" PIP_DIR "/certificates.pem",
                              "POETRY_VIRTUALENVS_CREATE=false", "POETRY_KEYRING_ENABLED=false"));
    g_autoptr(Rootfs) rootfs = rootfs_extend(job->sandbox.rootfs, job->sandbox.draft);
    PipJob aside = *job;
    aside.sandbox.rootfs = rootfs;
    aside.sandbox.draft = NULL;
    aside.env = env;
    return pip_job_run_python(&aside, (const char *const *)arguments, capture, error) ||
           error_recode(error, ERROR_USAGE);
}

/* Poetry has no setting for a mirror, so the lent manifest gets it in PyPI's place. */
static bool lock_project(const PipJob *job, GError **error)
{
    const char *index = pip_index_get_main(job);
    g_autofree char *address = index ? index_auth_expand(&job->sandbox, index, error) : NULL;
    if (index && !address)
        return false;
    g_autofree char *bare = address ? url_without_credentials(address) : NULL;
    bool has_own = text_matches(job->project->manifest, "priority *= *[\"']primary");
    return (!bare || has_own ||
            run_poetry(job, STRINGS("source", "add", SITE_SOURCE, bare), NULL, error)) &&
           run_poetry(job, STRINGS("lock"), NULL, error);
}

static char *export_requirements(const PipJob *job, GError **error)
{
    g_auto(GStrv) words = g_strdupv((GStrv)STRINGS("export", "--without-urls"));
    for (char **extra = job->project->extras; *extra; extra++)
        strv_extend(&words, STRINGS("--extras", *extra));
    for (char **group = job->project->groups; *group; group++)
        strv_extend(&words, STRINGS("--with", *group));
    g_autoptr(GString) output = g_string_new(NULL);
    g_autoptr(GError) failure = NULL;
    if (run_poetry(job, (const char *const *)words, output, &failure))
        return text_replace(output->str, "\\\\\\n", "");
    if (strstr(failure->message, "changed significantly"))
        project_refuse_stale(PROJECT_POETRY, job->project->lock, NULL, error);
    else
        error_take(error, &failure);
    return NULL;
}

/* The index that the lock ties a release to, which the export leaves out; "" for the main one. */
static char *find_source(GStrv packages, const PipRequirement *wanted)
{
    for (; *packages; packages++) {
        g_autofree char *name = text_capture(*packages, "(?m)^name = \"(.*)\"");
        g_autofree char *version = text_capture(*packages, "(?m)^version = \"(.*)\"");
        g_autofree char *line = name && version ? g_strconcat(name, "==", version, NULL) : NULL;
        g_autoptr(PipRequirement) locked = line ? requirement_parse(line, NULL) : NULL;
        if (!locked || !g_str_equal(locked->name, wanted->name) ||
            !g_str_equal(locked->versions, wanted->versions))
            continue;
        g_autofree char *hash = wanted->hashes ? g_strdup(wanted->hashes[0]) : NULL;
        if (hash && !strstr(*packages, hash))
            continue;
        return text_capture(*packages, "(?m)^type = \"legacy\"\\nurl = \"(.*)\"\\n"
                                       "reference = \"(?!" SITE_SOURCE ")")
                   ?: g_strdup("");
    }
    return g_strdup("");
}

static void add_local(json_t *pins, const char *path)
{
    json_t *pin = pins_add(pins, path, PIP_LOCAL_VERSION);
    json_object_set_new(pin, "path", json_text(path));
}

/* Sorts the requirements by index into `groups`, but for local folders, which go to `pins`. */
static bool read_export(const char *text, const char *lock, GHashTable *groups, json_t *pins,
                        GError **error)
{
    g_auto(GStrv) lines = text_split_lines(text);
    g_auto(GStrv) packages = g_strsplit(lock, "\n[[package]]", 0);
    for (char **line = lines; *line; line++) {
        g_autofree char *subject = text_replace(*line, "^-e | +--hash=.*", "");
        if (!*subject)
            continue;
        g_autoptr(PipRequirement) wanted = requirement_parse(subject, error);
        if (!wanted)
            return false;
        if (wanted->path && !requirement_path_is_archive(wanted->path)) {
            g_autofree char *path = pip_path_in_context(wanted->path, "/");
            add_local(pins, path);
            continue;
        }
        wanted->hashes = text_capture_all(*line, "--hash=sha256:(\\w+)");
        if (!*wanted->hashes)
            g_clear_pointer(&wanted->hashes, g_strfreev);
        g_autofree char *index = wanted->name ? find_source(packages, wanted) : g_strdup("");
        pip_lookups_add(groups, index, g_steal_pointer(&wanted));
    }
    return true;
}

static char *read_lock(const PipJob *job, GError **error)
{
    g_autofree char *lent = g_build_filename("context", job->project->folder, "poetry.lock", NULL);
    g_autofree char *path = pip_job_dup_host_path(job, lent, error);
    return path ? file_read_text(AT_FDCWD, path, PROJECT_MOST_BYTES, error) : NULL;
}

json_t *pip_poetry_list_pins(PipJob *job, GError **error)
{
    const PyProject *project = job->project;
    if (!install_poetry(job, error) || (!project->lock && !lock_project(job, error)))
        return NULL;
    g_autofree char *lock = project->lock ? g_strdup(project->lock_text) : read_lock(job, error);
    g_autofree char *exported = lock ? export_requirements(job, error) : NULL;
    if (!exported)
        return NULL;
    g_autoptr(GHashTable) groups = pip_lookups_new();
    json_auto_t *local = json_array();
    if (!read_export(exported, lock, groups, local, error))
        return NULL;
    json_auto_t *pins = pip_look_up(job, groups, error);
    if (pins && pyproject_is_package(project))
        add_local(local, project->folder);
    json_array_extend(pins, local);
    return g_steal_pointer(&pins);
}
