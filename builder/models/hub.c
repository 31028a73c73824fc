#include "builder/models/hub.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "builder/models/choice.h"
#include "registry/download.h"
#include "support/file.h"
#include "support/redact.h"
#include "support/size.h"
#include "support/text.h"

#define PUBLIC_HUB "https://huggingface.co"

enum {
    MOST_FILES = 20000,
    MOST_PAGES = 2000,
};

struct Hub {
    const ModelRequest *request;
    HttpClient *client;
    GStrv endpoints;
    int failed_endpoints; /* atomic */
    char *authorization;  /* may be NULL */
    bool withholds_token;
};

static const char *get_variable(const char *name)
{
    const char *value = g_getenv(name);
    return value && *value ? value : NULL;
}

/* Where the hub's own client looks. */
static char *dup_host_token(void)
{
    const char *token = get_variable("HF_TOKEN") ?: get_variable("HUGGING_FACE_HUB_TOKEN");
    if (token)
        return g_strdup(token);
    g_autofree char *usual = g_build_filename(g_get_user_cache_dir(), "huggingface", NULL);
    g_autofree char *file = g_build_filename(get_variable("HF_HOME") ?: usual, "token", NULL);
    return file_read_text(AT_FDCWD, get_variable("HF_TOKEN_PATH") ?: file, 64 * KIB, NULL);
}

/* The step's secret, unless that is part of a mirror's address. */
static const Secret *find_token(const Sandbox *step, const char *const *mirrors)
{
    g_autofree char *addresses = g_strjoinv(" ", (GStrv)mirrors);
    for (guint i = 0; step->secrets && i < step->secrets->len; i++) {
        const Secret *secret = step->secrets->pdata[i];
        g_autofree char *use = g_strdup_printf("${%s}", secret->id);
        if (!strstr(addresses, use))
            return secret;
    }
    return NULL;
}

static bool choose_token(Hub *hub, const Secret *secret, bool may_be_hosts, GError **error)
{
    g_autofree char *token =
        secret ? text_decode(secret->value, secret->id, error) : dup_host_token();
    if (!token || !*g_strstrip(token))
        return token || !secret;
    redact_remember(token);
    if ((hub->withholds_token = !secret && !may_be_hosts))
        return true;
    if (!text_matches(token, "^[!-~]+\\z")) {
        error_set(error, ERROR_USAGE, "the hub's token is not one word");
        return error_hint(error, "%s must hold the token and nothing else",
                          secret ? "the secret" : "HF_TOKEN, or the file of 'hf auth login',");
    }
    hub->authorization = g_strconcat("Bearer ", token, NULL);
    return true;
}

Hub *hub_open(const ModelRequest *request, const Sandbox *step, bool mirror_is_recipes,
              GError **error)
{
    g_autoptr(Hub) hub = g_new0(Hub, 1);
    hub->request = request;
    const char *const *mirrors = network_get_mirrors(step->network, "huggingface");
    const char *const *usual = STRINGS(get_variable("HF_ENDPOINT") ?: PUBLIC_HUB);
    for (const char *const *written = *mirrors ? mirrors : usual; *written; written++) {
        g_autofree char *address = index_auth_expand(step, *written, error);
        if (!address)
            return NULL;
        g_autofree char *endpoint = text_replace(address, "/+\\z", "");
        strv_append(&hub->endpoints, endpoint);
    }
    return choose_token(hub, find_token(step, mirrors), !mirror_is_recipes, error) &&
                   (hub->client = http_client_new(step->network, error))
               ? g_steal_pointer(&hub)
               : NULL;
}

void hub_free(Hub *hub)
{
    if (!hub)
        return;
    http_client_free(hub->client);
    g_strfreev(hub->endpoints);
    g_free(hub->authorization);
    g_free(hub);
}

