/* The installer of pip steps. job.h has the outline. */
#include "builder/cuda/target.h"
#include "builder/install/package_cache.h"
#include "builder/install/pip/conda_specs.h"
#include "builder/install/pip/cuda.h"
#include "builder/install/pip/files.h"
#include "builder/install/pip/index.h"
#include "builder/install/pip/locked.h"
#include "builder/install/pip/pins.h"
#include "builder/install/pip/projects.h"
#include "builder/install/pip/uv.h"
#include "builder/install/pip/variants.h"
#include "builder/install/python_site.h"
#include "support/embed.h"
#include "support/progress.h"
#include "support/text.h"

EMBED_FILE(pip_finish_script, "builder/install/pip/data/pip_finish.py");
EMBED_FILE(pip_overlaps_script, "builder/install/pip/data/pip_overlaps.py");

static bool pip_describe(const InstallRequest *request, const InstallContext *context,
                         json_t *inputs, GError **error)
{
    if (!inputs_use_pip(context->inputs, error) ||
        (context->python && !inputs_use_conda(context->inputs, &context->sandbox, error)))
        return false;
    g_autoptr(Requirements) asked = requirements_read(request, context, error);
    g_autoptr(PyProject) project = NULL;
    if (!asked || !pyproject_find(request, context->inputs, asked, &project, error))
        return false;
    json_object_set_new(inputs, "target", target_to_json(context->target));
    json_object_set_new(inputs, "python", json_text(context->python));
    json_object_set(inputs, "files", asked->files);
    for (const char *const *name = STRINGS("pip", "torch"); *name; name++)
        json_object_set_new(json_ensure_object(inputs, "mirrors"), *name,
                            json_from_strv(network_get_mirrors(context->sandbox.network, *name)));
    json_t *own =
        pyproject_is_followed(project) ? json_ensure_object(inputs, PROJECT_LOCK_KEY) : inputs;
    return project_describe(context->inputs, project ? project->files : NULL, own, error) &&
           pip_projects_describe(context->inputs, asked->paths, own, error);
}

static json_t *resolve(PipJob *job, GError **error)
{
    const PyProject *project = job->project;
    if (pyproject_is_followed(project) ||
        (project && project->is_step_file && project->format == PROJECT_POETRY))
        return pip_locked_resolve(job, error);
    if (project && project->lock && !pip_locked_constrain(job, error))
        return NULL;
    json_auto_t *pins = pip_cuda_resolve(job, error);
    if (!pins)
        pip_explain_conda_specs(job, error);
    if (pins && project && !pip_check_locked(pins, job->context, project, error))
        return NULL;
    PINS_FOR_EACH (pin, pins) {
        if (!pin.path && !pin.url)
            return pip_uv_check_logins(job, pin.name, error) ? json_incref(pins) : NULL;
    }
    return json_incref(pins);
}

static json_t *pip_solve(const InstallRequest *request, const InstallContext *context,
                         GError **error)
{
    g_autoptr(PipJob) job = pip_job_open(request, context, true, error);
    json_auto_t *pins = job ? resolve(job, error) : NULL;
    if (pins && pyproject_is_followed(job->project))
        json_array_clear(pins);
    if (!pins || !pip_projects_note_needs(job, pins, error))
        return NULL;
    pins_adopt(pins, job->python->conda_pins, "conda");
    return g_steal_pointer(&pins);
}

/* An editable project is read from its source whenever it is imported, so that must stay. */
static bool keep_sources(const PipJob *job, const json_t *pins, json_t *discard, GError **error)
{
    PINS_FOR_EACH (pin, pins) {
        g_autofree char *home = pip_pin_dup_home(job, pin);
        if (!home)
            continue;
        progress_note("%s is editable, so its source stays in %s", pin.name, home);
        g_autofree char *source = g_build_filename(PIP_CONTEXT_DIR, pin.path, NULL);
        const char *copy = "import shutil, sys; shutil.rmtree(sys.argv[2], ignore_errors=True); "
                           "shutil.copytree(*sys.argv[1:], symlinks=True)";
        if (!pip_job_lend_manifests(job, true, error) ||
            !pip_job_run_python(job, STRINGS("-c", copy, source, home), NULL, error) ||
            !pip_job_lend_manifests(job, false, error))
            return false;
        /* A build may read its version there, but a clone's settings may hold a token. */
        json_array_append_new(discard, json_sprintf("%s/.git", home));
    }
    return true;
}

static GStrv list_torch_indexes(const PipJob *job, const json_t *pins)
{
    PINS_FOR_EACH (pin, pins) {
        if (pin.torch)
            return pip_index_list_torch(job, pin.torch);
    }
    return g_new0(char *, 1);
}

