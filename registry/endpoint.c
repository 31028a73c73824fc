#include "registry/endpoint.h"

#include <string.h>

#include "image/reference.h"
#include "support/size.h"
#include "support/text.h"

enum {
    BRIEF_RETRIES = 2,
    LONGEST_MESSAGE = 300,
    MOST_WARNINGS = 20,
    FEW_PULLS = 10,
};

#define LARGEST_ERROR_BODY (64 * KIB)

/* A registry's own words, printable and with no credential. */
static char *dup_fit_to_show(Auth *auth, const char *words)
{
    g_autoptr(GString) text = g_string_new(words);
    auth_mask_secrets(auth, text);
    g_string_truncate(text, LONGEST_MESSAGE);
    for (char *letter = text->str; *letter; letter++)
        *letter = g_ascii_isprint(*letter) ? *letter : ' ';
    return g_strdup(text->str);
}

static const char *describe_status(long status)
{
    static const struct {
        long status;
        const char *words;
    } plain[] = {
        { 401, "unauthorized" },      { 403, "forbidden" },         { 404, "not found" },
        { 413, "request too large" }, { 429, "too many requests" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(plain); i++) {
        if (plain[i].status == status)
            return plain[i].words;
    }
    return NULL;
}

/* " (WORDS)", or "". Proxies send HTML, which is left out. */
static char *dup_reason(Auth *auth, const HttpResponse *response)
{
    json_auto_t *body =
        json_parse(response->body->data, MIN(response->body->len, LARGEST_ERROR_BODY), NULL);
    const json_t *first = json_array_get(json_object_get(body, "errors"), 0);
    const char *words = json_get_text(first, "message");
    if (!words || !*words)
        words = json_get_text(first, "code") ?: describe_status(response->status);
    if (!words)
        return g_strdup("");
    g_autofree char *fit = dup_fit_to_show(auth, words);
    return g_strdup_printf(" (%s)", fit);
}

static bool is_first_mention(const char *host, const char *topic)
{
    static GMutex lock;
    static GPtrArray *mentioned;
    g_autofree char *key = g_strconcat(host, " ", topic, NULL);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&lock);
    if (!mentioned)
        mentioned = text_array_new();
    guint earlier = mentioned->len;
    if (earlier < MOST_WARNINGS)
        text_array_add_once(mentioned, key);
    return mentioned->len > earlier;
}

