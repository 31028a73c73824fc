#include "builder/install/conda/finish.h"

#include "builder/install/conda/records.h"
#include "builder/install/conda/spec.h"
#include "builder/install/index_auth.h"
#include "builder/install/pins.h"
#include "support/embed.h"
#include "support/redact.h"
#include "support/text.h"

EMBED_FILE(post_link_script, "builder/install/conda/data/post_link.sh");

static bool has_link_script(const CondaSession *session, const json_t *package)
{
    g_autofree char *path = g_strdup_printf("%s/bin/.%s-post-link.sh", session->prefix->path,
                                            json_get_text(package, "name"));
    return rootfs_exists(session->rootfs, path);
}

static bool run_link_script(const CondaSession *session, const json_t *record, GError **error)
{
    const char *name = json_get_text(record, "name");
    g_autofree char *shell = rootfs_find_program(session->rootfs, NULL, "bash");
    g_autofree char *number = g_strdup_printf("%d", (int)json_get_integer(record, "build_number"));
    g_auto(GStrv) env = g_environ_setenv(NULL, "PREFIX", session->prefix->path, TRUE);
    env = g_environ_setenv(env, "ROOT_PREFIX", session->prefix->root, TRUE);
    env = g_environ_setenv(env, "PKG_NAME", name, TRUE);
    env = g_environ_setenv(env, "PKG_VERSION", json_get_text(record, "version") ?: "", TRUE);
    env = g_environ_setenv(env, "PKG_BUILDNUM", number, TRUE);
    return conda_session_run(session, STRINGS(shell ?: "/bin/sh", CONDA_LENT_DIR "/post-link.sh"),
                             (const char *const *)env, error) ||
           error_wrap(error, "the post-link script of '%s' failed", name);
}

bool conda_run_link_scripts(const CondaSession *session, const json_t *added, GError **error)
{
    g_auto(GStrv) names = NULL;
    size_t i;
    json_t *package;
    json_array_foreach (added, i, package) {
        if (has_link_script(session, package))
            strv_append(&names, json_get_text(package, "name"));
    }
    if (!names)
        return true;

    json_auto_t *records = conda_records_read(session->rootfs, session->prefix->path, error);
    if (!records || !conda_session_write(session, "post-link.sh", post_link_script, error))
        return false;
    json_auto_t *ordered = conda_records_closure(records, (const char *const *)names);
    json_array_foreach (ordered, i, package) {
        if (g_strv_contains((const char *const *)names, json_get_text(package, "name")) &&
            !run_link_script(session, package, error))
            return false;
    }
    return true;
}

static void add_history_lines(GString *history, char sign, const json_t *packages)
{
    size_t i;
    json_t *package;
    json_array_foreach (packages, i, package) {
        g_autofree char *id = conda_package_dup_id(package);
        g_string_append_printf(history, "%c%s/%s::%s\n", sign,
                               json_get_text(package, "channel") ?: "",
                               json_get_text(package, "subdir") ?: "", id);
    }
}

/* conda learns from the history which packages were asked for. micromamba's has the date in it. */
bool conda_write_history(const CondaSession *session, const char *earlier, const json_t *doomed,
                         const json_t *added, GError **error)
{
    g_autoptr(GString) entry = g_string_new("==> 1970-01-01 00:00:00 <==\n# cmd: cukiln\n");
    add_history_lines(entry, '-', doomed);
    add_history_lines(entry, '+', added);
    json_auto_t *specs = json_from_strv((const char *const *)session->input->specs);
    g_autoptr(GBytes) list = json_to_bytes(specs);
    g_string_append_printf(entry, "# update specs: %s\n", (char *)g_bytes_get_data(list, NULL));

    g_autofree char *bare = url_without_credentials(entry->str);
    g_autofree char *discreet = redact_path_tokens(bare);
    g_autofree char *history = g_strconcat(earlier ?: "", discreet, NULL);
    const char *script = "cat " CONDA_LENT_DIR "/history > \"$1/conda-meta/history\"";
    return conda_session_write(session, "history", history, error) &&
           conda_session_run(session, STRINGS("/bin/sh", "-c", script, "sh", session->prefix->path),
                             NULL, error);
}
