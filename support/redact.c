#include "support/redact.h"

#include <string.h>

#include "support/credential.h"
#include "support/text.h"

static GMutex lock;
static GPtrArray *remembered;

/* An address in its parts, each with the punctuation that sets it off. Any may be empty. */
typedef struct {
    char *login, *host, *folders, *file, *query;
    bool is_git;
} UrlParts;

typedef void (*UrlWriter)(const UrlParts *address, GString *text);

static gboolean rewrite_match(const GMatchInfo *match, GString *text, void *writer)
{
    g_auto(GStrv) parts = g_match_info_fetch_all(match);
    g_string_append_printf(text, "%s://", parts[1]);
    (*(UrlWriter *)writer)(&(UrlParts){ .login = parts[2],
                                        .host = parts[3],
                                        .folders = parts[4],
                                        .file = parts[5],
                                        .query = parts[6],
                                        .is_git = *parts[1] },
                           text);
    return FALSE;
}

#define IN_URL "\\s\"'`<>"

static char *rewrite_addresses(const char *text, UrlWriter writer)
{
    static GRegex *address;
    if (!strstr(text, "://"))
        return g_strdup(text);
    if (g_once_init_enter(&address))
        g_once_init_leave(
            &address,
            g_regex_new(
                "((?:git\\+\\w{1,8})?)(?<!file)://((?:[^/\\s\"]*@)?)([^/?#;|,)" IN_URL "]++)"
                "((?:[^?#;|)" IN_URL "]*/)?)([^?#;|)" IN_URL "]*+)((?:\\?[^#)" IN_URL "]++)?)",
                G_REGEX_RAW, 0, NULL));
    return g_regex_replace_eval(address, text, -1, 0, 0, rewrite_match, &writer, NULL)
               ?: g_strdup(REDACTED);
}

static bool names_file(const char *name)
{
    return g_regex_match_simple("\\.[A-Za-z]\\w{0,10}(@.*|[.,:]*)\\z", name, G_REGEX_RAW, 0);
}

static bool is_token(const char *name)
{
    return !strchr(name, '$') && credential_is_opaque(name);
}

static void write_path(const UrlParts *address, GString *text)
{
    g_auto(GStrv) folders = g_strsplit(address->folders, "/", -1);
    g_string_append(text, address->host);
    for (char **folder = folders; folder[0] && folder[1]; folder++)
        g_string_append_printf(text, "%s/", is_token(*folder) ? REDACTED : *folder);
    g_autofree char *name = g_strndup(address->file, strcspn(address->file, ":,@"));
    g_string_append(text, !names_file(name) && is_token(name) ? REDACTED : name);
    g_string_append(text, address->file + strlen(name));
}

static void write_without_path_tokens(const UrlParts *address, GString *text)
{
    g_string_append(text, address->login);
    write_path(address, text);
    g_string_append(text, address->query);
}

static void write_for_message(const UrlParts *address, GString *text)
{
    bool is_harmless = g_regex_match_simple("\\A(git@|([\\w.-]*:)?(\\$\\{\\w+\\}|\\*\\*\\*)@)?\\z",
                                            address->login, G_REGEX_RAW, 0);
    g_string_append(text, is_harmless ? address->login : REDACTED "@");
    write_path(address, text);
    if (*address->query)
        g_string_append(text, "?" REDACTED);
}

static void write_host_and_file(const UrlParts *address, GString *text)
{
    bool keeps_file = names_file(address->file);
    bool drops_some = strlen(address->folders) > 1 || (*address->file && !keeps_file);
    g_string_append_printf(text, "%s%s%s%s", address->host, drops_some ? "/..." : "",
                           keeps_file ? "/" : "", keeps_file ? address->file : "");
}

/* Of S3's, Google's, CloudFront's and Azure's signed addresses, and of simpler schemes. */
static bool grants_access(const char *parameter)
{
    return g_regex_match_simple(
        "\\A(x-(amz|goog)-[\\w-]+|[\\w-]*(token|signature|secret|password|api_?key"
        "|accesskeyid)|expires|policy|key-pair-id|sig|s[etpv]|sk[\\w]+)=",
        parameter, G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

static void write_lasting_parts(const UrlParts *address, GString *text)
{
    if (address->is_git || names_file(address->file))
        g_string_append_printf(text, "%s%s%s", address->host, address->folders, address->file);
    else
        write_path(address, text);
    g_auto(GStrv) parameters = g_strsplit(address->query + (*address->query == '?'), "&", -1);
    char separator = '?';
    for (char **parameter = parameters; *parameter; parameter++) {
        if (!grants_access(*parameter)) {
            g_string_append_printf(text, "%c%s", separator, *parameter);
            separator = '&';
        }
    }
}

void redact_remember(const char *value)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&lock);
    remembered = remembered ?: text_array_new();
    text_array_add_once(remembered, value);
}

char *redact_message(const char *text)
{
    g_autoptr(GString) shown = g_string_new(text);
    g_mutex_lock(&lock);
    for (guint i = 0; remembered && i < remembered->len; i++)
        g_string_replace(shown, remembered->pdata[i], REDACTED, 0);
    g_mutex_unlock(&lock);
    return rewrite_addresses(shown->str, write_for_message);
}

static char *hide_credentials(const char *text)
{
    g_autoptr(GArray) found = credential_find_all(text, CREDENTIALS_IN_COMMAND);
    GString *shown = g_string_new(NULL);
    size_t done = 0;
    for (guint i = 0; i < found->len; i++) {
        const Credential *credential = &g_array_index(found, Credential, i);
        g_string_append_len(shown, text + done, (gssize)(credential->start - done));
        g_string_append(shown, REDACTED);
        done = credential->start + credential->length;
    }
    return g_string_free(g_string_append(shown, text + done), FALSE);
}

char *redact_command(const char *text)
{
    g_autofree char *brief = rewrite_addresses(text, write_host_and_file);
    return hide_credentials(brief);
}

char *redact_renewable(const char *text)
{
    return rewrite_addresses(text, write_lasting_parts);
}

char *redact_path_tokens(const char *text)
{
    return rewrite_addresses(text, write_without_path_tokens);
}
