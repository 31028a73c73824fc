#include "builder/install/pip/job.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "builder/install/pip/index.h"
#include "image/config.h"
#include "support/embed.h"
#include "support/root.h"
#include "support/text.h"

#define CERTIFICATES "certificates.pem" /* which pip_inspect.py writes */

EMBED_FILE(pip_inspect_script, "builder/install/pip/data/pip_inspect.py");

char *pip_job_dup_host_path(const PipJob *job, const char *path, GError **error)
{
    auto_fd int folder = file_open(AT_FDCWD, job->dir, O_PATH | O_DIRECTORY, error);
    g_autofree char *inside = folder < 0 ? NULL : root_resolve(folder, path, error);
    return inside ? g_build_filename(job->dir, inside, NULL) : NULL;
}

bool pip_job_write(const PipJob *job, const char *name, const char *text, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(name);
    g_autofree char *folder = pip_job_dup_host_path(job, parent, error);
    g_autofree char *path = folder ? g_build_filename(folder, root_get_leaf(name), NULL) : NULL;
    return path && path_remove(AT_FDCWD, path, error) &&
           file_write(AT_FDCWD, path, text, strlen(text), 0644, error);
}

bool pip_job_write_json(const PipJob *job, const char *name, const json_t *value, GError **error)
{
    g_autofree char *text = json_dumps(value, JSON_COMPACT);
    return pip_job_write(job, name, text, error);
}

bool pip_job_run_python(const PipJob *job, const char *const *arguments, GString *capture,
                        GError **error)
{
    g_auto(GStrv) argv = NULL;
    strv_extend(&argv, STRINGS(job->python->program, "-s"));
    strv_extend(&argv, arguments);
    Command command = {
        .argv = (const char *const *)argv,
        .env = (const char *const *)job->env,
        .mounts = (const Mount[]){ { job->dir, PIP_DIR, true }, { 0 } },
        .output = job->shows_scripts ? OUTPUT_PROGRESS : OUTPUT_QUIET,
        .capture = capture,
    };
    return sandbox_run(&job->sandbox, &command, error);
}

json_t *pip_job_ask_python(const PipJob *job, const char *const *arguments, GError **error)
{
    g_autoptr(GString) answer = g_string_new(NULL);
    if (!pip_job_run_python(job, arguments, answer, error))
        return NULL;
    /* The last line, since a sitecustomize module may have printed others. */
    const char *line = strrchr(g_strchomp(answer->str), '\n') ?: answer->str;
    return json_parse(line, strlen(line), error);
}

const char *pip_job_get_present_version(const PipJob *job, const char *name)
{
    return json_get_text(json_object_get(job->present, name), "version");
}

static bool make_folders(const PipJob *job, const char *name, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(name);
    g_autofree char *path = pip_job_dup_host_path(job, name, error);
    if (!path || access(path, F_OK) == 0)
        return path != NULL;
    return make_folders(job, parent, error) && ((mkdir(path, 0) == 0 && chmod(path, 0777) == 0) ||
                                                error_errno(error, "cannot create '%s'", path));
}

/* Any user of the sandbox may write in it. Its parent keeps out the host's other users. */
static bool make_lent_folder(PipJob *job, GError **error)
{
    job->private_dir = temp_dir_new(store_get_temp_dir(job->sandbox.store), error);
    if (!job->private_dir)
        return false;
    job->dir = g_build_filename(job->private_dir, "pip", NULL);
    for (const char *const *name = STRINGS(".", "context", "tmp", "uv"); *name; name++) {
        g_autofree char *path = g_canonicalize_filename(*name, job->dir);
        if (mkdir(path, 0) < 0 || chmod(path, 0777) < 0)
            return error_errno(error, "cannot create '%s'", path);
    }
    return true;
}

bool pip_job_lend_manifests(const PipJob *job, bool as_written, GError **error)
{
    for (guint i = 0; job->project && i < job->project->files->len; i++) {
        const char *path = job->project->files->pdata[i];
        const char *text = inputs_read_file(job->context->inputs, path, PROJECT_MOST_BYTES, error);
        if (!text)
            return false;
        /* A lock is compared with its manifest as both stand, and asks no index. */
        bool stays = as_written || pyproject_is_followed(job->project) ||
                     job->project->format == PROJECT_POETRY;
        g_autofree char *redirected = stays ? g_strdup(text) : pip_index_redirect(job, text);
        /* The project cannot choose the release of uv. */
        g_autofree char *usable =
            text_replace(redirected, "(?m)^[ \\t]*required-version *=.*", as_written ? "\\0" : "");
        g_autofree char *name = g_build_filename("context", path, NULL);
        g_autofree char *parent = g_path_get_dirname(name);
        if (!make_folders(job, parent, error) || !pip_job_write(job, name, usable, error))
            return false;
    }
    return true;
}

static bool lend_context(const PipJob *job, GError **error)
{
    g_autoptr(Rootfs) rootfs = rootfs_extend(job->sandbox.rootfs, job->sandbox.draft);
    g_autoptr(Account) owner = account_lookup(rootfs, job->sandbox.user, error);
    g_autofree char *copy = g_build_filename(job->dir, "context", NULL);
    for (guint i = 0; owner && i < job->asked->paths->len; i++) {
        if (!inputs_copy_path(job->context->inputs, job->asked->paths->pdata[i], copy, owner,
                              error))
            return false;
    }
    return owner && pip_job_lend_manifests(job, false, error);
}

