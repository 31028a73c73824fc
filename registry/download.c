#include "registry/download.h"

/* With no digest to go by, only this keeps two versions of a file from being spliced. */
static bool check_same_version(const HttpResponse *response, char **version, GError **error)
{
    if (!response->has_advanced)
        return true;
    const char *current = http_response_get_header(response, "etag")
                              ?: http_response_get_header(response, "last-modified");
    if (!*version)
        *version = g_strdup(current);
    if (!current || g_str_equal(*version, current))
        return true;
    g_clear_error(error);
    error_set(error, ERROR_FAILED, "the file changed on the server while it was being fetched");
    return error_hint(error, "try again");
}

bool download_send(HttpClient *client, const HttpRequest *request, HttpResponse *response,
                   GError **error)
{
    g_autofree char *login = url_dup_authorization(request->url);
    HttpRequest own = *request;
    own.authorization = request->authorization ?: login;
    own.may_be_plain = g_str_has_prefix(request->url, "http://");
    g_autofree char *version = NULL;
    unsigned retries = 0;
    bool answered;
    do {
        answered = http_send(client, &own, response, error);
        if (!check_same_version(response, &version, error))
            return false;
    } while (http_retry(client, response, &retries, error));
    return answered &&
           (http_response_is_success(response) ||
            error_set(error, ERROR_FAILED, "the server answered %ld", response->status));
}

bool download_url(const Network *network, const char *url, Sink *sink, GError **error)
{
    g_autoptr(HttpClient) client = http_client_new(network, error);
    if (!client)
        return false;
    g_autoptr(Meter) meter = meter_new("fetched", 0);
    g_autoptr(Sink) counted = sink_meter_new(sink, meter);
    HttpRequest request = { "GET", url, .download = &(HttpDownload){ counted } };
    g_auto(HttpResponse) response = { 0 };
    return download_send(client, &request, &response, error) && sink_finish(counted, error);
}
