#include "builder/install/conda/session.h"

#include <signal.h>
#include <string.h>

#include "builder/install/conda/condarc.h"
#include "builder/install/conda/micromamba.h"
#include "builder/install/conda/spec.h"
#include "builder/install/index_auth.h"
#include "builder/store/account.h"
#include "builder/store/tree_access.h"
#include "builder/store/tree_write.h"
#include "image/cpu.h"
#include "support/spawn.h"
#include "support/text.h"

#define HOST_LIBRARIES SANDBOX_MOUNT_DIR "/host-libraries"
#define SETTINGS_FILE "condarc.yml"

enum {
    STATUS_CRASHED = 128 + SIGSEGV,
    MOST_ATTEMPTS = 3,
};

bool conda_session_write(const CondaSession *session, const char *name, const char *text,
                         GError **error)
{
    g_autofree char *path = g_build_filename(session->lent, name, NULL);
    return file_write(AT_FDCWD, path, text, strlen(text), 0755, error);
}

bool conda_session_write_json(const CondaSession *session, const char *name, const json_t *value,
                              GError **error)
{
    g_autoptr(GBytes) text = json_to_bytes(value);
    return conda_session_write(session, name, g_bytes_get_data(text, NULL) ?: "", error);
}

bool conda_session_add_file(const CondaSession *session, const char *path, const char *text,
                            mode_t mode, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *folder = rootfs_resolve(session->rootfs, parent, error);
    struct stat status;
    if (!folder || !rootfs_stat(session->rootfs, folder, &status, error))
        return false;
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *resolved = g_build_filename(folder, name, NULL);
    Entry entry = { ENTRY_FILE, resolved + 1, .mode = mode, .uid = status.st_uid,
                    .gid = status.st_gid };
    entry_inherit_access(&entry, status.st_mode, status.st_gid);

    g_autoptr(GBytes) bytes = g_bytes_new_static(text, strlen(text));
    g_autoptr(Source) content = source_bytes_new(bytes);
    g_autoptr(TreeWriter) writer = tree_writer_new(session->sandbox.draft);
    return tree_writer_add(writer, &entry, content, error) &&
           tree_writer_finish(writer, session->sandbox.rootfs, error);
}

/*
 * An empty folder under `lent`. Commands can write in these but not in `lent` itself, so none can
 * plant a link where cukiln later writes.
 */
static bool make_folder(const CondaSession *session, const char *name, mode_t mode, GError **error)
{
    g_autofree char *path = g_build_filename(session->lent, name, NULL);
    if (!path_remove(AT_FDCWD, path, error))
        return false;
    if (mkdir(path, mode) < 0 || chmod(path, mode) < 0)
        return error_errno(error, "cannot create '%s'", path);
    return true;
}

bool conda_session_set_scratch(const CondaSession *session, const json_t *records, GError **error)
{
    /* Where pip is installed, micromamba asks the prefix's Python what pip has added. */
    if (!make_folder(session, "scratch", 0777, error) ||
        !make_folder(session, "scratch/conda-meta", 0777, error) ||
        !make_folder(session, "scratch/bin", 0755, error) ||
        !conda_session_write(session, "scratch/bin/python", "#!/bin/sh\n", error))
        return false;
    PINS_FOR_EACH (record, records) {
        g_autofree char *name = g_strdup_printf("scratch/conda-meta/%zu.json", record.index);
        if (!conda_session_write_json(session, name, record.json, error))
            return false;
    }
    return true;
}

static GStrv dup_environment(const CondaSession *session, const char *const *more)
{
    GStrv env = index_auth_dup_env(&session->sandbox);
    /* Whatever micromamba and link scripts keep for their user stays out of the image. */
    strv_extend(&env, STRINGS("HOME=" CONDA_LENT_DIR "/work/home",
                              "XDG_CACHE_HOME=" CONDA_LENT_DIR "/work/home/.cache",
                              "MAMBA_ROOT_PREFIX=" CONDA_LENT_DIR "/work/root",
                              "TMPDIR=" CONDA_LENT_DIR "/work", "PYTHONDONTWRITEBYTECODE=1",
                              "NO_COLOR=1"));
    strv_extend(&env, more);
    return env;
}

