#include "registry/repository.h"

#include <string.h>

#include "image/manifest.h"
#include "registry/endpoint.h"
#include "support/text.h"

enum {
    TAGS_PER_PAGE = 1000, /* ECR refuses more */
    MOST_PAGES = 2500,
    MOST_TAGS = 250000,
};

typedef struct {
    Endpoint *endpoint;
    int has_served; /* atomic */
    int is_down;    /* atomic */
} Mirror;

struct Repository {
    char *name;
    Endpoint *origin;
    GArray *mirrors; /* of Mirror */
    GMutex lock;
    GHashTable *suppliers; /* a request's URL -> the Mirror that it last went to, or NULL */
};

/* `address` is [SCHEME://]HOST[/PREFIX]. */
static Endpoint *open_mirror(const char *address, const Reference *reference,
                             const Network *network, GError **error)
{
    g_autoptr(GRegex) form = g_regex_new(
        "^(?:(https?)://)?([^/@]+)(?:/v2(?=/|$))?((?:/[\\w.-]+)*)/*$", G_REGEX_RAW, 0, NULL);
    g_auto(GStrv) parts = g_regex_split(form, address, 0);
    g_autofree char *host = g_strv_length(parts) > 3 ? reference_normalize_host(parts[2]) : NULL;
    if (!host || !reference_is_host(host)) {
        error_set(error, ERROR_USAGE, "a mirror of %s is not HOST[:PORT][/PREFIX]",
                  reference->host);
        error_hint(error, "a mirror's credentials come from 'cukiln login', not its address");
        return NULL;
    }
    g_autofree char *rooted_path = g_strconcat(parts[3], "/", reference->path, NULL);
    Endpoint *mirror =
        endpoint_new(*parts[1] ? parts[1] : NULL, host, rooted_path + 1, "pull", network, error);
    /* A prefix already says whose images these are. */
    if (mirror && !*parts[3])
        mirror->upstream = g_strdup(reference->host);
    return mirror;
}

/* The user may have written "index.docker.io", or used capitals. */
static const char *const *find_mirrors(const Network *network, const char *host)
{
    g_autoptr(GList) names = g_hash_table_get_keys(network->mirrors);
    for (GList *name = names; name; name = name->next) {
        g_autofree char *normal = reference_normalize_host(name->data);
        if (g_str_equal(normal, host) && !g_hash_table_contains(network->mirrors, host))
            return network_get_mirrors(network, name->data);
    }
    return network_get_mirrors(network, host);
}

Repository *repository_open(const Reference *reference, const Network *network, GError **error)
{
    g_autoptr(Repository) repository = g_atomic_rc_box_new0(Repository);
    repository->name = reference_dup_repository(reference);
    repository->mirrors = g_array_new(FALSE, FALSE, sizeof(Mirror));
    g_mutex_init(&repository->lock);
    repository->suppliers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (const char *const *address = find_mirrors(network, reference->host); *address; address++) {
        Mirror mirror = { open_mirror(*address, reference, network, error) };
        if (!mirror.endpoint)
            return NULL;
        g_array_append_val(repository->mirrors, mirror);
    }
    repository->origin =
        endpoint_new(NULL, reference->host, reference->path, "pull", network, error);
    return repository->origin ? g_steal_pointer(&repository) : NULL;
}

static void repository_clear(void *data)
{
    Repository *repository = data;
    g_free(repository->name);
    endpoint_free(repository->origin);
    for (guint i = 0; i < repository->mirrors->len; i++)
        endpoint_free(g_array_index(repository->mirrors, Mirror, i).endpoint);
    g_array_unref(repository->mirrors);
    g_mutex_clear(&repository->lock);
    g_hash_table_unref(repository->suppliers);
}

void repository_unref(Repository *repository)
{
    if (repository)
        g_atomic_rc_box_release_full(repository, repository_clear);
}

