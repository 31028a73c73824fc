#include "builder/publish/registry_cache.h"

#include "builder/install/packed_packages.h"
#include "builder/layers/weights.h"
#include "builder/pull/locate.h"
#include "builder/store/remote.h"
#include "image/manifest.h"
#include "registry/referrers.h"
#include "support/file.h"
#include "support/text.h"

/* The records are held in memory until all have been found valid. */
#define MOST_RECORD_BYTES (128 * MIB)
enum {
    MOST_RECORDS = 10000
};

/* Whether the store's own record stays as it is, in place of the cache's. */
static bool own_record_holds(const Store *store, RecordKind kind, json_t *own, json_t *cached)
{
    enum RecordNeed need = record_rules[kind].needs;
    if (need == NEEDS_TREE) {
        const char *tree = json_get_text(own, "tree");
        g_autoptr(Snapshot) snapshot = tree ? snapshot_recall(store, tree, "") : NULL;
        return snapshot != NULL;
    }
    if (need == NEEDS_BLOB) {
        g_autoptr(Layer) layer = layer_recall(store, own);
        return layer != NULL;
    }
    if (need == NEEDS_PACKING) {
        /* Both are of the same tree, so `cached` takes in the packings that it lacks. */
        json_object_update_missing(cached, own);
        return json_equal(own, cached);
    }
    return json_get_integer(own, "format") >= json_get_integer(cached, "format");
}

typedef struct {
    json_t *records; /* kind -> key -> record */
    unsigned count;
    uint64_t size;
} Received;

static bool refuse_excess(GError **error)
{
    return error_set(error, ERROR_FAILED, "it is over the limit of %d records and %s", MOST_RECORDS,
                     size_format(MOST_RECORD_BYTES).text);
}

static bool take_record(const Entry *entry, Source *content, void *context, GError **error)
{
    Received *received = context;
    if (++received->count > MOST_RECORDS || entry->size > MOST_RECORD_BYTES - received->size)
        return refuse_excess(error);
    received->size += entry->size;

    g_auto(GStrv) parts = g_strsplit(entry->path, "/", 2);
    g_autofree char *key_text = g_strconcat("sha256:", *parts ? parts[1] : NULL, NULL);
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_autoptr(Sink) sink = sink_bytes_new(bytes, entry->size);
    if (entry->kind == ENTRY_FILE && !source_copy(content, sink, error))
        return false;
    json_auto_t *record = json_parse(bytes->data, bytes->len, NULL);
    Digest key;
    const RecordRules *rules = record_rules_find(parts[0]);
    if (rules && rules->travels != TRAVELS_NEVER && digest_parse(key_text, &key, NULL) &&
        json_is_object(record) && rules->is_valid(&key, record)) {
        json_object_set(json_ensure_object(received->records, rules->name), key.text, record);
        return true;
    }
    g_autofree char *name = text_make_printable(entry->path);
    return error_set(error, ERROR_FAILED, "'%.100s' in it is not a valid record", name);
}

static bool take_records(const Store *store, const Image *cache, guint index, Received *received,
                         GError **error)
{
    const Descriptor *blob = cache->layers->pdata[index];
    if (blob->size > MOST_RECORD_BYTES)
        return refuse_excess(error);
    return store_fetch_blob(store, cache->blobs, blob, NULL, error) &&
           store_read_layer(store, &blob->digest, &g_array_index(cache->diff_ids, Digest, index),
                            NULL, take_record, received, error);
}

static bool adopt_records(const Store *store, json_t *records, GError **error)
{
    for (RecordKind kind = 0; kind < RECORD_KIND_COUNT; kind++) {
        const char *text;
        json_t *record;
        json_object_foreach (json_object_get(records, record_rules[kind].name), text, record) {
            Digest key;
            if (!digest_parse(text, &key, error))
                return false;
            json_auto_t *own = store_read_record(store, kind, &key);
            if (!(own && own_record_holds(store, kind, own, record)) &&
                !store_write_record(store, kind, &key, record, error))
                return false;
        }
    }
    return true;
}

