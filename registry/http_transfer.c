#include "registry/http_transfer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "support/size.h"
#include "support/text.h"

enum {
    CONNECT_TIMEOUT_S = 15,
    COURTESY_TIMEOUT_S = 3,
    /* After the last byte, a registry may say nothing while it moves the blob into place. */
    PATIENCE_AFTER_UPLOAD = 5, /* times the usual */
};

#define BUFFER_SIZE (512 * KIB)
#define LARGEST_ANSWER (8 * MIB)
#define LARGEST_HEADERS (128 * KIB)

typedef struct {
    const HttpRequest *request;
    HttpResponse *response;
    CURL *curl;
    HttpShared *shared;
    bool asks_for_range;

    uint64_t sent;
    uint64_t header_bytes;
    bool body_has_begun;
    uint64_t position; /* in the download, of the next byte to arrive */

    curl_off_t moved;
    gint64 moved_at;
    GTimeSpan stalled_for; /* once that has ended the transfer */

    GError *local_error; /* of a callback: not the network's fault */
    char curl_message[CURL_ERROR_SIZE];
} Transfer;

static size_t receive_header(char *data, size_t size, size_t count, void *context)
{
    Transfer *transfer = context;
    if ((transfer->header_bytes += size * count) > LARGEST_HEADERS) {
        error_set(&transfer->local_error, ERROR_FAILED,
                  "the answer's headers are larger than the limit of %s",
                  size_format(LARGEST_HEADERS).text);
        return 0;
    }
    GHashTable *headers = transfer->response->headers;
    g_autofree char *line = g_strndup(data, size * count);
    char *colon = strchr(line, ':');
    if (colon) {
        char *name = g_ascii_strdown(line, colon - line);
        const char *earlier = g_hash_table_lookup(headers, name);
        const char *value = g_strstrip(colon + 1);
        g_hash_table_replace(headers, name,
                             earlier ? g_strconcat(earlier, ", ", value, NULL) : g_strdup(value));
    }
    return size * count;
}

/* The next attempt asks for the whole, and passes over what the sink has. */
static void avoid_ranges(Transfer *transfer)
{
    transfer->request->download->avoids_ranges = true;
    transfer->response->is_transient = true;
}

/* A part must leave no gap, and run to the end. */
static bool accept_part(Transfer *transfer)
{
    const char *range = g_hash_table_lookup(transfer->response->headers, "content-range");
    uint64_t last, total;
    if (range &&
        sscanf(range, "bytes %" SCNu64 "-%" SCNu64 "/%" SCNu64, &transfer->position, &last,
               &total) == 3 &&
        transfer->position <= transfer->request->download->delivered && last + 1 == total)
        return true;
    avoid_ranges(transfer);
    return error_set(&transfer->local_error, ERROR_FAILED, "the server sent the wrong range");
}

static bool deliver(Transfer *transfer, long status, const char *data, size_t length)
{
    if (!transfer->body_has_begun && status == 206 && !accept_part(transfer))
        return false;
    transfer->body_has_begun = true;

    HttpDownload *download = transfer->request->download;
    size_t seen = MIN(length, download->delivered - transfer->position);
    transfer->position += length;
    download->delivered += length - seen;
    transfer->response->has_advanced |= length > seen;
    download->sink_failed =
        !sink_write(download->sink, data + seen, length - seen, &transfer->local_error);
    return !download->sink_failed;
}

static size_t receive_body(char *data, size_t size, size_t count, void *context)
{
    Transfer *transfer = context;
    size_t length = size * count;
    long status;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    if (transfer->request->download && (status == 200 || status == 206))
        return deliver(transfer, status, data, length) ? length : 0;

    uint64_t limit = transfer->request->largest_answer ?: LARGEST_ANSWER;
    if (transfer->response->body->len + length > limit) {
        error_set(&transfer->local_error, ERROR_FAILED, "the answer is larger than the limit of %s",
                  size_format(limit).text);
        return 0;
    }
    g_byte_array_append(transfer->response->body, (const guint8 *)data, (guint)length);
    return length;
}

static size_t supply_upload(char *buffer, size_t size, size_t count, void *context)
{
    Transfer *transfer = context;
    const HttpUpload *upload = transfer->request->upload;
    size_t wanted = MIN(size * count, upload->size - transfer->sent);
    errno = ENODATA; /* if the file ends early */
    ssize_t length = pread(upload->fd, buffer, wanted, (off_t)(upload->offset + transfer->sent));
    if (wanted && length <= 0) {
        error_errno(&transfer->local_error, "cannot read the blob");
        return CURL_READFUNC_ABORT;
    }
    transfer->sent += (uint64_t)length;
    meter_add(upload->meter, length);
    return (size_t)length;
}