static void give_up_on_mirror(Mirror *mirror, const GError *error)
{
    const char *hint = error_get_hint(error);
    if (g_atomic_int_compare_and_exchange(&mirror->is_down, false, true))
        progress_warn("skipping the mirror %s: %s%s%s", mirror->endpoint->host, error->message,
                      hint ? "; " : "", hint ?: "");
}

static void note_supplier(Repository *repository, const char *url, Mirror *mirror)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&repository->lock);
    g_hash_table_insert(repository->suppliers, g_strdup(url), mirror);
}

/* False if it was the origin that answered. */
static bool give_up_on_supplier(Repository *repository, const char *url, const GError *damage)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&repository->lock);
    Mirror *mirror = g_hash_table_lookup(repository->suppliers, url);
    if (mirror)
        give_up_on_mirror(mirror, damage);
    return g_hash_table_remove(repository->suppliers, url) && mirror;
}

/* Until it has served, a mirror is not worth a long wait. */
static bool ask_mirror(Mirror *mirror, const HttpRequest *request, HttpResponse *response,
                       GError **error)
{
    if (g_atomic_int_get(&mirror->has_served))
        return endpoint_send(mirror->endpoint, request, response, error);
    if (!endpoint_send_briefly(mirror->endpoint, request, response, error))
        return false;
    g_atomic_int_set(&mirror->has_served, true);
    return true;
}

/* Asks each mirror and then the origin. Gives the one that answered. */
static Endpoint *ask_servers(Repository *repository, const HttpRequest *request,
                             HttpResponse *response, GError **error)
{
    g_autoptr(GError) absence = NULL;
    for (guint i = 0; i < repository->mirrors->len; i++) {
        Mirror *mirror = &g_array_index(repository->mirrors, Mirror, i);
        if (g_atomic_int_get(&mirror->is_down))
            continue;
        g_autoptr(GError) failure = NULL;
        note_supplier(repository, request->url, mirror);
        if (ask_mirror(mirror, request, response, &failure))
            return mirror->endpoint;
        if (request->download && request->download->sink_failed) {
            error_take(error, &failure);
            return NULL;
        }
        if (!error_is(failure, ERROR_NOT_FOUND))
            give_up_on_mirror(mirror, failure);
        else if (!absence)
            absence = g_steal_pointer(&failure);
    }
    g_autoptr(GError) failure = NULL;
    note_supplier(repository, request->url, NULL);
    if (endpoint_send(repository->origin, request, response, &failure))
        return repository->origin;
    /* At a site that cannot reach the origin, the mirror has the last word. */
    if (absence && !http_client_was_heard(repository->origin->http)) {
        error_set(error, ERROR_NOT_FOUND, "the mirror %s, and %s", absence->message,
                  failure->message);
        error_hint(error, "check the name and the tag, and that the mirror has them");
    } else {
        error_take(error, &failure);
    }
    return NULL;
}

typedef struct {
    GHashTable *tags;
    char *last; /* of the latest page, if that was full, so that another may follow it */
} TagList;

static bool add_page_of_tags(const GByteArray *body, void *context, GError **error)
{
    TagList *list = context;
    json_auto_t *page = json_parse(body->data, body->len, error);
    const json_t *entries = json_object_get(page, "tags");
    guint earlier = g_hash_table_size(list->tags);
    if (earlier + json_array_size(entries) > MOST_TAGS)
        return error_set(error, ERROR_FAILED, "it has more than the limit of %d tags", MOST_TAGS);

    /* Some registries list nulls and digests among the tags. */
    g_auto(GStrv) listed = json_to_strv(entries);
    const char *last = NULL;
    for (char **tag = listed; *tag; tag++) {
        if (reference_is_tag(*tag)) {
            g_hash_table_add(list->tags, g_strdup(*tag));
            last = *tag;
        }
    }
    /* One that ignores `last` sends the same page again. */
    bool is_new = g_hash_table_size(list->tags) - earlier > TAGS_PER_PAGE / 2;
    text_assign(&list->last, is_new && json_array_size(entries) == TAGS_PER_PAGE ? last : NULL);
    return page != NULL;
}