static bool check_cache_format(const Image *cache, GError **error)
{
    const char *format = json_get_text(cache->annotations, CACHE_FORMAT_ANNOTATION);
    if (!format) {
        error_set(error, ERROR_FAILED, "it is an image, and not a cache");
        return error_hint(
            error, "name what --cache-to wrote, or build the image with --cache-to type=inline");
    }
    g_autofree char *shown = text_make_printable(format);
    return g_str_equal(format, REGISTRY_CACHE_FORMAT) ||
           error_set(error, ERROR_FAILED, "it has format %.20s, and this cukiln reads format %s",
                     shown, REGISTRY_CACHE_FORMAT);
}

static bool open_cache(const Host *host, const Address *address, Image *cache, GError **error)
{
    if (!check_cache_format(cache, error))
        return false;
    json_auto_t *records = json_object();
    Received received = { records };
    g_autoptr(GPtrArray) layers = g_ptr_array_new();
    for (guint i = 0; i < cache->layers->len; i++) {
        Descriptor *blob = cache->layers->pdata[i];
        if (!json_get_text(blob->annotations, REGISTRY_CACHE_RECORDS_ANNOTATION))
            g_ptr_array_add(layers, blob);
        else if (!take_records(host->store, cache, i, &received, error))
            return false;
    }
    remote_take_offer(host->store, address->text, g_steal_pointer(&cache->blobs), layers);
    json_t *steps = json_object_get(records, record_rules[RECORDS_STEPS].name), *step;
    progress_note("it has %zu step%s", json_object_size(steps),
                  json_object_size(steps) == 1 ? "" : "s");
    const char *key;
    json_object_foreach (steps, key, step)
        json_object_update_new(json_ensure_object(records, record_rules[RECORDS_PACKED].name),
                               packed_packages_index(step));
    return adopt_records(host->store, records, error);
}

/* weights_search() makes use of such an image. */
static bool is_image_with_weights(const Image *image)
{
    for (guint i = 0; i < image->layers->len; i++) {
        if (json_get_text(((Descriptor *)image->layers->pdata[i])->annotations,
                          WEIGHTS_KEY_ANNOTATION))
            return !json_get_text(image->annotations, CACHE_FORMAT_ANNOTATION);
    }
    return false;
}

/* The one that was last attached to an image in a registry, or NULL. */
static Image *find_inline_cache(const Host *host, const Image *image)
{
    Repository *repository = locate_get_repository(image);
    if (!repository || json_get_text(image->annotations, CACHE_FORMAT_ANNOTATION))
        return NULL;
    json_auto_t *entries = referrers_list(repository, &image->pin, MEDIA_INLINE_CACHE, NULL);
    for (size_t i = json_array_size(entries); i-- > 0;) {
        const json_t *entry = json_array_get(entries, i);
        Digest digest;
        if (g_strcmp0(json_get_text(entry, "artifactType"), MEDIA_INLINE_CACHE) == 0 &&
            digest_parse(json_get_text(entry, "digest"), &digest, NULL))
            return locate_in_repository(host, repository, digest.text, NULL, NULL);
    }
    return NULL;
}

void registry_cache_read(const Host *host, const Address *address)
{
    progress_step("cache %s", address->text);
    g_autoptr(GError) error = NULL;
    g_autoptr(Image) named = locate_image(host, address, PLATFORM_ANY, &error);
    g_autoptr(Image) cache = named ? find_inline_cache(host, named) ?: image_share(named) : NULL;
    if (cache && is_image_with_weights(cache)) {
        progress_note("it is an image, so only its weights can be reused");
    } else if (!cache || !open_cache(host, address, cache, &error)) {
        const char *hint = error_get_hint(error);
        progress_warn("building without the cache '%s': %s%s%s", address->text, error->message,
                      hint ? "; " : "", hint ?: "");
    }
}

Address *registry_cache_address_parse(const char *text, GError **error)
{
    g_autoptr(Address) address = address_parse(text, NULL, error);
    if (address && !address->reference && address->kind != ADDRESS_OCI_LAYOUT) {
        error_set(error, ERROR_USAGE, "'%s' cannot hold a cache", text);
        error_hint(error, "give a registry's HOST/NAME[:TAG], or oci:DIR[:TAG]");
        return NULL;
    }
    if (address && address->reference)
        address->kind = ADDRESS_REGISTRY;
    return g_steal_pointer(&address);
}
