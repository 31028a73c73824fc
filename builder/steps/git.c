#include "builder/steps/git.h"

#include "builder/install/index_auth.h"
#include "support/embed.h"
#include "support/text.h"

EMBED_FILE(checkout_script, "builder/steps/data/checkout.sh");

char *git_check_out(const Host *host, const char *remote, const char *ref, bool keeps_git_dir,
                    const char *folder, GError **error)
{
    const char *ca_file = host->network->ca_file;
    g_autofree char *trust = ca_file ? g_strconcat("GIT_SSL_CAINFO=", ca_file, NULL) : NULL;
    g_auto(GStrv) env = g_get_environ();
    env_overlay(&env, STRINGS("GIT_TERMINAL_PROMPT=0", trust));
    g_autofree char *bare = git_logins_move(remote, "", &env);
    g_autofree char *public = keeps_git_dir ? url_without_credentials(remote) : g_strdup("");
    g_autoptr(GString) commit = g_string_new(NULL);
    Command command = {
        .argv = STRINGS("sh", "-c", checkout_script, "checkout", folder, bare,
                        ref && *ref ? ref : "HEAD", public),
        .env = (const char *const *)env,
        .capture = commit,
    };
    if (!sandbox_run_host_program(host->sandboxes, &command, NULL, error)) {
        error_wrap(error, "cannot fetch the repository with this host's git");
        return NULL;
    }
    return g_strdup(g_strchomp(commit->str));
}
