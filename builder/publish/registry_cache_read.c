#include "builder/publish/registry_cache.h"

#include "builder/pull/locate.h"
#include "builder/store/remote.h"
#include "image/layer_read.h"
#include "support/file.h"
#include "support/text.h"

/* The records are held in memory until all have been found sound. */
#define MOST_RECORD_BYTES (128 * MIB)
enum {
    MOST_RECORDS = 10000
};

static bool step_is_sound(G_GNUC_UNUSED const Digest *key, json_t *record)
{
    const char *tree = json_get_text(record, "tree");
    const json_t *env = json_object_get(record, "env");
    g_auto(GStrv) settings = json_to_strv(env);
    Digest id;
    return tree && (!*tree || (digest_parse(tree, &id, NULL) && tree_id_is_fresh(&id))) &&
           (!env || json_is_null(env) ||
            (json_is_array(env) && g_strv_length(settings) == json_array_size(env)));
}

static bool layer_is_sound(G_GNUC_UNUSED const Digest *key, json_t *record)
{
    g_autoptr(Descriptor) blob = descriptor_from_json(json_object_get(record, "blob"), NULL);
    Digest diff_id;
    return blob && digest_parse(json_get_text(record, "diff_id"), &diff_id, NULL) &&
           g_strv_contains(STRINGS(MEDIA_OCI_LAYER_GZIP, MEDIA_OCI_LAYER_ZSTD), blob->media_type);
}

/* Under the ID of a base's tree, the layers would come to stand for that base. */
static bool packings_are_sound(const Digest *key, json_t *record)
{
    const char *packing;
    json_t *layers, *layer;
    json_object_foreach (record, packing, layers) {
        size_t i;
        json_array_foreach (layers, i, layer) {
            if (!layer_is_sound(key, layer))
                return false;
        }
    }
    return tree_id_is_fresh(key);
}

/* scan_from_record() checks the rest, if the scan is ever needed. */
static bool scan_is_sound(G_GNUC_UNUSED const Digest *key, json_t *record)
{
    return json_get_text(record, "scan");
}

static bool import_is_sound(G_GNUC_UNUSED const Digest *key, json_t *record)
{
    return json_get_text(record, "fingerprint") &&
           json_is_object(json_object_get(record, "output"));
}

/* Each of these says whether the store's own record stays as it is, in place of the cache's. */

static bool own_step_holds(const Store *store, json_t *own, G_GNUC_UNUSED json_t *cached)
{
    const char *tree = json_get_text(own, "tree");
    g_autoptr(Snapshot) snapshot = tree ? snapshot_recall(store, tree, "") : NULL;
    return snapshot != NULL;
}

static bool own_layer_holds(const Store *store, json_t *own, G_GNUC_UNUSED json_t *cached)
{
    g_autoptr(Layer) layer = layer_recall(store, own);
    return layer != NULL;
}

/* Both are of the same tree, so `cached` takes in the packings that it lacks. */
static bool own_packings_hold(G_GNUC_UNUSED const Store *store, json_t *own, json_t *cached)
{
    json_object_update_missing(cached, own);
    return json_equal(own, cached);
}

static bool own_is_as_new(G_GNUC_UNUSED const Store *store, json_t *own, json_t *cached)
{
    return json_get_integer(own, "format") >= json_get_integer(cached, "format");
}

/* Layers come before steps, since whether a step holds depends on them. */
static const struct {
    const char *name;
    bool (*is_sound)(const Digest *key, json_t *record);
    bool (*own_holds)(const Store *store, json_t *own, json_t *cached);
} kinds[] = {
    { RECORDS_LAYERS, packings_are_sound, own_packings_hold },
    { RECORDS_PARTS, layer_is_sound, own_layer_holds },
    { RECORDS_SCANS, scan_is_sound, own_is_as_new },
    { RECORDS_IMPORTS, import_is_sound, own_is_as_new },
    { RECORDS_STEPS, step_is_sound, own_step_holds },
};

typedef struct {
    json_t *records; /* kind -> key -> record */
    unsigned count;
    uint64_t size;
} Intake;

static bool refuse_excess(GError **error)
{
    return error_set(error, ERROR_FAILED, "it is over the limit of %d records and %s", MOST_RECORDS,
                     size_format(MOST_RECORD_BYTES).text);
}

