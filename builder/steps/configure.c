#include "builder/steps/configure.h"

#include "builder/recipe/variables.h"
#include "builder/store/account.h"
#include "builder/store/tree_write.h"
#include "image/config.h"
#include "support/text.h"

char *configure_resolve_path(const json_t *config, const char *path, GStrv env, GError **error)
{
    g_autofree char *current =
        g_canonicalize_filename(config_get_text(config, "WorkingDir") ?: "/", "/");
    g_autofree char *expanded = variables_expand(path, env, error);
    return expanded ? g_canonicalize_filename(expanded, current) : NULL;
}

void configure_labels(json_t *config, GStrv labels)
{
    for (; labels && *labels; labels++) {
        g_auto(GStrv) parts = g_strsplit(*labels, "=", 2);
        config_set_label(config, parts[0], parts[1] ?: "");
    }
}

static bool make_owned(TreeWriter *writer, const Rootfs *below, const char *path,
                       const Account *owner, GError **error)
{
    struct stat status;
    if (!path[1] || rootfs_stat(below, path, &status, NULL))
        return !path[1] || S_ISDIR(status.st_mode) ||
               error_set(error, ERROR_FAILED, "'%s' is a file, not a folder", path);
    g_autofree char *parent = g_path_get_dirname(path);
    Entry entry = { .kind = ENTRY_DIRECTORY,
                    .path = (char *)path + 1,
                    .mode = 0755,
                    .uid = owner->uid,
                    .gid = owner->gid };
    return make_owned(writer, below, parent, owner, error) &&
           tree_writer_add(writer, &entry, NULL, error);
}

/* Left to the runtime, the folder would be root's, and an unknown user would fail on the node. */
static bool prepare_user_and_workdir(const Rootfs *below, Tree *draft, void *config, GError **error)
{
    g_autoptr(Account) account = account_lookup(below, config_get_text(config, "User"), error);
    g_autofree char *path =
        account ? rootfs_resolve(below, config_get_text(config, "WorkingDir") ?: "/", error) : NULL;
    if (!path)
        return false;
    g_autoptr(TreeWriter) writer = tree_writer_new(draft);
    return make_owned(writer, below, path, account, error) &&
           tree_writer_finish(writer, below, error);
}

static bool make_workdir(WorkingImage *working, const char *title, GError **error)
{
    json_t *config = working->config;
    json_auto_t *inputs = json_pack("[s, O?, O?]", "workdir", config_get(config, "User"),
                                    config_get(config, "WorkingDir"));
    return working_image_apply_to_outline(working, title, inputs, prepare_user_and_workdir, config,
                                          error);
}

static bool set_user_and_workdir(WorkingImage *working, const Settings *settings, GStrv env,
                                 GError **error)
{
    json_t *config = working->config;
    g_autofree char *user =
        variables_expand(settings->user ?: config_get_text(config, "User") ?: "", env, error);
    g_autofree char *workdir =
        user ? configure_resolve_path(config, settings->workdir ?: ".", env, error) : NULL;
    if (!workdir)
        return false;
    if (settings->user)
        config_take(config, "User", json_text(user));
    if (settings->workdir)
        config_take(config, "WorkingDir", json_text(workdir));

    g_autofree char *title = g_strdup_printf("user %s, workdir %s", *user ? user : "root", workdir);
    progress_step("%s", title);
    return make_workdir(working, title, error);
}

bool configure_apply(WorkingImage *working, const Operation *operation, GError **error)
{
    json_t *config = working->config;
    const Settings *settings = &operation->settings;
    if (settings->exact) {
        json_object_update_new(config, json_deep_copy(settings->exact));
        if (!settings->makes_workdir)
            strv_append(&working->settings, operation->title);
        return !settings->makes_workdir || make_workdir(working, operation->title, error);
    }
    g_auto(GStrv) env = config_dup_env(config);
    if (!variables_assign(&env, settings->env, error))
        return false;
    config_take(config, "Env", json_from_strv((const char *const *)env));
    configure_labels(config, settings->labels);
    for (char **port = settings->expose; port && *port; port++) {
        json_t *ports = json_ensure_object(json_ensure_object(config, "config"), "ExposedPorts");
        json_object_set_new(ports, *port, json_object());
    }
    /* The base's command was meant for the base's entrypoint. */
    if (settings->entrypoint) {
        config_take(config, "Entrypoint",
                    json_from_strv((const char *const *)settings->entrypoint));
        config_take(config, "Cmd", NULL);
    }
    if (settings->cmd)
        config_take(config, "Cmd", json_from_strv((const char *const *)settings->cmd));
    return !(settings->user || settings->workdir) ||
           set_user_and_workdir(working, settings, env, error);
}