static bool try_command(const CondaSession *session, const Sandbox *sandbox, Command command,
                        Outcome *outcome, GError **error)
{
    g_auto(GStrv) env = dup_environment(session, command.env);
    g_autofree char *work = g_build_filename(session->lent, "work", NULL);
    g_autofree char *scratch = g_build_filename(session->lent, "scratch", NULL);
    const char *loader = cpu_of_host()->loader;
    if (session->host_libraries) {
        env = g_environ_setenv(env, "CONDA_SUBDIR", session->platform, TRUE);
        /* The image's own programs pass over libraries of another CPU. */
        g_autofree char *path = g_strjoin(
            ":", HOST_LIBRARIES, g_environ_getenv((GStrv)sandbox->env, "LD_LIBRARY_PATH"), NULL);
        env = g_environ_setenv(env, "LD_LIBRARY_PATH", path, TRUE);
    }
    bool lends_libraries = session->host_libraries && *session->host_libraries;
    command.env = (const char *const *)env;
    command.mounts = (const Mount[]){
        { session->lent, CONDA_LENT_DIR, false },
        { work, CONDA_LENT_DIR "/work", true },
        { scratch, CONDA_SCRATCH_PREFIX, true },
        { session->host_libraries, lends_libraries ? HOST_LIBRARIES : NULL },
        { loader, loader },
        { NULL },
    };
    return outcome ? sandbox_try(sandbox, &command, outcome, error)
                   : sandbox_run(sandbox, &command, error);
}

bool conda_session_run(const CondaSession *session, const char *const *argv, const char *const *env,
                       GError **error)
{
    return try_command(session, &session->sandbox, (Command){ argv, env }, NULL, error);
}

/* Channels go in a file because other users of the host can read a command's arguments. */
static bool write_settings(const CondaSession *session, const MicromambaCall *call, GError **error)
{
    json_auto_t *settings = json_deep_copy(session->settings);
    json_object_update_new(
        settings,
        json_pack("{s:o, s:i, s:s, s:b, s:b, s:b, s:b, s:b, s:i}", "channels",
                  json_from_strv(call->channels), "extract_threads", (int)session->context->jobs,
                  "safety_checks", "disabled", "extra_safety_checks", false, "always_copy", false,
                  "always_softlink", false, "allow_softlinks", false, "compile_pyc", false,
                  /* The indexes are fetched once and last as long as the step. */
                  "local_repodata_ttl", G_MAXINT));
    if (call->skip_scripts)
        json_object_set_new(settings, "skip_run_link_scripts", json_true());
    if (session->sandbox.network)
        json_object_set_new(settings, "ssl_verify", json_string(SANDBOX_CA_BUNDLE));
    for (const char *const *key = STRINGS("pinned_packages", "pkgs_dirs", "envs_dirs",
                                          "root_prefix", "cacert_path", "offline");
         *key; key++)
        json_object_del(settings, *key);
    return conda_session_write_json(session, SETTINGS_FILE, settings, error);
}

static bool try_call(const CondaSession *session, const Sandbox *sandbox,
                     const MicromambaCall *call, GString *capture, Outcome *outcome, GError **error)
{
    g_auto(GStrv) argv = NULL;
    strv_append(&argv, session->micromamba);
    strv_extend(&argv, call->args);
    strv_extend(&argv, STRINGS("--yes", "--rc-file", CONDA_LENT_DIR "/" SETTINGS_FILE));

    g_auto(GStrv) env = g_strdupv((GStrv)call->env);
    env = g_environ_setenv(env, "CONDA_PKGS_DIRS", call->cache ?: CONDA_LENT_DIR "/work/indexes",
                           TRUE);
    /* The image's own variable would outrank the file. */
    const char *alias = json_get_text(session->settings, "channel_alias");
    if (alias)
        env = g_environ_setenv(env, "CONDA_CHANNEL_ALIAS", alias, TRUE);
    Command command = { (const char *const *)argv, (const char *const *)env, .output = OUTPUT_QUIET,
                        .capture = capture };
    return write_settings(session, call, error) &&
           try_command(session, sandbox, command, outcome, error);
}

