#include "builder/publish/annotations.h"

#include <sys/wait.h>

#include "builder/install/index_auth.h"
#include "builder/inventory/inventory.h"
#include "image/config.h"
#include "support/progress.h"
#include "support/spawn.h"
#include "support/text.h"

/* Spares a process where there is no repository, and tells when Git's absence matters. */
static bool is_within_checkout(const char *absolute)
{
    g_autofree char *git = g_build_filename(absolute, ".git", NULL);
    g_autofree char *parent = g_path_get_dirname(absolute);
    return g_file_test(git, G_FILE_TEST_EXISTS) ||
           (!g_str_equal(parent, absolute) && is_within_checkout(parent));
}

/* Its output. NULL if it says no; `error` is set only if it could not answer at all. */
static char *ask_git(const char *folder, const char *const *arguments, GError **error)
{
    enum {
        FATAL = 128
    };
    g_auto(GStrv) argv = NULL;
    strv_extend(&argv,
                STRINGS("git", "-C", folder, "--no-optional-locks", "-c", "core.fsmonitor="));
    strv_extend(&argv, arguments);
    /* A hook that runs cukiln has these set for its own working directory. */
    g_auto(GStrv) env = g_get_environ();
    for (const char *const *name = STRINGS("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"); *name;
         name++)
        env = g_environ_unsetenv(env, *name);

    g_auto(SpawnResult) git = { 0 };
    if (!spawn_try(&(Spawn){ (const char *const *)argv, (const char *const *)env }, &git, error))
        return NULL;
    if (WIFEXITED(git.wait_status) && WEXITSTATUS(git.wait_status) == FATAL)
        error_set(error, ERROR_FAILED, "%.*s", (int)strcspn(git.errors, "\n"), git.errors);
    return git.wait_status == 0 ? g_strchomp(g_steal_pointer(&git.output)) : NULL;
}

char *git_remote_to_source(const char *remote)
{
    /* SSH's port is not the web server's. HOST:/PATH and HOST:~ name a host's own folder. */
    g_autoptr(GRegex) form =
        g_regex_new("^(?|(https?)://(?:[^/]*@)?([\\w.-]+)(:\\d+)?/"
                    "|()(?:git|ssh|git\\+ssh)://(?:[^/]*@)?([\\w.-]+)()(?::\\d+)?/"
                    "|()(?:[^/@:]*@)?([\\w.-]+)():)"
                    "([^/~:@?#\\s][^:@?#\\s]*?)(?:\\.git)?/*(?:[?#].*)?\\z",
                    G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    g_auto(GStrv) parts = g_regex_split(form, remote, 0);
    if (g_strv_length(parts) < 5)
        return NULL;
    const char *scheme = *parts[1] ? parts[1] : "https", *host = parts[2];
    /* A name with no dot is an alias from the user's SSH settings, or the like. */
    if (!strchr(host, '.') || g_str_has_prefix(host, "127."))
        return NULL;
    g_autofree char *server = g_strconcat(scheme, "://", host, parts[3], NULL);
    g_autofree char *lower = g_ascii_strdown(server, -1);
    return g_strconcat(lower, "/", parts[4], NULL);
}

static char *dup_revision(const char *folder, GError **error)
{
    g_autofree char *tree =
        ask_git(folder, STRINGS("rev-parse", "-q", "--verify", "HEAD:./"), error);
    g_autofree char *commit = tree ? ask_git(folder, STRINGS("rev-parse", "HEAD"), error) : NULL;
    g_autofree char *changes =
        commit ? ask_git(folder, STRINGS("status", "--porcelain", "-uno", "--", "."), error) : NULL;
    return changes ? g_strconcat(commit, *changes ? "-dirty" : "", NULL) : NULL;
}

json_t *annotations_from_git(const char *folder)
{
    json_t *annotations = json_object();
    g_autofree char *absolute = realpath(folder, NULL);
    g_autoptr(GError) error = NULL;
    g_autofree char *revision =
        absolute && is_within_checkout(absolute) ? dup_revision(absolute, &error) : NULL;
    if (error)
        progress_warn("recording no Git commit, so the digest differs from that of a build which "
                      "does (--no-git accepts this): %s",
                      error->message);
    if (!revision)
        return annotations;

    g_autofree char *remote =
        ask_git(absolute, STRINGS("config", "--local", "--get", "remote.origin.url"), NULL);
    g_autofree char *source = remote ? git_remote_to_source(remote) : NULL;
    json_object_set_new(annotations, ANNOTATION_REVISION, json_text(revision));
    if (source)
        json_object_set_new(annotations, ANNOTATION_SOURCE, json_text(source));
    return annotations;
}

/* The address that CI systems offer for the source often holds the job's token. */
static void set_annotation(json_t *annotations, const char *name, const char *value)
{
    g_autofree char *public =
        g_str_equal(name, ANNOTATION_SOURCE) ? url_without_credentials(value) : g_strdup(value);
    if (*public)
        json_object_set_new(annotations, name, json_text(public));
    else
        json_object_del(annotations, name);
}

void annotations_follow_labels(json_t *annotations, const json_t *config, const json_t *base_config)
{
    for (const char *const *name = DESCRIBING_ANNOTATIONS; *name; name++) {
        const char *label = config_get_label(config, *name);
        if (label && g_strcmp0(label, config_get_label(base_config, *name)) != 0)
            set_annotation(annotations, *name, label);
    }
}

void annotations_set(json_t *annotations, GStrv settings)
{
    for (; settings && *settings; settings++) {
        g_auto(GStrv) parts = g_strsplit(*settings, "=", 2);
        set_annotation(annotations, parts[0], parts[1] ?: "");
    }
}

const char *annotations_look_up(const Image *image, const char *name)
{
    bool is_ours = json_get_text(image->annotations, ANNOTATION_BASE_LAYERS);
    return json_get_text(image->annotations, name)
               ?: is_ours ? NULL
                          : config_get_label(image->config, name);
}