static void show_warning_headers(Auth *auth, const char *host, const char *headers)
{
    g_autoptr(GRegex) warning =
        g_regex_new("299 - \"((?:[^\"\\\\]|\\\\.)*+)\"", G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(warning, headers, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *words = g_match_info_fetch(match, 1);
        g_autofree char *fit = dup_fit_to_show(auth, words);
        if (is_first_mention(host, fit))
            progress_warn("%s says: %s", host, fit);
    }
}

/* Warning headers and a rate limit that is nearly spent, each once in a run. */
static void show_warnings(Auth *auth, const char *host, const HttpResponse *response)
{
    const char *warnings = http_response_get_header(response, "warning");
    if (warnings)
        show_warning_headers(auth, host, warnings);

    /* Docker Hub writes "76;w=21600". */
    const char *remaining = http_response_get_header(response, "ratelimit-remaining") ?: "";
    guint64 pulls = g_ascii_isdigit(*remaining) ? g_ascii_strtoull(remaining, NULL, 10) : G_MAXUINT;
    if (pulls <= FEW_PULLS && is_first_mention(host, "ratelimit-remaining"))
        progress_warn(
            "the rate limit of %s is nearly spent (%u left); a login or a mirror lifts it", host,
            (unsigned)pulls);
}

static char *dup_api_url(const Endpoint *endpoint, const char *scheme)
{
    const char *server =
        g_str_equal(endpoint->host, DOCKER_HUB) ? DOCKER_HUB_SERVER : endpoint->host;
    return g_strdup_printf("%s://%s/v2/", scheme, server);
}

static void set_scheme(Endpoint *endpoint, const char *scheme)
{
    g_autofree char *api = dup_api_url(endpoint, scheme);
    endpoint->base_url = g_strconcat(api, endpoint->path, "/", NULL);
}

Endpoint *endpoint_new(const char *scheme, const char *host, const char *path, const char *actions,
                       const Network *network, GError **error)
{
    HttpClient *http = http_client_new_for_registry(network, host, error);
    if (!http)
        return NULL;
    Endpoint *endpoint = g_new0(Endpoint, 1);
    *endpoint = (Endpoint){ g_strdup(host), g_strdup(path), http, auth_new(host, path, http) };
    endpoint->scope = path ? g_strdup_printf("repository:%s:%s", path, actions) : g_strdup("");
    g_mutex_init(&endpoint->lock);
    if (scheme)
        set_scheme(endpoint, scheme);
    return endpoint;
}

void endpoint_free(Endpoint *endpoint)
{
    if (!endpoint)
        return;
    g_free(endpoint->host);
    g_free(endpoint->path);
    auth_free(endpoint->auth);
    http_client_free(endpoint->http);
    g_free(endpoint->upstream);
    g_free(endpoint->scope);
    g_mutex_clear(&endpoint->lock);
    g_free(endpoint->base_url);
    g_free(endpoint);
}

/* An HTTPS server answers plain HTTP with 400, or not at all. */
static bool speaks(const Endpoint *endpoint, const char *scheme, GError **error)
{
    g_autofree char *url = dup_api_url(endpoint, scheme);
    g_auto(HttpResponse) response = { 0 };
    return http_send(endpoint->http, &(HttpRequest){ "GET", url }, &response, error) &&
           (response.status != 400 || g_str_equal(scheme, "https"));
}

static const char *find_scheme(const Endpoint *endpoint, GError **error)
{
    g_autofree char *plain_url = dup_api_url(endpoint, "http");
    g_autoptr(Origin) plain = origin_of_url(plain_url, error);
    if (!plain)
        return NULL;
    if (!http_allows_plain(endpoint->http, plain))
        return "https";

    /* Loopback has nothing to hide, and setting up TLS takes longer than a small push. */
    bool is_loopback = origin_is_loopback(plain);
    if (is_loopback && speaks(endpoint, "http", NULL))
        return "http";
    if (speaks(endpoint, "https", error))
        return "https";
    if (is_loopback || !speaks(endpoint, "http", NULL))
        return NULL;
    g_clear_error(error);
    return "http";
}

static char *dup_absolute_url(Endpoint *endpoint, const char *url, GError **error)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&endpoint->lock);
    if (!endpoint->base_url) {
        const char *scheme = find_scheme(endpoint, error);
        if (!scheme)
            return NULL;
        set_scheme(endpoint, scheme);
    }
    g_autoptr(GString) link = g_string_new(url);
    /* An absolute URL is the server's own, and stays as it is. */
    if (endpoint->upstream && !strstr(url, "://"))
        url_add_parameter(link, "ns", endpoint->upstream);
    return url_resolve(endpoint->base_url, link->str, error);
}

/* Some registries challenge only at /v2/, where Docker starts, and elsewhere hide what is private.
 */
static bool seek_challenge_at_root(Endpoint *endpoint, GError **error)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&endpoint->lock);
    if (endpoint->has_asked_root || auth_was_challenged(endpoint->auth))
        return true;
    endpoint->has_asked_root = true;
    g_autofree char *url = url_resolve(endpoint->base_url, "/v2/", NULL);
    g_auto(HttpResponse) response = { 0 };
    http_send(endpoint->http, &(HttpRequest){ "GET", url }, &response, NULL);
    return response.status != 401 || !url_has_same_origin(response.url, url) ||
           auth_note_refusal(endpoint->auth, "", NULL, &response, error);
}

/* Sets `*may_pass` if the same request would now go with other credentials than `header`. */
static bool learn_from_answer(Endpoint *endpoint, const char *scopes, const char *header,
                              const HttpResponse *response, bool *may_pass, GError **error)
{
    if (response->status == 401) {
        *may_pass = true;
        return auth_note_refusal(endpoint->auth, scopes, header, response, error);
    }
    if (!header && (response->status == 403 || response->status == 404)) {
        if (!seek_challenge_at_root(endpoint, error))
            return false;
        *may_pass = auth_was_challenged(endpoint->auth);
    } else if (response->status == 403) {
        /* This is how ECR refuses a password that has expired. */
        *may_pass = auth_renew_password(endpoint->auth, header);
    }
    return true;
}

