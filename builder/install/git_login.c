#include "builder/install/git_login.h"

#include <string.h>

#include "support/text.h"

#define PARAMETERS "GIT_CONFIG_PARAMETERS"

/* Git asks its helpers in order, and an empty one cancels those before it. */
typedef struct {
    GStrv *env;
    unsigned count;
    GString *resets, *for_repositories, *for_hosts; /* the last serve submodules */
} Helpers;

static void add_helper(GString *list, const char *url, const char *helper)
{
    g_autofree char *setting = g_strdup_printf("credential.%s.helper=%s", url, helper);
    g_autofree char *quoted = g_shell_quote(setting);
    g_string_append_printf(list, " %s", quoted);
}

static char *dup_answer(const char *login)
{
    const char *colon = strchrnul(login, ':');
    g_autofree char *user = g_uri_unescape_segment(login, colon, "\r\n");
    g_autofree char *password = g_uri_unescape_string(colon + (*colon == ':'), "\r\n");
    /* As for Git, a "%" that encodes nothing is itself. */
    user = user ?: g_strndup(login, (gsize)(colon - login));
    return g_strdup_printf("username=%s\npassword=%s\n", user, password ?: colon + 1);
}

static gboolean move_login(const GMatchInfo *match, GString *text, void *context)
{
    Helpers *helpers = context;
    g_auto(GStrv) parts = g_match_info_fetch_all(match);
    g_autofree char *host = g_strconcat(parts[1], parts[3], NULL);
    g_autofree char *repository = g_strconcat(host, parts[4], NULL);
    g_autofree char *variable = g_strdup_printf("CUKILN_GIT_LOGIN_%u", helpers->count++);
    g_autofree char *answer = dup_answer(parts[2]);
    g_autofree char *helper = g_strdup_printf("!f() { printf %%s \"$%s\"; }; f", variable);
    *helpers->env = g_environ_setenv(*helpers->env, variable, answer, TRUE);
    add_helper(helpers->resets, host, "");
    add_helper(helpers->for_repositories, repository, helper);
    add_helper(helpers->for_hosts, host, helper);
    g_string_append(text, repository);
    return FALSE;
}

char *git_logins_move(const char *text, const char *lead, GStrv *env)
{
    g_autofree char *pattern =
        g_strdup_printf("\\Q%s\\E\\K(https?://)([^/\\s]*)@([^/\\s]+)([^\\s@#?=]*)", lead);
    g_autoptr(GRegex) address = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    g_autoptr(GString) resets = g_string_new(g_environ_getenv(*env, PARAMETERS));
    g_autoptr(GString) for_repositories = g_string_new(NULL), for_hosts = g_string_new(NULL);
    Helpers helpers = { env, 0, resets, for_repositories, for_hosts };
    char *bare = g_regex_replace_eval(address, text, -1, 0, 0, move_login, &helpers, NULL);
    g_autofree char *all = g_strconcat(resets->str, for_repositories->str, for_hosts->str, NULL);
    if (helpers.count)
        *env = g_environ_setenv(*env, PARAMETERS, g_strchug(all), TRUE);
    return bare;
}
