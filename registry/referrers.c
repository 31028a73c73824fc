#include "registry/referrers.h"

#include "image/layout.h"
#include "image/manifest.h"
#include "registry/endpoint.h"

/* NULL if it is anything else. */
static json_t *parse_index(const void *data, size_t length)
{
    g_autoptr(GBytes) bytes = g_bytes_new_static(data, length);
    json_auto_t *index = manifest_parse(bytes, NULL);
    bool is_index = g_strcmp0(json_get_text(index, "mediaType"), MEDIA_OCI_INDEX) == 0 &&
                    json_is_array(json_object_get(index, "manifests"));
    return is_index ? g_steal_pointer(&index) : NULL;
}

static json_t *fetch_index_to_extend(Endpoint *endpoint, const char *tag, GError **error)
{
    g_autofree char *url = g_strconcat("manifests/", tag, NULL);
    g_auto(HttpResponse) response = { 0 };
    if (!endpoint_send(endpoint, &(HttpRequest){ "GET", url, MANIFEST_TYPES }, &response, error)) {
        if (response.status != 404)
            return NULL;
        g_clear_error(error);
        return layout_index_new();
    }
    json_t *index = parse_index(response.body->data, response.body->len);
    if (!index) {
        error_set(error, ERROR_FAILED, "the tag %s holds something other than an OCI index", tag);
        error_hint(error, "this registry needs that tag for the image's referrers; delete it");
    }
    return index;
}

/* Of two clients that do this at once, one loses its entry. The protocol has no cure for that. */
static bool list_under_tag(Endpoint *endpoint, const Digest *subject, GBytes *manifest_bytes,
                           GError **error)
{
    g_autofree char *tag = referrers_dup_tag(subject);
    json_auto_t *index = fetch_index_to_extend(endpoint, tag, error);
    if (!index || !referrers_add(index, manifest_bytes))
        return index != NULL;
    g_autofree char *url = g_strconcat("manifests/", tag, NULL);
    g_autoptr(GBytes) bytes = json_to_bytes(index);
    HttpRequest put = { "PUT", url, .content_type = MEDIA_OCI_INDEX, .body = bytes };
    g_auto(HttpResponse) response = { 0 };
    return endpoint_send(endpoint, &put, &response, error);
}

bool referrers_record(Endpoint *endpoint, GBytes *manifest_bytes, const HttpResponse *answer,
                      GError **error)
{
    json_auto_t *manifest = json_parse_bytes(manifest_bytes, NULL);
    const json_t *named = json_object_get(manifest, "subject");
    /* The header is how a registry says that it keeps the list itself. */
    if (!json_is_object(named) || http_response_get_header(answer, "oci-subject"))
        return true;
    Digest subject;
    if (!digest_parse(json_get_text(named, "digest"), &subject, error))
        return error_wrap(error, "the manifest's subject");
    return list_under_tag(endpoint, &subject, manifest_bytes, error);
}

static bool add_page_of_referrers(const GByteArray *body, void *entries, GError **error)
{
    json_auto_t *index = parse_index(body->data, body->len);
    json_array_extend(entries, json_object_get(index, "manifests"));
    return index || error_set(error, ERROR_NOT_FOUND, "the answer is not an OCI index");
}

json_t *referrers_list(Repository *repository, const Digest *subject, const char *type,
                       GError **error)
{
    g_autoptr(GString) api = g_string_new("referrers/");
    g_string_append(api, subject->text);
    if (type)
        url_add_parameter(api, "artifactType", type);
    g_autofree char *tag = referrers_dup_tag(subject);
    g_autofree char *fallback = g_strconcat("manifests/", tag, NULL);

    json_auto_t *entries = json_array();
    const HttpRequest ways[] = {
        { "GET", api->str, MEDIA_OCI_INDEX, .is_optional_api = true },
        { "GET", fallback, MANIFEST_TYPES },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(ways); i++) {
        g_autoptr(GError) failure = NULL;
        if (repository_read_pages(repository, &ways[i], add_page_of_referrers, entries, &failure))
            break;
        if (!error_is(failure, ERROR_NOT_FOUND)) {
            error_take(error, &failure);
            return NULL;
        }
    }
    return g_steal_pointer(&entries);
}