static bool install_pins(PipJob *job, const json_t *pins, bool reinstall, GError **error)
{
    g_autoptr(GString) requirements = g_string_new(NULL);
    job->all_hashed = true;
    PINS_FOR_EACH (pin, pins) {
        g_autofree char *line = pip_pin_format(job, pin);
        if (!pip_files_suit(job, pin))
            g_string_append_printf(requirements, "%s\n", line);
        job->all_hashed &= pin.hashes || pin.commit || pin.path;
    }
    const char *const *options = STRINGS("--no-deps", "--break-system-packages",
                                         "--link-mode=hardlink", "--no-compile-bytecode",
                                         job->is_fork ? "--no-build"
                                         : reinstall  ? "--reinstall"
                                                      : NULL);
    if (!pip_files_install(job, pins, options, error))
        return false;
    if (!requirements->len)
        return true;
    g_auto(GStrv) arguments =
        g_strdupv((GStrv)STRINGS("pip", "install", "--requirements", pip_requirements_file));
    strv_extend(&arguments, options);
    UvCall call = {
        .arguments = (const char *const *)arguments,
        .requirements = requirements->str,
        .as_project = job->project,
        .output = OUTPUT_PROGRESS,
    };
    g_auto(GStrv) indexes = list_torch_indexes(job, pins);
    for (char **index = indexes;; index++) {
        bool last = !index[0] || !index[1];
        call.torch_index = *index;
        if (pip_uv_run(job, &call, last ? error : NULL))
            return true;
        if (last)
            return false;
    }
}

/* Gives the answer of pip_finish.py. */
static json_t *finish(const PipJob *job, const json_t *pins, json_t *discard, bool settled,
                      GError **error)
{
    json_auto_t *order =
        json_pack("{s:O, s:O, s:s, s:b, s:i, s:b, s:O, s:O, s:s}", "pins", pins, "discard", discard,
                  "cache", job->cache_dir, "compile", !job->asked->no_compile, "jobs",
                  (int)MAX(job->context->jobs, 1), "settled", settled, "present", job->present,
                  "versions", job->versions, "versions_file", PYTHON_PINS_FILE);
    /* The image's settings must not change the bytecode, which other images will reuse. */
    PipJob plain = *job;
    g_auto(GStrv) env = g_strdupv(job->env);
    strv_extend(&env, STRINGS("SOURCE_DATE_EPOCH=", "PYTHONOPTIMIZE=", "PYTHONPYCACHEPREFIX="));
    /* That would hide bytecode.py from the script beside it. */
    strv_extend(&env, STRINGS("PYTHONSAFEPATH="));
    plain.env = env;
    plain.shows_scripts = true;
    if (!pip_job_write_json(job, "finish.json", order, error) ||
        !pip_job_write(job, "bytecode.py", python_bytecode_script, error) ||
        !pip_job_write(job, "pip_overlaps.py", pip_overlaps_script, error) ||
        !pip_job_write(job, "pip_finish.py", pip_finish_script, error))
        return NULL;
    return pip_job_ask_python(&plain, STRINGS(PIP_DIR "/pip_finish.py", PIP_DIR), error);
}

static bool reinstall_in_turn(PipJob *job, const json_t *pins, GStrv names, GError **error)
{
    for (; *names; names++) {
        progress_note("%s shares files with another package, and keeps its own", *names);
        json_auto_t *one = json_pack("[O]", pins_find(pins, *names).json);
        if (!install_pins(job, one, true, error))
            return false;
    }
    return true;
}

static bool install_packages(const Rootfs *below, const json_t *pins, void *data, GError **error)
{
    PipJob *job = data;
    job->sandbox.rootfs = below;
    json_auto_t *discard = json_pack("[o]", json_text(job->cache_dir));
    if (json_array_size(pins) && (!keep_sources(job, pins, discard, error) ||
                                  !install_pins(job, pins, job->asked->reinstall, error)))
        return false;
    json_auto_t *answer = finish(job, pins, discard, false, error);
    g_auto(GStrv) winners = json_to_strv(json_object_get(answer, "reinstall"));
    if (*winners) {
        json_decref(answer);
        answer = reinstall_in_turn(job, pins, winners, error)
                     ? finish(job, pins, discard, true, error)
                     : NULL;
    }
    /* What was built here depends on the image's compilers and libraries, and on the variables. */
    g_auto(GStrv) built = json_to_strv(json_object_get(answer, "built"));
    for (char **name = built; *name; name++)
        json_object_set(job->identities, *name, json_null());
    return answer != NULL;
}