static bool take_record(const Entry *entry, Source *content, void *context, GError **error)
{
    Intake *intake = context;
    if (++intake->count > MOST_RECORDS || entry->size > MOST_RECORD_BYTES - intake->size)
        return refuse_excess(error);
    intake->size += entry->size;

    g_auto(GStrv) parts = g_strsplit(entry->path, "/", 2);
    g_autofree char *key_text = g_strconcat("sha256:", *parts ? parts[1] : NULL, NULL);
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_autoptr(Sink) sink = sink_bytes_new(bytes, entry->size);
    if (entry->kind == ENTRY_FILE && !source_copy(content, sink, error))
        return false;
    json_auto_t *record = json_parse(bytes->data, bytes->len, NULL);
    Digest key;
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        if (g_strcmp0(parts[0], kinds[i].name) == 0 && digest_parse(key_text, &key, NULL) &&
            json_is_object(record) && kinds[i].is_sound(&key, record)) {
            json_object_set(json_ensure_object(intake->records, kinds[i].name), key.text, record);
            return true;
        }
    }
    g_autofree char *name = text_make_printable(entry->path);
    return error_set(error, ERROR_FAILED, "'%.100s' in it is not a valid record", name);
}

static bool take_records(const Store *store, const Image *cache, guint index, Intake *intake,
                         GError **error)
{
    const Descriptor *blob = cache->layers->pdata[index];
    if (blob->size > MOST_RECORD_BYTES)
        return refuse_excess(error);
    if (!store_fetch_blob(store, cache->blobs, blob, NULL, error))
        return false;
    g_autofree char *path = store_dup_blob_path(store, &blob->digest);
    auto_fd int fd = file_open(AT_FDCWD, path, O_RDONLY, error);
    g_autoptr(Source) file = source_fd_new(fd, path);
    return fd >= 0 && layer_read(file, &g_array_index(cache->diff_ids, Digest, index), take_record,
                                 intake, error);
}

static bool adopt_records(const Store *store, json_t *records, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        const char *text;
        json_t *record;
        json_object_foreach (json_object_get(records, kinds[i].name), text, record) {
            Digest key;
            if (!digest_parse(text, &key, error))
                return false;
            json_auto_t *own = store_read_record(store, kinds[i].name, &key);
            if (!(own && kinds[i].own_holds(store, own, record)) &&
                !store_write_record(store, kinds[i].name, &key, record, error))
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
        return error_hint(error, "name what --cache-to wrote");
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
    Intake intake = { records };
    g_autoptr(GPtrArray) layers = g_ptr_array_new();
    for (guint i = 0; i < cache->layers->len; i++) {
        Descriptor *blob = cache->layers->pdata[i];
        if (!json_get_text(blob->annotations, REGISTRY_CACHE_RECORDS_ANNOTATION))
            g_ptr_array_add(layers, blob);
        else if (!take_records(host->store, cache, i, &intake, error))
            return false;
    }
    remote_take_offer(host->store, address->text, g_steal_pointer(&cache->blobs), layers);
    size_t steps = json_object_size(json_object_get(records, RECORDS_STEPS));
    progress_note("it has %zu step%s", steps, steps == 1 ? "" : "s");
    return adopt_records(host->store, records, error);
}

void registry_cache_read(const Host *host, const Address *address)
{
    progress_step("cache %s", address->text);
    g_autoptr(GError) error = NULL;
    g_autoptr(Image) cache = locate_image(host, address, NULL, &error);
    if (!cache || !open_cache(host, address, cache, &error)) {
        const char *hint = error_get_hint(error);
        progress_warn("building without the cache '%s': %s%s%s", address->text, error->message,
                      hint ? "; " : "", hint ?: "");
    }
    /* Only what the build itself goes on to use belongs in the next cache. */
    store_forget_used_records(host->store);
}

Address *registry_cache_address_parse(const char *text, GError **error)
{
    if (g_str_has_prefix(text, "type=")) {
        error_set(error, ERROR_USAGE, "'%s' is BuildKit's way to name a cache", text);
        error_hint(error, "give the reference alone, or oci:DIR[:TAG] for a folder");
        return NULL;
    }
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