bool micromamba_run(const CondaSession *session, const MicromambaCall *call, GError **error)
{
    g_auto(Outcome) outcome = { 0 };
    return try_call(session, &session->sandbox, call, NULL, &outcome, error) &&
           (outcome.status == 0 || micromamba_explain(&session->sandbox, NULL, outcome.tail,
                                                      session->context->pins != NULL, error));
}

json_t *micromamba_ask(const CondaSession *session, const MicromambaCall *call, GError **error)
{
    g_auto(GStrv) args = g_strdupv((GStrv)call->args);
    strv_append(&args, "--json");
    MicromambaCall question = *call;
    question.args = (const char *const *)args;
    Sandbox sandbox = session->sandbox;
    sandbox.rootfs = session->rootfs;
    sandbox.draft = NULL;

    g_autoptr(GString) output = g_string_new(NULL);
    g_auto(Outcome) outcome = { 0 };
    /* After an index is refused or missing, 2.9 reads freed memory, and now and then dies of it. */
    int attempts = 0;
    do {
        outcome_clear(&outcome);
        g_string_truncate(output, 0);
        if (!try_call(session, &sandbox, &question, output, &outcome, error))
            return NULL;
    } while (outcome.status == STATUS_CRASHED && ++attempts < MOST_ATTEMPTS);
    if (outcome.status == STATUS_CRASHED) {
        error_set(error, ERROR_FAILED, "micromamba crashed, as it may when a channel refuses it");
        error_hint(error, CHANNEL_REMEDY);
        return NULL;
    }
    json_auto_t *answer = json_parse(output->str, output->len, NULL);
    if (outcome.status == 0 && answer)
        return g_steal_pointer(&answer);
    micromamba_explain(&sandbox, answer, outcome.tail, false, error);
    return NULL;
}

char *conda_session_ask(const CondaSession *session, const char *const *argv, GError **error)
{
    Sandbox sandbox = session->sandbox;
    sandbox.rootfs = session->rootfs;
    sandbox.draft = NULL;
    g_autoptr(GString) output = g_string_new(NULL);
    g_auto(Outcome) outcome = { 0 };
    Command command = { argv, .output = OUTPUT_QUIET, .capture = output };
    if (!try_command(session, &sandbox, command, &outcome, error))
        return NULL;
    if (outcome.status == 0)
        return g_strdup(output->str);
    error_set(error, ERROR_NOT_FOUND, "it exited with status %d: %s", outcome.status, outcome.tail);
    return NULL;
}

/* Takes `path` as the solver if it runs in this image, and gives its built-in settings. */
static json_t *try_solver(CondaSession *session, const char *path, GError **error)
{
    text_assign(&session->micromamba, path);
    g_autofree char *version = conda_session_ask(session, STRINGS(path, "--version"), error);
    if (!version || !micromamba_check_version(version, error))
        return NULL;
    const char *const *list = STRINGS(path, "config", "list", "channel_alias", "default_channels",
                                      "--json", "--no-rc", "--no-env");
    g_autofree char *settings = conda_session_ask(session, list, error);
    return settings ? json_parse(settings, strlen(settings), error) : NULL;
}

/* So that the solver runs natively in an image of another CPU. Empty if it is static. */
static const char *find_host_libraries(const char *solver)
{
    g_auto(SpawnResult) list = { 0 };
    spawn_try(&(Spawn){ STRINGS(cpu_of_host()->loader, "--list", solver) }, &list, NULL);
    g_autofree char *folder = text_capture(list.output ?: "", "=> (/.*)/libc\\.so\\.6 ");
    return g_intern_string(folder ?: "");
}

