#include "builder/install/index_auth.h"

#include <string.h>

#include "support/text.h"

#define NETRC_ID "netrc"
#define GIT_PARAMETERS "GIT_CONFIG_PARAMETERS"
#define VARIABLE_NAME "[A-Za-z_][A-Za-z0-9_]*"

static guint count_secrets(const Sandbox *sandbox)
{
    return sandbox->secrets ? sandbox->secrets->len : 0;
}

static const Secret *find_secret(const Sandbox *sandbox, const char *id)
{
    for (guint i = 0; i < count_secrets(sandbox); i++) {
        const Secret *secret = sandbox->secrets->pdata[i];
        if (g_str_equal(secret->id, id))
            return secret;
    }
    return NULL;
}

static char *dup_value(const Secret *secret)
{
    gsize length;
    const char *data = g_bytes_get_data(secret->value, &length);
    return g_strchomp(g_strndup(length ? data : "", length));
}

const char *index_auth_get_netrc(const Sandbox *sandbox)
{
    return find_secret(sandbox, NETRC_ID) ? SANDBOX_SECRETS_DIR "/" NETRC_ID : NULL;
}

GStrv index_auth_dup_env(const Sandbox *sandbox)
{
    GStrv env = g_new0(char *, 1);
    for (guint i = 0; i < count_secrets(sandbox); i++) {
        const Secret *secret = sandbox->secrets->pdata[i];
        g_autofree char *value = dup_value(secret);
        if (g_str_equal(secret->id, NETRC_ID))
            env = g_environ_setenv(env, "NETRC", index_auth_get_netrc(sandbox), TRUE);
        else if (g_regex_match_simple("^" VARIABLE_NAME "$", secret->id, 0, 0))
            env = g_environ_setenv(env, secret->id, value, TRUE);
    }
    return env;
}

/* Whether `place` lies between a URL's "://" and its "@". */
static bool is_in_userinfo(const char *text, const char *place)
{
    const char *start = place;
    while (start > text && !strchr("/@ ", start[-1]))
        start--;
    return start - text >= 3 && g_str_has_prefix(start - 3, "://") &&
           place[strcspn(place, "/@ ")] == '@';
}

static char *dup_variable(const Sandbox *sandbox, const char *name, GError **error)
{
    const Secret *secret = find_secret(sandbox, name);
    if (secret)
        return dup_value(secret);
    const char *value = g_environ_getenv((GStrv)sandbox->env, name);
    if (!value) {
        error_set(error, ERROR_USAGE, "'${%s}' is neither a secret nor a variable of this step",
                  name);
        error_hint(error, "add 'secrets: [%s]' to the step, and pass --secret id=%s,env=VARIABLE",
                   name, name);
    }
    return g_strdup(value);
}

char *index_auth_expand(const Sandbox *sandbox, const char *text, GError **error)
{
    g_autoptr(GString) expanded = g_string_new(NULL);
    const char *rest = text;
    for (const char *start, *end; (start = strstr(rest, "${")) && (end = strchr(start, '}'));
         rest = end + 1) {
        g_autofree char *name = g_strndup(start + 2, end - start - 2);
        g_autofree char *value = dup_variable(sandbox, name, error);
        if (!value)
            return NULL;
        g_string_append_len(expanded, rest, start - rest);
        /* The colon stays, for a secret that holds "user:password". */
        if (is_in_userinfo(text, start))
            g_string_append_uri_escaped(expanded, value, ":", FALSE);
        else
            g_string_append(expanded, value);
    }
    return g_strconcat(expanded->str, rest, NULL);
}

char *index_auth_redact(const Sandbox *sandbox, const char *text)
{
    GString *redacted = g_string_new(text);
    for (guint i = 0; i < count_secrets(sandbox); i++) {
        const Secret *secret = sandbox->secrets->pdata[i];
        g_autofree char *value = dup_value(secret);
        g_autofree char *encoded = g_uri_escape_string(value, ":", FALSE);
        g_autofree char *variable = g_strdup_printf("${%s}", secret->id);
        if (*value)
            g_string_replace(redacted, value, variable, 0);
        if (!g_str_equal(encoded, value))
            g_string_replace(redacted, encoded, variable, 0);
    }
    return g_string_free(redacted, FALSE);
}

char *url_without_credentials(const char *text)
{
    return text_replace(text, "://(?:[^/\\s]*@)?([^/\\s]*)(?:/t/[^/\\s]+)?", "://\\1");
}

char *url_without_query(const char *text)
{
    return text_replace(text, "(://[^/\\s]*/[^?\\s]*)\\?\\S*", "\\1");
}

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
    g_autoptr(GString) resets = g_string_new(g_environ_getenv(*env, GIT_PARAMETERS));
    g_autoptr(GString) for_repositories = g_string_new(NULL), for_hosts = g_string_new(NULL);
    Helpers helpers = { .env = env,
                        .count = 0,
                        .resets = resets,
                        .for_repositories = for_repositories,
                        .for_hosts = for_hosts };
    char *bare = g_regex_replace_eval(address, text, -1, 0, 0, move_login, &helpers, NULL);
    g_autofree char *all = g_strconcat(resets->str, for_repositories->str, for_hosts->str, NULL);
    if (helpers.count)
        *env = g_environ_setenv(*env, GIT_PARAMETERS, g_strchug(all), TRUE);
    return bare;
}
