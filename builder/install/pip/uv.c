#include "builder/install/pip/uv.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "builder/install/pip/index.h"
#include "support/text.h"

#define UV_PROGRAM SANDBOX_MOUNT_DIR "/uv"
#define SETTINGS_FILE PIP_DIR "/uv/uv.toml"

const char pip_requirements_file[] = PIP_DIR "/requirements.txt";

enum {
    UV_STATUS_UNSATISFIABLE = 1
};

static bool is_for_project(const PipJob *job, const UvCall *call)
{
    return call->as_project && job->project && job->project->format != PROJECT_PYLOCK;
}

/* As a user's own settings, so that the project's outrank them by uv's rules. */
static bool write_settings(const PipJob *job, const UvCall *call, GError **error)
{
    g_autoptr(GString) file = g_string_new(call->settings);
    g_auto(GStrv) extras = pip_index_list_extras(job);
    for (char **index = extras; !call->settings && !call->requirements && *index; index++)
        pip_index_write_setting(job, *index, false, file);
    if (!call->settings && pip_index_get_main(job))
        pip_index_write_setting(job, pip_index_get_main(job), true, file);
    return pip_job_write(job, "uv/uv.toml", file->str, error);
}

static bool write_requirements(const PipJob *job, const UvCall *call, GStrv *env, GError **error)
{
    g_autoptr(GString) file = g_string_new(NULL);
    if (call->only_index)
        pip_index_write_only(job, call->only_index, file);
    else
        pip_index_write_options(job, call->torch_index, !is_for_project(job, call), file);
    g_string_append(file, call->requirements ?: "");
    g_autofree char *expanded = index_auth_expand(&job->sandbox, file->str, error);
    g_autofree char *bare = expanded ? git_logins_move(expanded, "git+", env) : NULL;
    return bare && pip_job_write(job, "requirements.txt", bare, error);
}

static GStrv dup_argv(const PipJob *job, const UvCall *call)
{
    GStrv argv = NULL;
    strv_extend(&argv, STRINGS(UV_PROGRAM));
    strv_extend(&argv, call->arguments);
    strv_extend(&argv, STRINGS("--python", job->python->program, "--cache-dir",
                               call->leaves_nothing ? PIP_ASIDE_CACHE : job->cache_dir,
                               "--directory", (PIP_CONTEXT_DIR), "--no-python-downloads",
                               "--no-progress", "--color=never"));
    g_autofree char *folder =
        job->project ? g_build_filename(PIP_CONTEXT_DIR, job->project->folder, NULL) : NULL;
    if (is_for_project(job, call))
        strv_extend(&argv, STRINGS("--project", folder));
    else
        strv_extend(&argv, STRINGS("--no-sources", call->as_project ? "--config-file=" SETTINGS_FILE
                                                                    : "--no-config"));
    /* As for pip, the best version on any index wins, unless a project has ranked its own. */
    if (!is_for_project(job, call) || !pyproject_names_indexes(job->project))
        strv_append(&argv, call->only_index ? "--index-strategy=first-index"
                                            : "--index-strategy=unsafe-best-match");
    for (char **flag = job->asked->uv_flags; flag && *flag; flag++) {
        if (g_str_equal(*call->arguments, "pip") || g_str_has_prefix(*flag, "--allow-insecure"))
            strv_append(&argv, *flag);
    }
    return argv;
}

void pip_uv_add_choices(const PipJob *job, GStrv *arguments)
{
    for (char **extra = job->project->extras; *extra; extra++)
        strv_extend(arguments, STRINGS("--extra", *extra));
    for (char **group = job->project->groups; *group; group++)
        strv_extend(arguments, STRINGS("--group", *group));
}

static bool try_uv(const PipJob *job, const UvCall *call, Outcome *outcome, GError **error)
{
    g_auto(GStrv) argv = dup_argv(job, call);
    g_auto(GStrv) env = g_strdupv(job->env);
    if (!write_requirements(job, call, &env, error) || !write_settings(job, call, error))
        return false;
    if (is_for_project(job, call))
        strv_append(&env, "XDG_CONFIG_HOME=" PIP_DIR);
    strv_extend(&env, (const char *const *)job->asked->uv_env);
    /* Else a refused request leaves the lock of uv's credentials in the user's home. */
    strv_extend(&env, STRINGS("UV_NO_WRAP=1", "UV_CREDENTIALS_DIR=" PIP_DIR "/credentials"));
    Command command = {
        .argv = (const char *const *)argv,
        .env = (const char *const *)env,
        .mounts = (const Mount[]){ { job->dir, PIP_DIR, true }, { job->uv, UV_PROGRAM }, { 0 } },
        .output = call->output,
        .capture = call->capture,
    };
    g_autoptr(Rootfs) rootfs = rootfs_extend(job->sandbox.rootfs, job->sandbox.draft);
    Sandbox aside = job->sandbox;
    aside.rootfs = rootfs;
    aside.draft = NULL;
    return sandbox_try(call->leaves_nothing ? &aside : &job->sandbox, &command, outcome, error);
}