static void add_asked_versions(const PipJob *job, const json_t *pins, const GPtrArray *list,
                               json_t *versions)
{
    for (guint i = 0; i < list->len; i++) {
        const PipRequirement *asked = list->pdata[i];
        const char *version = !asked->name ? NULL
                                           : pins_find(pins, asked->name).version
                                                 ?: pip_job_get_present_version(job, asked->name);
        /* One whose marker does not apply here is not met. */
        if (!version || !*asked->versions || !python_version_meets(version, asked->versions))
            continue;
        const char *more = json_get_text(versions, asked->name);
        if (g_strcmp0(more, "@") != 0)
            json_object_set_new(
                versions, asked->name,
                json_sprintf("%s%s%s", more ?: "", more ? "," : "", asked->versions));
    }
}

static json_t *list_asked_versions(const PipJob *job, const json_t *pins)
{
    json_t *versions = json_object();
    PINS_FOR_EACH (pin, pins) {
        bool direct = pin.url || pin.path || pin.files;
        json_object_set_new(versions, pin.name, json_text(direct ? "@" : NULL));
    }
    add_asked_versions(job, pins, job->asked->wanted, versions);
    add_asked_versions(job, pins, job->asked->constraints, versions);
    return versions;
}

/* Not what comes from the context, nor what uv must first take the image's version out for. */
static json_t *identify_packages(const PipJob *job, const json_t *pins)
{
    json_t *identities = json_object();
    PINS_FOR_EACH (pin, pins) {
        if ((pin.hashes || pin.commit) && !pin.path && !pip_job_get_present_version(job, pin.name))
            json_object_set_new(
                identities, pin.name,
                json_pack("[O, s, o, o, o, b, o]", pin.json, PIP_UV_VERSION,
                          json_text(job->platform), json_text(job->python->program),
                          json_text(job->python_version), job->asked->no_compile,
                          json_from_strv((const char *const *)job->asked->uv_flags)));
    }
    return identities;
}

static void *fork_job(void *data, Tree *draft, json_t *identities, GError **error)
{
    PipJob *job = data;
    if (!job->uv && !(job->uv = pip_uv_fetch(job, error)))
        return NULL;
    PipJob *fork = pip_job_fork(job, draft, error);
    if (fork)
        fork->identities = identities;
    return fork;
}

/* Not where the context's files may supply one. PyTorch's index tells no sizes. */
static json_t *list_large(const PipJob *job, const json_t *pins)
{
    json_t *large = json_array();
    PINS_FOR_EACH (pin, job->asked->paths->len ? NULL : pins) {
        if (pin.size ? pin.size >= LARGE_DOWNLOAD
                     : pin.hashes && text_matches(pin.name, "^(torch|triton|nvidia-(cublas|cudnn|"
                                                            "cufft|cusolver|cusparse|nccl).*)$"))
            json_array_append(large, pin.json);
    }
    return large;
}

static bool pip_install(const InstallRequest *request, const InstallContext *context,
                        GError **error)
{
    g_autoptr(PipJob) job = pip_job_open(request, context, false, error);
    if (!job)
        return false;
    bool is_pinned = context->pins && !pyproject_is_followed(job->project);
    json_auto_t *pins = is_pinned ? pins_select(context->pins, NULL) : resolve(job, error);
    if (!pins || (is_pinned && !pip_projects_note_needs(job, pins, error)))
        return false;
    if (job->project && job->project->is_step_file)
        pip_projects_defer(job, pins);
    if (!pip_check_conda_specs(job, pins, error))
        return false;
    if (!json_array_size(pins))
        progress_note("the image has all of it already");

    job->identities = identify_packages(job, pins);
    job->versions = list_asked_versions(job, pins);
    json_auto_t *large = list_large(job, pins);
    PackageOrder order = {
        .origin = ORIGIN_PIP,
        .pins = pins,
        .identities = job->identities,
        .home = job->prefix,
        .user = job->sandbox.user,
        .downloads = job->cache_dir,
        .install = install_packages,
        .data = job,
        .large = large,
        .fork = fork_job,
        .free_fork = (GDestroyNotify)pip_job_free,
    };
    return package_cache_install(context, &order, error);
}

/* The system may bring Python or a compiler, and pins name no prefix nor a project's packages. */
static bool pip_must_run_before(const InstallRequest *earlier,
                                G_GNUC_UNUSED const InstallRequest *request,
                                G_GNUC_UNUSED const char *user)
{
    return earlier->installer->is_system || earlier->prefix || project_format_of(earlier->file);
}

const Installer pip_installer = {
    .name = "pip",
    .keys = STRINGS("file", "packages", "args", "extras", "groups", "project"),
    .file_form = "^(?!-|ruamel)\\S*\\.(txt|ya?ml)$",
    .uses_target = true,
    .follows_pins = true,
    .must_run_before = pip_must_run_before,
    .describe = pip_describe,
    .solve = pip_solve,
    .install = pip_install,
};