static bool send_authenticated(Endpoint *endpoint, HttpRequest request, const char *scopes,
                               HttpResponse *response, GError **error)
{
    /* A token may have been revoked, or have expired early. */
    for (int attempt = 0; attempt < 2; attempt++) {
        g_autofree char *header = NULL;
        if (!auth_dup_header(endpoint->auth, scopes, &header, error))
            return false;
        request.authorization = header;
        if (!http_send(endpoint->http, &request, response, error))
            return false;
        show_warnings(endpoint->auth, endpoint->host, response);
        bool may_pass = false;
        if (!request.is_courtesy && url_has_same_origin(response->url, request.url) &&
            !learn_from_answer(endpoint, scopes, header, response, &may_pass, error))
            return false;
        if (!may_pass)
            break;
    }
    return true;
}

bool endpoint_try(Endpoint *endpoint, const HttpRequest *request, const char *also_reads,
                  HttpResponse *response, GError **error)
{
    g_autofree char *url = dup_absolute_url(endpoint, request->url, error);
    http_response_clear(response);
    if (!url)
        return false;
    HttpRequest absolute = *request;
    absolute.url = url;
    if (!url_has_same_origin(url, endpoint->base_url))
        return http_send(endpoint->http, &absolute, response, error);

    g_autofree char *scopes =
        also_reads ? g_strdup_printf("%s repository:%s:pull", endpoint->scope, also_reads)
                   : g_strdup(endpoint->scope);
    return send_authenticated(endpoint, absolute, scopes, response, error);
}

static bool hint_at_waiting(const Endpoint *endpoint, const HttpResponse *response, GError **error)
{
    g_autofree char *when =
        response->retry_after_s
            ? g_strdup_printf("in %" G_GINT64_FORMAT " min", (response->retry_after_s - 1) / 60 + 1)
            : g_strdup("later");
    if (response->status != 429)
        return error_hint(error, "try again %s", when);
    return error_hint(error,
                      "try again %s, or lift the rate limit with 'cukiln login %s' or a mirror",
                      when, endpoint->host);
}

static const char *advise_on_missing(const Endpoint *endpoint)
{
    if (!endpoint->path)
        return "is it a container registry?";
    if (g_str_has_suffix(endpoint->scope, "push"))
        return "check the repository's name; ECR and Harbor take no push until the repository or "
               "project has been created";
    return "check the repository's name and the tag";
}

bool endpoint_check(Endpoint *endpoint, const HttpResponse *response, GError **error)
{
    if (http_response_is_success(response))
        return true;
    g_autoptr(Origin) origin = origin_of_url(response->url, error);
    if (!origin)
        return false;
    g_autofree char *reason = dup_reason(endpoint->auth, response);
    error_set(error, ERROR_FAILED, "%s answered %ld%s", origin->authority, response->status,
              reason);

    switch (response->status) {
    case 302:
    case 303:
        return error_hint(error, "is it a container registry, and not a page to sign in on?");
    case 401:
    case 403:
        error_recode(error, ERROR_DENIED);
        if (url_has_same_origin(response->url, endpoint->base_url))
            return auth_hint(endpoint->auth, error);
        return error_hint(error,
                          "%s sent us there, and its credentials go to no other host; a firewall "
                          "must let both through",
                          endpoint->host);
    case 404:
        error_recode(error, ERROR_NOT_FOUND);
        return error_hint(error, "%s", advise_on_missing(endpoint));
    case 413:
        return error_hint(error,
                          "the registry, or a proxy before it, limits the size of a layer or "
                          "a request; see --max-layer-size and --chunk-size");
    default:
        return response->is_transient && hint_at_waiting(endpoint, response, error);
    }
}

static bool send_with_retries(Endpoint *endpoint, const HttpRequest *request, unsigned most_retries,
                              HttpResponse *response, GError **error)
{
    unsigned retries = 0;
    do {
        if (endpoint_try(endpoint, request, NULL, response, error) &&
            endpoint_check(endpoint, response, error))
            return true;
    } while (retries < most_retries && http_retry(endpoint->http, response, &retries, error));
    /* The specification says 404, which older registries do not know. Artifactory says 406. */
    long status = response->status;
    if (request->is_optional_api &&
        (status == 400 || status == 405 || status == 406 || status == 501))
        error_recode(error, ERROR_NOT_FOUND);
    return false;
}

bool endpoint_send(Endpoint *endpoint, const HttpRequest *request, HttpResponse *response,
                   GError **error)
{
    return send_with_retries(endpoint, request, G_MAXUINT, response, error);
}

bool endpoint_send_briefly(Endpoint *endpoint, const HttpRequest *request, HttpResponse *response,
                           GError **error)
{
    return send_with_retries(endpoint, request, BRIEF_RETRIES, response, error);
}