/* libcurl starts again by itself when a kept connection turns out to be closed. */
static int seek_upload(void *context, curl_off_t offset, G_GNUC_UNUSED int whence)
{
    Transfer *transfer = context;
    meter_add(transfer->request->upload->meter, offset - (curl_off_t)transfer->sent);
    transfer->sent = (uint64_t)offset;
    return CURL_SEEKFUNC_OK;
}

/* Called at least once a second. libcurl's own check of speed cannot tell the two waits apart. */
static int watch_progress(void *context, G_GNUC_UNUSED curl_off_t to_receive, curl_off_t received,
                          G_GNUC_UNUSED curl_off_t to_send, curl_off_t sent)
{
    Transfer *transfer = context;
    gint64 now = g_get_monotonic_time();
    if (received + sent != transfer->moved) {
        transfer->moved = received + sent;
        transfer->moved_at = now;
    }
    const HttpUpload *upload = transfer->request->upload;
    bool has_uploaded = upload && (uint64_t)sent >= upload->size;
    GTimeSpan limit = transfer->shared->stall_timeout * (has_uploaded ? PATIENCE_AFTER_UPLOAD : 1);
    if (now - transfer->moved_at > limit)
        transfer->stalled_for = limit;
    return transfer->stalled_for ||
           (g_atomic_int_get(&transfer->shared->cancelled) && !transfer->request->is_courtesy);
}

static void set_up_tls(CURL *curl, const Tls *tls, const Origin *origin)
{
    if (tls->authorities) {
        struct curl_blob bundle = { tls->authorities->str, tls->authorities->len,
                                    CURL_BLOB_NOCOPY };
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &bundle);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO_BLOB, &bundle);
    } else if (network_get_host_ca_bundle()) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, network_get_host_ca_bundle());
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, network_get_host_ca_bundle());
    }
    if (g_strcmp0(origin->host, tls->client_host) == 0) {
        curl_easy_setopt(curl, CURLOPT_SSLCERT, tls->client_cert);
        curl_easy_setopt(curl, CURLOPT_SSLKEY, tls->client_key);
    }
}

static void set_up_connection(CURL *curl, Transfer *transfer, const Origin *origin)
{
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "cukiln");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    /* Each transfer has its own connection, so HTTP/2 would only add flow control. */
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    if (transfer->request->is_courtesy)
        curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)COURTESY_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, watch_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (origin_is_loopback(origin))
        curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    set_up_tls(curl, transfer->shared->tls, origin);
}

static void set_up_bodies(CURL *curl, Transfer *transfer)
{
    const HttpRequest *request = transfer->request;
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)g_str_equal(request->method, "HEAD"));
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BUFFER_SIZE);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, receive_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);

    if (request->upload) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)BUFFER_SIZE);
        curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->upload->size);
        curl_easy_setopt(curl, CURLOPT_READFUNCTION, supply_upload);
        curl_easy_setopt(curl, CURLOPT_READDATA, transfer);
        curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, seek_upload);
        curl_easy_setopt(curl, CURLOPT_SEEKDATA, transfer);
    } else if (!g_strv_contains(STRINGS("GET", "HEAD"), request->method)) {
        gsize length = 0;
        const char *data = request->body ? g_bytes_get_data(request->body, &length) : "";
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)length);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, data);
    }
}

/* A header with no value keeps libcurl from sending its own. */
static struct curl_slist *list_headers(const Transfer *transfer)
{
    const HttpRequest *request = transfer->request;
    const HttpUpload *upload = request->upload;
    g_autofree char *wanted =
        transfer->asks_for_range
            ? g_strdup_printf("bytes=%" PRIu64 "-", request->download->delivered)
            : NULL;
    g_autofree char *offered = upload && upload->is_chunk
                                   ? g_strdup_printf("%" PRIu64 "-%" PRIu64, upload->offset,
                                                     upload->offset + upload->size - 1)
                                   : NULL;
    const char *const fields[][2] = {
        { "Accept", request->accept ?: "*/*" },
        { "Authorization", request->authorization },
        { "Content-Range", offered },
        { "Content-Type", request->content_type },
        { "Expect", NULL },
        { "Range", wanted },
    };
    struct curl_slist *list = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        g_autofree char *line = g_strconcat(fields[i][0], ": ", fields[i][1], NULL);
        list = curl_slist_append(list, line);
    }
    return list;
}