static bool explain_failure(const PipJob *job, const Outcome *outcome, GError **error)
{
    static const char *const remedies[][2] = {
        { "Hash mismatch", "the file is not the one that was pinned; if you trust it, run "
                           "'cukiln lock --update PACKAGE' or correct the --hash" },
        { "401 Unauthorized", "give the step a secret, and write ${ID} in the index's address" },
        { "CaUsedAsEndEntity",
          "uv refuses a server whose certificate is an authority's: make it again with "
          "basicConstraints=CA:FALSE, or give up the check with 'args: [--trusted-host, HOST]'" },
        { "invalid peer certificate", "name the site's certificate authority with --ca-file" },
        { "Git executable not found", "put the step 'apt: [git]' before this one" },
        { "--no-build-isolation", "if it needs packages that are installed already, add "
                                  "'args: [--no-build-isolation]'" },
        { "No such file or directory: 'gcc'",
          "put the step 'apt: [build-essential]' before this one" },
        { "Failed to fetch",
          "if that is an extra index that you no longer use, remove it from the step or from pip's "
          "settings; if this site has its own index, name it in 'mirrors: {pip: URL}'" },
    };
    g_autofree char *redacted = index_auth_redact(&job->sandbox, outcome->tail);
    g_autofree char *bare = url_without_credentials(redacted);
    g_autofree char *shown = g_strchomp(url_without_query(bare));
    bool unsatisfiable =
        outcome->status == UV_STATUS_UNSATISFIABLE && !strstr(shown, "Failed to fetch");
    error_set(error, unsatisfiable ? ERROR_NOT_FOUND : ERROR_FAILED, "uv failed:\n%s", shown);
    for (size_t i = 0; i < G_N_ELEMENTS(remedies); i++) {
        if (strstr(shown, remedies[i][0]))
            error_hint(error, "%s", remedies[i][1]);
    }
    return false;
}

bool pip_uv_run(PipJob *job, const UvCall *call, GError **error)
{
    if (!job->uv && !(job->uv = pip_uv_fetch(job, error)))
        return false;
    g_auto(Outcome) outcome = { 0 };
    if (!try_uv(job, call, &outcome, error))
        return false;
    if (outcome.status != 0)
        return !job->is_fork && pip_index_drop_failed(job, outcome.tail)
                   ? pip_uv_run(job, call, error)
                   : explain_failure(job, &outcome, error);
    if (call->messages)
        g_string_assign(call->messages, outcome.tail);
    return true;
}

/* uv reports a refusal only under its first-index strategy, so each index is asked alone. */
static bool check_login(PipJob *job, const char *index, const char *name, GError **error)
{
    UvCall call = { .arguments = STRINGS("pip", "compile", pip_requirements_file, "--no-deps"),
                    .requirements = name,
                    .only_index = index,
                    .output = OUTPUT_QUIET };
    g_auto(Outcome) outcome = { 0 };
    if (!try_uv(job, &call, &outcome, error))
        return false;
    g_autofree char *answer = url_without_credentials(outcome.tail);
    g_auto(GStrv) parts = g_regex_split_simple("(https?://[^/\\s)`]+)[^\\n]*401 Unauthorized",
                                               answer, G_REGEX_RAW, 0);
    if (g_strv_length(parts) < 2)
        return true;
    error_set(error, ERROR_DENIED, "the extra index at %s answers 401 Unauthorized", parts[1]);
    return error_hint(error, "renew its token, or give the step a secret and write ${ID} in the "
                             "index's address; otherwise its packages might come from another");
}

bool pip_uv_check_logins(PipJob *job, const char *name, GError **error)
{
    /* No version matches, so nothing is downloaded or built. */
    g_autofree char *impossible = g_strdup_printf("%s==0.0.0.0.0.1\n", name);
    g_auto(GStrv) extras = pip_index_list_extras(job);
    for (char **index = extras; *index; index++) {
        if (!check_login(job, *index, impossible, error))
            return false;
    }
    return true;
}