static const char *advise_on_token(const Hub *hub)
{
    if (hub->withholds_token)
        return "a mirror that the recipe names gets only the step's own secret, so add "
               "'secrets: [HF_TOKEN]' to the step and pass --secret id=HF_TOKEN,env=HF_TOKEN";
    return hub->authorization ? "the token must be of an account that may read it"
                              : "set HF_TOKEN, run 'hf auth login', or give the step a secret";
}

static bool refuse_as_gated(const Hub *hub, GError **error)
{
    error_set(error, ERROR_DENIED, "%s is gated", hub->request->name);
    return error_hint(error, "accept its terms on its page at the hub; %s", advise_on_token(hub));
}

static bool explain_refusal(const Hub *hub, const HttpResponse *response, GError **error)
{
    if (response->status / 100 != 4 || response->is_transient)
        return false;
    const char *code = http_response_get_header(response, "x-error-code") ?: "";
    const char *words = http_response_get_header(response, "x-error-message") ?: "";
    g_clear_error(error);
    if (g_str_equal(code, "GatedRepo"))
        return refuse_as_gated(hub, error);
    if (g_str_equal(code, "RevisionNotFound") || g_str_equal(code, "EntryNotFound")) {
        error_set(error, ERROR_NOT_FOUND, "%s has no such %s", hub->request->name,
                  *code == 'R' ? "revision" : "file");
        return error_hint(error,
                          "check the revision; if it is locked, run 'cukiln lock --update %s'",
                          hub->request->name);
    }
    if (strstr(words, "Invalid credentials")) {
        error_set(error, ERROR_DENIED, "the hub does not accept the token");
        return error_hint(error, "renew it, or unset HF_TOKEN for a public model");
    }
    error_set(error, response->status == 404 ? ERROR_NOT_FOUND : ERROR_DENIED,
              "the hub has no model %s, or keeps it private (it answered %ld)", hub->request->name,
              response->status);
    return error_hint(error, "check the name; for a private one, %s", advise_on_token(hub));
}

/* A download goes on at the next mirror from where the last one stopped. */
static bool ask(Hub *hub, HttpRequest request, const char *path, HttpResponse *response,
                GError **error)
{
    for (int i = g_atomic_int_get(&hub->failed_endpoints);; i++) {
        g_autofree char *url = g_strconcat(hub->endpoints[i], "/", path, NULL);
        g_autofree char *login = url_dup_authorization(url);
        request.url = url;
        request.authorization = login ?: hub->authorization;
        g_autoptr(GError) failure = NULL;
        if (download_send(hub->client, &request, response, &failure))
            return true;
        explain_refusal(hub, response, &failure);
        if (!hub->endpoints[i + 1] || (request.download && request.download->sink_failed))
            return error_take(error, &failure);
        if (g_atomic_int_compare_and_exchange(&hub->failed_endpoints, i, i + 1))
            progress_warn("giving up on the mirror %s: %s", hub->endpoints[i], failure->message);
    }
}

bool hub_read_listing(const GByteArray *page, json_t *files, GError **error)
{
    json_auto_t *items = json_parse(page->data, page->len, NULL);
    if (!json_is_array(items))
        return error_set(error, ERROR_FAILED, "the server did not answer with a list of files");
    size_t i;
    json_t *item;
    json_array_foreach (items, i, item) {
        const json_t *lfs = json_object_get(item, "lfs");
        bool is_lfs = json_is_object(lfs);
        if (g_strcmp0(json_get_text(item, "type"), "file") == 0)
            json_array_append_new(
                files, json_pack("{s:s, s:O?, s:s}", "path", json_get_text(item, "path") ?: "",
                                 "size", json_object_get(item, "size"), is_lfs ? "sha256" : "git",
                                 json_get_text(is_lfs ? lfs : item, "oid") ?: ""));
    }
    return json_array_size(files) <= MOST_FILES ||
           error_set(error, ERROR_FAILED, "it has more than %d files", MOST_FILES);
}