static json_t *inspect_python(const PipJob *job, GError **error)
{
    json_auto_t *question = json_pack(
        "{s:o, s:O?, s:s}", "planned", python_env_list_planned(job->python, job->context), "host",
        inputs_get_pip_settings(job->context->inputs), "ca_bundle", SANDBOX_CA_BUNDLE);
    if (!pip_job_write_json(job, "inspect.json", question, error) ||
        !pip_job_write(job, "pip_inspect.py", pip_inspect_script, error))
        return NULL;
    json_t *answer = pip_job_ask_python(job, STRINGS(PIP_DIR "/pip_inspect.py", PIP_DIR), error);
    if (!answer)
        error_wrap(error, "cannot examine '%s', which must be Python 3.6 or newer",
                   job->python->program);
    return answer;
}

/* `origin` is the path of a file in the image, the name of a variable, or "" for the host. */
static bool is_from_base(const InstallContext *context, const char *origin, const char *value)
{
    if (*origin != '/')
        return *origin && strstr(config_get_env(context->base_config, origin) ?: "", value);
    g_autoptr(Rootfs) base = rootfs_extend(context->sandbox.rootfs, NULL);
    g_ptr_array_set_size(base->trees, (int)MIN(context->base_tree_count, base->trees->len));
    g_autofree char *text = rootfs_read_text(base, origin, NULL);
    return text && strstr(text, value);
}

static bool adopt_settings(PipJob *job, const json_t *settings, GError **error)
{
    size_t i;
    json_t *setting;
    json_array_foreach (settings, i, setting) {
        const char *name, *value, *origin;
        if (json_unpack(setting, "[sss]", &name, &value, &origin) < 0)
            return error_set(error, ERROR_FAILED, "the image's Python gave a malformed answer");
        if (!requirements_inherit(job->asked, job->context, name, value, error))
            return false;
        if (!is_from_base(job->context, origin, value))
            strv_append(&job->asked->indispensable, value);
    }
    return true;
}

static bool adopt_inspection(PipJob *job, const json_t *answer, GError **error)
{
    job->present = json_incref(json_object_get(answer, "present"));
    job->compiled = json_object();
    job->python_version = g_strdup(json_get_text(answer, "version"));
    job->prefix = g_strdup(json_get_text(answer, "prefix"));
    job->platform = g_strdup(json_get_text(answer, "platform"));
    /* The program on PATH may be a shim, and scripts should start the real one. */
    text_assign(&job->python->program, json_get_text(answer, "executable"));
    if (!python_env_check_version(job->context, job->python->program, job->python_version, error) ||
        !pyproject_check_python(job->project, job->python_version, error))
        return false;

    if (!adopt_settings(job, json_object_get(answer, "settings"), error))
        return false;
    strv_extend(&job->env, STRINGS("SSL_CERT_FILE=" PIP_DIR "/" CERTIFICATES));
    return true;
}

PipJob *pip_job_open(const InstallRequest *request, const InstallContext *context, bool solving,
                     GError **error)
{
    g_autoptr(PipJob) job = g_new0(PipJob, 1);
    job->context = context;
    if (!inputs_use_pip(context->inputs, error) ||
        !(job->asked = requirements_read(request, context, error)) ||
        !pyproject_find(request, context->inputs, job->asked, &job->project, error) ||
        !inputs_check(context->inputs, error) ||
        !(job->python = python_env_open(context, solving, error)))
        return NULL;

    job->sandbox = context->sandbox;
    job->sandbox.user = context->sandbox.user ?: job->python->owner;
    job->sandbox.env = (const char *const *)job->python->env;
    job->sandbox.workdir = NULL;
    job->env = index_auth_dup_env(&job->sandbox);
    strv_extend(&job->env, STRINGS("PYTHONDONTWRITEBYTECODE=1", "PYTHONHASHSEED=0",
                                   "TMPDIR=" PIP_DIR "/tmp", "XDG_CACHE_HOME=" PIP_DIR "/tmp"));
    if (!make_lent_folder(job, error) || !lend_context(job, error))
        return NULL;
    json_auto_t *answer = inspect_python(job, error);
    if (!answer || !adopt_inspection(job, answer, error) || !inputs_check(context->inputs, error))
        return NULL;
    job->cache_dir = g_build_filename(solving ? PIP_DIR : job->prefix, ".cukiln-cache", NULL);
    return g_steal_pointer(&job);
}

PipJob *pip_job_fork(const PipJob *parent, Tree *draft, GError **error)
{
    g_autoptr(PipJob) job = g_memdup2(parent, sizeof *parent);
    job->is_fork = true;
    job->sandbox.draft = draft;
    job->dir = NULL;
    if (!make_lent_folder(job, error) || !pip_job_lend_manifests(job, false, error))
        return NULL;
    g_autofree char *path = pip_job_dup_host_path(parent, CERTIFICATES, error);
    g_autofree char *same = g_build_filename(job->dir, CERTIFICATES, NULL);
    if (path && link(path, same) < 0) {
        error_errno(error, "cannot create '%s'", same);
        return NULL;
    }
    return path ? g_steal_pointer(&job) : NULL;
}

void pip_job_free(PipJob *job)
{
    if (!job)
        return;
    temp_dir_free(job->private_dir);
    g_free(job->dir);
    if (job->is_fork) {
        g_free(job);
        return;
    }
    python_env_free(job->python);
    requirements_free(job->asked);
    pyproject_free(job->project);
    json_decref(job->present);
    json_decref(job->compiled);
    json_decref(job->versions);
    json_decref(job->identities);
    g_free(job->python_version);
    g_free(job->platform);
    g_free(job->prefix);
    g_free(job->cache_dir);
    g_strfreev(job->env);
    g_free(job->uv);
    g_free(job);
}