/* A copy, because the prefix's owner may have no right to run the original. */
static json_t *try_host_solver(CondaSession *session, const char *path, GError **error)
{
    g_autofree char *copy_path = g_build_filename(session->lent, "micromamba", NULL);
    auto_fd int original = file_open(AT_FDCWD, path, O_RDONLY, error);
    if (original < 0 || !file_write(AT_FDCWD, copy_path, "", 0, 0755, error))
        return NULL;
    auto_fd int copy = file_open(AT_FDCWD, copy_path, O_WRONLY, error);
    if (copy < 0 || !fd_copy(original, copy, path, error))
        return NULL;
    fd_clear(&copy);
    if (cpu_of_config(session->context->base_config) != cpu_of_host())
        session->host_libraries = find_host_libraries(copy_path);
    return try_solver(session, CONDA_LENT_DIR "/micromamba", error);
}

static json_t *choose_solver(CondaSession *session, GError **error)
{
    const char *given = inputs_get_program(session->context->inputs, "micromamba");
    if (given) {
        json_t *builtin = try_host_solver(session, given, error);
        if (!builtin) {
            error_wrap(error, "cannot use --micromamba '%s' in this image", given);
            error_hint(error, "give a static build, as its maker and conda-forge publish them");
        }
        return builtin;
    }

    /* One that needs libraries from its own prefix on the host does not start in the image. */
    g_autofree char *host = micromamba_find_on_host();
    g_autoptr(GError) problem = NULL;
    json_t *builtin = host ? try_host_solver(session, host, &problem) : NULL;
    /* On a full disk, say, no other would fare better. */
    if (error_is(problem, ERROR_FAILED)) {
        error_wrap(&problem, "cannot use '%s'", host);
        g_propagate_error(error, g_steal_pointer(&problem));
        return NULL;
    }
    if (host && !builtin)
        progress_note("not using %s: it is too old, or does not start in this image", host);
    g_autofree char *own = rootfs_find_program(
        session->rootfs, g_environ_getenv((GStrv)session->sandbox.env, "PATH"), "micromamba");
    if (!builtin && own)
        builtin = try_solver(session, own, NULL);
    if (builtin)
        return builtin;
    g_autofree char *release =
        micromamba_fetch(&session->sandbox, cpu_of_host()->conda_subdir, error);
    return release ? try_host_solver(session, release, error) : NULL;
}

static bool add_channel(CondaSession *session, const char *written, GError **error)
{
    g_autofree char *expanded = index_auth_expand(&session->sandbox, written, error);
    if (!expanded || !conda_channels_learn(session->channels, expanded, error))
        return false;
    if (!g_strv_contains((const char *const *)session->search, expanded))
        strv_append(&session->search, expanded);
    return true;
}

/* The step's, then the image's, then those that specs name. */
static bool gather_channels(CondaSession *session, GError **error)
{
    const CondaInput *input = session->input;
    g_auto(GStrv) written = g_strdupv(input->channels);
    g_auto(GStrv) configured = json_to_strv(json_object_get(session->settings, "channels"));
    if (!input->only_these_channels)
        strv_extend(&written, (const char *const *)configured);
    if (!*written && *input->specs && !input->only_these_channels)
        strv_append(&written, "conda-forge");
    for (char **spec = input->specs; *spec; spec++) {
        g_autofree char *channel = conda_spec_dup_channel(*spec);
        strv_append(&written, channel);
    }
    PINS_FOR_EACH (pin, input->urls)
        strv_append(&written, pin.channel);

    strv_extend(&session->search, NULL);
    for (char **channel = written; *channel; channel++) {
        if (!g_str_equal(*channel, "nodefaults") && !add_channel(session, *channel, error))
            return false;
    }
    return true;
}

