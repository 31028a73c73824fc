#include "registry/url.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <string.h>

#include "registry/credentials.h"
#include "support/text.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CURLU, curl_url_cleanup)

/* NULL if the URL has no such part. */
static char *dup_part(CURLU *url, CURLUPart which, unsigned flags)
{
    char *part = NULL;
    curl_url_get(url, which, &part, flags);
    char *copy = g_strdup(part);
    curl_free(part);
    return copy;
}

static bool move_to(CURLU *url, const char *link, GError **error)
{
    CURLUcode code = curl_url_set(url, CURLUPART_URL, link, 0);
    if (code != CURLUE_OK)
        return error_set(error, ERROR_FAILED, "invalid URL: %s", curl_url_strerror(code));
    return true;
}

Origin *origin_of_url(const char *url, GError **error)
{
    g_autoptr(CURLU) parsed = curl_url();
    if (!move_to(parsed, url, error))
        return NULL;
    g_autofree char *scheme = dup_part(parsed, CURLUPART_SCHEME, 0);
    if (!g_strv_contains(STRINGS("http", "https"), scheme)) {
        error_set(error, ERROR_FAILED, "invalid URL: '%s' is not HTTP", scheme);
        return NULL;
    }
    g_autofree char *host = dup_part(parsed, CURLUPART_HOST, 0);
    g_autofree char *unusual_port = dup_part(parsed, CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);

    Origin *origin = g_new0(Origin, 1);
    origin->is_https = g_str_equal(scheme, "https");
    origin->host = g_ascii_strdown(host, -1);
    origin->port = dup_part(parsed, CURLUPART_PORT, CURLU_DEFAULT_PORT);
    origin->authority = g_strjoin(":", origin->host, unusual_port, NULL);
    return origin;
}

void origin_free(Origin *origin)
{
    if (!origin)
        return;
    g_free(origin->host);
    g_free(origin->port);
    g_free(origin->authority);
    g_free(origin);
}

bool origin_is_loopback(const Origin *origin)
{
    struct in_addr address;
    if (inet_pton(AF_INET, origin->host, &address) == 1)
        return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return g_strv_contains(STRINGS("localhost", "[::1]"), origin->host);
}

bool url_has_same_origin(const char *a, const char *b)
{
    g_autoptr(Origin) first = origin_of_url(a, NULL);
    g_autoptr(Origin) second = origin_of_url(b, NULL);
    return first && second && first->is_https == second->is_https &&
           g_str_equal(first->authority, second->authority);
}

char *url_dup_authorization(const char *url)
{
    g_autoptr(CURLU) parsed = curl_url();
    if (!move_to(parsed, url, NULL))
        return NULL;
    g_autofree char *user = dup_part(parsed, CURLUPART_USER, CURLU_URLDECODE);
    g_autofree char *password = dup_part(parsed, CURLUPART_PASSWORD, CURLU_URLDECODE);
    if (!user && !password)
        return NULL;
    g_autofree char *encoded = credentials_encode(user ?: "", password ?: "");
    return g_strconcat("Basic ", encoded, NULL);
}

char *url_resolve(const char *base, const char *link, GError **error)
{
    g_autoptr(CURLU) url = curl_url();
    if (!move_to(url, base, error) || !move_to(url, link, error))
        return NULL;
    return dup_part(url, CURLUPART_URL, 0);
}

void url_add_parameter(GString *url, const char *name, const char *value)
{
    g_string_append_printf(url, "%c%s=", strchr(url->str, '?') ? '&' : '?', name);
    g_string_append_uri_escaped(url, value, NULL, FALSE);
}