static bool is_servers_certificate(CURLcode code)
{
    return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
}

static bool is_our_certificate(const Transfer *transfer, CURLcode code)
{
    return code == CURLE_SSL_CERTPROBLEM ||
           g_pattern_match_simple("*alert *certificate*", transfer->curl_message);
}

static bool explain_failure(const Transfer *transfer, CURLcode code, const Origin *origin,
                            GError **error)
{
    if (transfer->stalled_for) {
        error_set(error, ERROR_FAILED, "the transfer with %s stalled: no data moved for %g s",
                  origin->authority, (double)transfer->stalled_for / G_TIME_SPAN_SECOND);
        return error_hint(error, "try again, or raise 'stall-timeout' in the site's settings");
    }
    /* libcurl quotes a proxy's URL that it dislikes, password and all. */
    const char *detail = transfer->curl_message;
    if (!*detail || strchr(detail, '@'))
        detail = curl_easy_strerror(code);
    if (transfer->moved) {
        error_set(error, ERROR_FAILED, "the connection to %s broke: %s", origin->authority, detail);
        return error_hint(error, "try again: the layers that have arrived are kept");
    }
    error_set(error, ERROR_FAILED, "no answer from %s: %s", origin->authority, detail);

    if (is_servers_certificate(code))
        return error_hint(error,
                          "if a private CA signed its certificate, pass that with --ca-file");
    if (is_our_certificate(transfer, code))
        return error_hint(error,
                          "it needs a valid client.cert and client.key in "
                          "~/.config/containers/certs.d/%s",
                          origin->authority);
    if (origin_is_loopback(origin))
        return error_hint(error, "is a registry running on that port?");
    if (code == CURLE_SSL_CONNECT_ERROR)
        return error_hint(error, "if it speaks plain HTTP, pass --insecure-registry %s",
                          origin->authority);
    return error_hint(error, "check the name, the network and $https_proxy; a site with no public "
                             "access needs 'mirrors' in its settings");
}

/* 520 to 524 are Cloudflare's words for 502 to 504. */
static bool is_transient_status(long status)
{
    return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504) ||
           (status >= 520 && status <= 524);
}

static void accept_answer(Transfer *transfer, long status)
{
    HttpResponse *response = transfer->response;
    curl_off_t retry_after_s = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RETRY_AFTER, &retry_after_s);
    response->status = status;
    response->is_transient = is_transient_status(status);
    response->retry_after_s = MAX(retry_after_s, 0);
    if (transfer->asks_for_range && (status == 400 || status == 416 || status == 501))
        avoid_ranges(transfer);
}

static bool conclude(Transfer *transfer, CURLcode code, const Origin *origin, GError **error)
{
    long status, request_size, proxy_status;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(transfer->curl, CURLINFO_HTTP_CONNECTCODE, &proxy_status);
    curl_easy_getinfo(transfer->curl, CURLINFO_REQUEST_SIZE, &request_size);
    if (request_size > 0 && proxy_status / 100 != 4)
        g_atomic_int_set(&transfer->shared->was_reached, true);

    if (transfer->local_error)
        return error_take(error, &transfer->local_error);
    /* A server that refuses an upload may hang up on the rest of it. */
    if (code == CURLE_OK || (transfer->request->upload && status >= 400)) {
        accept_answer(transfer, status);
        return true;
    }
    /* A server that was never reached is more likely a mistake than a hiccup. */
    transfer->response->is_transient = g_atomic_int_get(&transfer->shared->was_reached) &&
                                       !is_servers_certificate(code) &&
                                       !is_our_certificate(transfer, code);
    return explain_failure(transfer, code, origin, error);
}

bool http_transfer(CURL *curl, HttpShared *shared, const Origin *origin, const HttpRequest *request,
                   HttpResponse *response, GError **error)
{
    const HttpDownload *download = request->download;
    Transfer transfer = {
        request,
        response,
        curl,
        shared,
        .asks_for_range = download && download->delivered && !download->avoids_ranges,
        .moved_at = g_get_monotonic_time(),
    };
    struct curl_slist *headers = list_headers(&transfer);
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer.curl_message);
    set_up_connection(curl, &transfer, origin);
    set_up_bodies(curl, &transfer);

    bool answered = conclude(&transfer, curl_easy_perform(curl), origin, error);
    if (request->upload && response->status / 100 != 2)
        seek_upload(&transfer, 0, SEEK_SET);
    curl_easy_reset(curl);
    curl_slist_free_all(headers);
    return answered;
}