static bool require_glibc(const CondaSession *session, GError **error)
{
    g_autoptr(GPtrArray) loaders = rootfs_glob(session->rootfs, "/lib*/ld-linux-*.so.?");
    if (loaders->len)
        return true;
    error_set(error, ERROR_USAGE, "conda packages need glibc, and the image has none");
    return error_hint(error, "choose a base such as bootstrap:debian/bookworm");
}

static bool make_lent_folder(CondaSession *session, GError **error)
{
    session->folder = temp_dir_new(store_get_temp_dir(session->sandbox.store), error);
    if (!session->folder)
        return false;
    session->lent = g_build_filename(session->folder, "lent", NULL);
    return make_folder(session, "", 0755, error) && make_folder(session, "work", 0777, error) &&
           make_folder(session, "work/home", 0777, error) &&
           conda_session_set_scratch(session, NULL, error);
}

static bool prepare(CondaSession *session, GError **error)
{
    g_autoptr(Account) account = account_lookup(session->rootfs, session->sandbox.user, error);
    if (!account || !require_glibc(session, error) || !make_lent_folder(session, error))
        return false;

    json_auto_t *builtin = choose_solver(session, error);
    if (!builtin)
        return false;
    Inputs *inputs = session->context->inputs;
    json_auto_t *image = condarc_read_image(inputs, session->rootfs, session->sandbox.env,
                                            account->home, session->prefix, error);
    session->settings = image ? condarc_lend_site(image, inputs, &session->sandbox, error) : NULL;
    if (!session->settings || !inputs_check(inputs, error))
        return false;
    session->channels = conda_channels_new(builtin, image, session->settings, &session->sandbox);
    return gather_channels(session, error);
}

CondaSession *conda_session_open(const InstallRequest *request, const InstallContext *context,
                                 GError **error)
{
    g_autoptr(CondaSession) session = g_new0(CondaSession, 1);
    session->request = request;
    session->context = context;
    session->input = conda_input_read(request, context->target, context->inputs, error);
    if (!session->input || !inputs_use_conda(context->inputs, &context->sandbox, error))
        return NULL;
    session->rootfs = rootfs_extend(context->sandbox.rootfs, context->sandbox.draft);
    session->prefix = conda_prefix_find(session->rootfs, context->sandbox.env, request->prefix);
    session->sandbox = context->sandbox;
    session->sandbox.user = context->sandbox.user ?: session->prefix->owner;
    session->sandbox.workdir = NULL;
    session->platform = cpu_of_config(context->base_config)->conda_subdir;
    return prepare(session, error) ? g_steal_pointer(&session) : NULL;
}

CondaSession *conda_session_fork(const CondaSession *parent, Tree *draft, GError **error)
{
    g_autoptr(CondaSession) session = g_memdup2(parent, sizeof *parent);
    session->is_fork = true;
    session->sandbox.draft = draft;
    session->rootfs = rootfs_extend(session->sandbox.rootfs, draft);
    session->lent = NULL;
    if (!make_lent_folder(session, error))
        return NULL;
    g_autofree char *solver = g_build_filename(parent->lent, "micromamba", NULL);
    g_autofree char *same = g_build_filename(session->lent, "micromamba", NULL);
    if (g_str_has_prefix(parent->micromamba, CONDA_LENT_DIR) && link(solver, same) < 0) {
        error_errno(error, "cannot create '%s'", same);
        return NULL;
    }
    return g_steal_pointer(&session);
}

void conda_session_restack(CondaSession *session, const Rootfs *below)
{
    rootfs_free(session->rootfs);
    session->rootfs = rootfs_extend(below, session->sandbox.draft);
    session->sandbox.rootfs = below;
}

void conda_session_free(CondaSession *session)
{
    if (!session)
        return;
    if (!session->is_fork) {
        conda_input_free(session->input);
        conda_prefix_free(session->prefix);
        json_decref(session->settings);
        conda_channels_free(session->channels);
        g_strfreev(session->search);
        g_free(session->micromamba);
    }
    rootfs_free(session->rootfs);
    temp_dir_free(session->folder);
    g_free(session->lent);
    g_free(session);
}