static char *dup_next_link(const HttpResponse *response)
{
    g_autoptr(GRegex) next =
        g_regex_new("<([^>]*)>[^,]*;\\s*rel=\"?next\\b", G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    const char *links = http_response_get_header(response, "link") ?: "";
    return g_regex_match(next, links, 0, &match) ? g_match_info_fetch(match, 1) : NULL;
}

bool repository_read_pages(Repository *repository, const HttpRequest *first, PageReader read_page,
                           void *context, GError **error)
{
    g_auto(HttpResponse) response = { 0 };
    Endpoint *server = ask_servers(repository, first, &response, error);
    if (!server)
        return false;
    for (int page = 1; page <= MOST_PAGES; page++) {
        if (!read_page(response.body, context, error))
            return false;
        g_autofree char *link = dup_next_link(&response);
        if (!link)
            return true;
        g_autofree char *next = url_resolve(response.url, link, error);
        if (!next ||
            !endpoint_send(server, &(HttpRequest){ "GET", next, first->accept }, &response, error))
            return false;
    }
    return error_set(error, ERROR_FAILED, "the list runs past %d pages", MOST_PAGES);
}

/* A registry need not link to the next page. */
static bool read_tags(Repository *repository, GHashTable *tags, GError **error)
{
    TagList list = { tags };
    bool is_read;
    do {
        g_autoptr(GString) url = g_string_new(NULL);
        g_string_printf(url, "tags/list?n=%d", TAGS_PER_PAGE);
        if (list.last)
            url_add_parameter(url, "last", list.last);
        is_read = repository_read_pages(repository, &(HttpRequest){ "GET", url->str },
                                        add_page_of_tags, &list, error);
    } while (is_read && list.last);
    g_free(list.last);
    return is_read;
}

GPtrArray *repository_list_tags(Repository *repository, GError **error)
{
    g_autoptr(GHashTable) found = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (!read_tags(repository, found, error)) {
        error_wrap(error, "cannot list the tags of %s", repository->name);
        return NULL;
    }
    GPtrArray *tags = text_array_new();
    g_autoptr(GList) names = g_hash_table_get_keys(found);
    for (GList *name = names; name; name = name->next)
        g_ptr_array_add(tags, g_strdup(name->data));
    text_array_sort(tags);
    return tags;
}

static char *dup_manifest_url(const char *version)
{
    return g_strconcat("manifests/", version, NULL);
}

static bool ask_for_manifest(Repository *repository, const char *method, const char *version,
                             HttpResponse *response, GError **error)
{
    g_autofree char *url = dup_manifest_url(version);
    HttpRequest request = { method, url, MANIFEST_TYPES, .largest_answer = LARGEST_DOCUMENT };
    return ask_servers(repository, &request, response, error);
}

/* Without its parameters. */
static char *dup_content_type(const HttpResponse *response)
{
    const char *header = http_response_get_header(response, "content-type") ?: "";
    return g_ascii_strdown(header, (gssize)strcspn(header, "; \t"));
}

/* Static servers send types such as text/plain, which say nothing either way. */
static bool check_content_type(const HttpResponse *response, GError **error)
{
    g_autofree char *served = dup_content_type(response);
    json_auto_t *manifest = json_parse(response->body->data, response->body->len, NULL);
    const char *stated = json_get_text(manifest, "mediaType") ?: served;
    if (!media_is_manifest_or_index(served) || g_str_equal(stated, served))
        return true;
    error_set(error, ERROR_FAILED, "the manifest was served as %s, but its mediaType differs",
              served);
    return error_hint(error, "tools would disagree on what it is; push the image again");
}

/* NULL where the answer to a HEAD does not say it all. */
static Descriptor *descriptor_from_headers(const HttpResponse *response)
{
    g_autofree char *type = dup_content_type(response);
    const char *length = http_response_get_header(response, "content-length") ?: "";
    Digest digest;
    guint64 size;
    if (!media_is_manifest_or_index(type) ||
        !g_ascii_string_to_unsigned(length, 10, 1, LARGEST_DOCUMENT, &size, NULL) ||
        !digest_parse(http_response_get_header(response, "docker-content-digest"), &digest, NULL))
        return NULL;
    return descriptor_new(type, &digest, size);
}

Descriptor *repository_resolve(Repository *repository, const char *version, GError **error)
{
    g_auto(HttpResponse) response = { 0 };
    bool answered = ask_for_manifest(repository, "HEAD", version, &response, error);
    /* Only a GET's answer can say why it is refused. */
    if (!answered && response.status != 400 && response.status != 403 && response.status != 405)
        return NULL;
    g_clear_error(error);
    g_autoptr(Descriptor) named = answered ? descriptor_from_headers(&response) : NULL;
    if (named && (reference_is_tag(version) || g_str_equal(named->digest.text, version)))
        return g_steal_pointer(&named);

    g_autoptr(GBytes) bytes = repository_read_manifest(repository, version, error);
    json_auto_t *manifest = bytes ? manifest_parse(bytes, error) : NULL;
    return manifest ? descriptor_of_bytes(json_get_text(manifest, "mediaType"), bytes) : NULL;
}

GBytes *repository_read_manifest(Repository *repository, const char *version, GError **error)
{
    g_auto(HttpResponse) response = { 0 };
    if (!ask_for_manifest(repository, "GET", version, &response, error))
        return NULL;
    Digest actual = digest_of_data(response.body->data, response.body->len);
    if (!reference_is_tag(version) && !g_str_equal(actual.text, version)) {
        g_autofree char *url = dup_manifest_url(version);
        g_autoptr(GError) damage = NULL;
        error_set(&damage, ERROR_DAMAGED, "digest mismatch: expected the manifest %s, got %s",
                  version, actual.text);
        if (give_up_on_supplier(repository, url, damage))
            return repository_read_manifest(repository, version, error);
        error_take(error, &damage);
        error_hint(error, "the registry or a proxy has altered it");
        return NULL;
    }
    if (!check_content_type(&response, error))
        return NULL;
    return g_byte_array_free_to_bytes(g_steal_pointer(&response.body));
}

typedef struct {
    BlobSource source;
    Repository *repository;
} RemoteBlobs;

static char *dup_blob_url(const Descriptor *blob)
{
    return g_strconcat("blobs/", blob->digest.text, NULL);
}

static bool read_remote_blob(BlobSource *source, const Descriptor *blob, Sink *sink, GError **error)
{
    Repository *repository = ((RemoteBlobs *)source)->repository;
    if (media_is_manifest_or_index(blob->media_type)) {
        g_autoptr(GBytes) bytes = repository_read_manifest(repository, blob->digest.text, error);
        return bytes &&
               sink_write(sink, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), error);
    }
    g_autofree char *url = dup_blob_url(blob);
    HttpRequest request = { "GET", url, .download = &(HttpDownload){ sink } };
    g_auto(HttpResponse) response = { 0 };
    return ask_servers(repository, &request, &response, error);
}

static bool drop_mirror(BlobSource *source, const Descriptor *blob, const GError *damage)
{
    g_autofree char *url = dup_blob_url(blob);
    return give_up_on_supplier(((RemoteBlobs *)source)->repository, url, damage);
}

static void clear_remote_blobs(BlobSource *source)
{
    repository_unref(((RemoteBlobs *)source)->repository);
}

BlobSource *repository_blob_source_new(Repository *repository)
{
    RemoteBlobs *self = g_new0(RemoteBlobs, 1);
    *self = (RemoteBlobs){ { read_remote_blob, clear_remote_blobs, drop_mirror,
                             g_strdup(repository->name) },
                           g_atomic_rc_box_acquire(repository) };
    return &self->source;
}