static json_t *list_files(Hub *hub, const char *commit, GError **error)
{
    json_auto_t *files = json_array();
    g_autofree char *query = g_strdup("recursive=true");
    for (int page = 0; query; page++) {
        g_autofree char *path =
            g_strdup_printf("api/models/%s/tree/%s?%s", hub->request->name, commit, query);
        g_auto(HttpResponse) response = { 0 };
        if (page == MOST_PAGES)
            error_set(error, ERROR_FAILED, "its listing has more than %d pages", MOST_PAGES);
        if (page == MOST_PAGES || !ask(hub, (HttpRequest){ "GET" }, path, &response, error) ||
            !hub_read_listing(response.body, files, error))
            return NULL;
        /* Only the query, since a mirror may pass on the hub's own address. */
        g_free(query);
        query = text_capture(http_response_get_header(&response, "link") ?: "",
                             "(?i)<[^?>]*\\?([^>]*)>[^<]*\\brel=\"?next\\b");
    }
    return g_steal_pointer(&files);
}

static char *dup_file_path(const Hub *hub, const char *commit, const char *path)
{
    g_autofree char *escaped = g_uri_escape_string(path, "/", FALSE);
    return g_strdup_printf("%s/resolve/%s/%s", hub->request->name, commit, escaped);
}

bool hub_download(Hub *hub, const char *commit, const char *path, Sink *sink, GError **error)
{
    g_autofree char *place = dup_file_path(hub, commit, path);
    g_auto(HttpResponse) response = { 0 };
    return ask(hub, (HttpRequest){ "GET", .download = &(HttpDownload){ sink } }, place, &response,
               error);
}

/* Anyone may list a gated model, and read its card. */
static bool check_gate(Hub *hub, const char *commit, const json_t *files, GError **error)
{
    size_t i;
    const json_t *file;
    json_array_foreach (files, i, file) {
        if (!json_get_text(file, "sha256"))
            continue;
        g_autofree char *place = dup_file_path(hub, commit, json_get_text(file, "path"));
        g_auto(HttpResponse) response = { 0 };
        return strchr(json_get_text(file, "sha256"), '*')
                   ? refuse_as_gated(hub, error)
                   : ask(hub, (HttpRequest){ "HEAD" }, place, &response, error);
    }
    return true;
}

static json_t *describe_license(const json_t *card)
{
    const json_t *listed = json_object_get(card, "license");
    const char *name = json_string_value(json_array_get(listed, 0) ?: listed);
    if (g_strcmp0(name, "other") == 0)
        name = json_get_text(card, "license_name") ?: name;
    g_autofree char *printable = name ? text_make_printable(name) : NULL;
    return printable ? json_text(printable) : NULL;
}

json_t *hub_resolve(Hub *hub, const char *revision, GError **error)
{
    g_autofree char *escaped = g_uri_escape_string(revision, NULL, FALSE);
    g_autofree char *path =
        g_strdup_printf("api/models/%s/revision/%s", hub->request->name, escaped);
    g_auto(HttpResponse) response = { 0 };
    if (!ask(hub, (HttpRequest){ "GET" }, path, &response, error))
        return NULL;
    json_auto_t *model = json_parse(response.body->data, response.body->len, NULL);
    const char *commit = json_get_text(model, "sha");
    if (!text_matches(commit ?: "", "^[0-9a-f]{40}\\z")) {
        error_set(error, ERROR_FAILED, "the server did not say which commit '%s' is", revision);
        error_hint(error, "is HF_ENDPOINT, or the mirror 'huggingface', the address of a hub?");
        return NULL;
    }
    json_auto_t *files = list_files(hub, commit, error);
    if (!files || (json_get_text(model, "gated") && !check_gate(hub, commit, files, error)))
        return NULL;
    json_auto_t *pin = model_pin_new(hub->request);
    json_object_update_new(pin, json_pack("{s:s, s:o*, s:O}", "revision", commit, "license",
                                          describe_license(json_object_get(model, "cardData")),
                                          "files", files));
    return model_pin_check(pin, error) && model_choose_files(hub->request, files, error)
               ? g_steal_pointer(&pin)
               : NULL;
}
