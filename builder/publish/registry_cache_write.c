#include "builder/publish/registry_cache.h"

#include "builder/inventory/inventory.h"
#include "builder/inventory/layer_scans.h"
#include "builder/layers/excerpt.h"
#include "builder/layers/packing.h"
#include "builder/store/tree_scan.h"
#include "image/config.h"
#include "image/entry.h"
#include "support/credential.h"
#include "support/file.h"

/* A record this large is a layer of its own, which travels again only when it changes. */
#define LARGE_RECORD (128 * KIB)

typedef struct {
    const Store *store;
    Tree *folder;       /* a draft that holds a copy of each record */
    GPtrArray *entries; /* of Entry */
    GPtrArray *blobs;   /* of Descriptor */
    json_t *diff_ids;
} CacheContent;

static void cache_content_clear(CacheContent *content)
{
    tree_unref(content->folder);
    g_ptr_array_unref(content->entries);
    g_ptr_array_unref(content->blobs);
    json_decref(content->diff_ids);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CacheContent, cache_content_clear)

static bool holds_blob(const CacheContent *content, const char *digest)
{
    for (guint i = 0; i < content->blobs->len; i++) {
        if (g_strcmp0(((Descriptor *)content->blobs->pdata[i])->digest.text, digest) == 0)
            return true;
    }
    return false;
}

static void add_blob(CacheContent *content, const Descriptor *blob, const Digest *diff_id)
{
    if (holds_blob(content, blob->digest.text))
        return;
    g_ptr_array_add(content->blobs, descriptor_dup(blob));
    json_array_append_new(content->diff_ids, json_string(diff_id->text));
}

static bool add_record(CacheContent *content, RecordKind kind, const char *hex,
                       const json_t *record, GError **error)
{
    g_autofree char *path = g_build_filename(record_rules[kind].name, hex, NULL);
    if (faccessat(content->folder->fd, path, F_OK, 0) == 0)
        return true;
    g_autoptr(GBytes) bytes = json_to_bytes(record);
    Entry *entry = entry_new(ENTRY_FILE, path);
    entry->mode = 0644;
    entry->size = g_bytes_get_size(bytes);
    g_ptr_array_add(content->entries, entry);
    g_autofree char *folder = tree_dup_host_path(content->folder, record_rules[kind].name);
    return directory_make(folder, error) &&
           file_write(content->folder->fd, path, g_bytes_get_data(bytes, NULL), entry->size, 0644,
                      error);
}

/* A stage that is only copied from may have variables which the image must not. */
static bool sets_private_variable(const json_t *record, const json_t *config)
{
    g_auto(GStrv) variables = json_to_strv(json_object_get(record, "env"));
    g_auto(GStrv) public = config_dup_env(config);
    for (char **variable = variables; *variable; variable++) {
        g_autoptr(GArray) found = credential_find_all(*variable, CREDENTIALS_IN_COMMAND);
        if (found->len && !g_strv_contains((const char *const *)public, *variable))
            return true;
    }
    return false;
}

/* Passes over the keys that have no record. */
static bool add_by_key(CacheContent *content, RecordKind kind, const GArray *keys,
                       const json_t *config, GError **error)
{
    for (guint i = 0; i < keys->len; i++) {
        const Digest *key = &g_array_index(keys, Digest, i);
        json_auto_t *record = store_read_record(content->store, kind, key);
        if (record && !sets_private_variable(record, config) &&
            !add_record(content, kind, digest_get_hex(key), record, error))
            return false;
    }
    return true;
}

/* Searches the store, since a build whose steps were all cached reads none of these. */
static bool add_by_blob(CacheContent *content, RecordKind kind, GError **error)
{
    g_autofree char *folder =
        g_build_filename(store_get_dir(content->store), "records", record_rules[kind].name, NULL);
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, folder, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);
        json_auto_t *record = store_peek_at_record(path);
        json_object_del(record, "inodes"); /* which mean nothing on another host */
        if (holds_blob(content, json_get_text(json_object_get(record, "blob"), "digest")) &&
            !add_record(content, kind, names->pdata[i], record, error))
            return false;
    }
    return true;
}

/* Even a build with no check leaves them, since they spare later copy steps every download. */
static void scan_trees_at_hand(const Host *host, const GArray *trees)
{
    for (guint i = 0; i < trees->len; i++) {
        G_GNUC_UNUSED g_autoptr(GPtrArray) scan =
            inventory_scan_tree_id(host->store, host->jobs, &g_array_index(trees, Digest, i), NULL);
    }
}

static bool make_excerpts(const Host *host, Snapshot *snapshot, const GPtrArray *layers,
                          GError **error)
{
    g_autoptr(GPtrArray) entries = tree_scan(snapshot->tree, error);
    g_autoptr(Compressor) compressor =
        compressor_new((Compression){ COMPRESSION_GZIP, 1 }, host->jobs);
    for (guint i = 0; entries && i < layers->len; i++) {
        const Layer *layer = layers->pdata[i];
        g_autoptr(GPtrArray) own = layer_runs_select(entries, layer->runs);
        if (own && !excerpt_make(host->store, layer->blob, snapshot->tree, own, compressor, error))
            return false;
    }
    return entries != NULL;
}

/* Adds those that exist, and lists in `lacking` the layers that could have one. */
static bool add_excerpts(CacheContent *content, const GPtrArray *layers, GPtrArray *lacking,
                         GError **error)
{
    for (guint i = 0; i < layers->len; i++) {
        const Descriptor *blob = ((Layer *)layers->pdata[i])->blob;
        if (!holds_blob(content, blob->digest.text) || !excerpt_suits(blob))
            continue;
        g_autoptr(Excerpt) excerpt = excerpt_recall(content->store, blob);
        json_auto_t *record = store_read_record(content->store, RECORDS_EXCERPTS, &blob->digest);
        if (!excerpt && lacking)
            g_ptr_array_add(lacking, layers->pdata[i]);
        if (!excerpt || !record)
            continue;
        add_blob(content, excerpt->layer->blob, &excerpt->layer->diff_id);
        if (!add_record(content, RECORDS_EXCERPTS, digest_get_hex(&blob->digest), record, error))
            return false;
    }
    return true;
}

static bool gather_excerpts(CacheContent *content, const Host *host, Snapshot *snapshot,
                            GError **error)
{
    json_auto_t *packings = snapshot_is_empty(snapshot)
                                ? NULL
                                : store_read_record(host->store, RECORDS_LAYERS, &snapshot->id);
    const char *name;
    json_t *list;
    json_object_foreach (packings, name, list) {
        g_autoptr(Packing) packing = packing_recall(host->store, &snapshot->id, name);
        g_autoptr(GPtrArray) lacking = g_ptr_array_new();
        if (packing && !add_excerpts(content, packing->layers, lacking, error))
            return false;
        if (lacking->len && snapshot_open(snapshot, host->store) &&
            (!make_excerpts(host, snapshot, lacking, error) ||
             !add_excerpts(content, lacking, NULL, error)))
            return false;
    }
    return true;
}

static bool gather_records(CacheContent *content, const WorkingImage *working,
                           const json_t *public_config, GError **error)
{
    g_autoptr(GArray) trees = working_image_list_tree_ids(working);
    scan_trees_at_hand(working->host, trees);
    for (guint i = 0; i < working->snapshots->len; i++) {
        if (!gather_excerpts(content, working->host, working->snapshots->pdata[i], error))
            return false;
    }
    for (RecordKind kind = 0; kind < RECORD_KIND_COUNT; kind++) {
        enum RecordTravel travels = record_rules[kind].travels;
        if (travels == TRAVELS_NEVER)
            continue;
        const GArray *keys = travels == TRAVELS_WITH_TREE ? trees : working->used_records[kind];
        if (travels == TRAVELS_WITH_BLOB ? !add_by_blob(content, kind, error)
                                         : !add_by_key(content, kind, keys, public_config, error))
            return false;
    }
    return true;
}

static bool pack_records(CacheContent *content, const GPtrArray *entries, Compressor *compressor,
                         GError **error)
{
    g_autoptr(Layer) layer =
        layer_pack(content->store, content->folder, entries, compressor, NULL, error);
    if (!layer)
        return false;
    layer->blob->annotations = json_pack("{s:s}", REGISTRY_CACHE_RECORDS_ANNOTATION, "true");
    add_blob(content, layer->blob, &layer->diff_id);
    return true;
}

static int compare_record_paths(const void *a, const void *b)
{
    return strcmp((*(Entry *const *)a)->path, (*(Entry *const *)b)->path);
}

static bool pack_all_records(CacheContent *content, unsigned jobs, GError **error)
{
    g_autoptr(Compressor) compressor = compressor_new((Compression){ COMPRESSION_GZIP, 1 }, jobs);
    g_autoptr(GPtrArray) small = g_ptr_array_new();
    g_ptr_array_sort(content->entries, compare_record_paths);
    for (guint i = 0; i < content->entries->len; i++) {
        Entry *entry = content->entries->pdata[i];
        g_autoptr(GPtrArray) alone = g_ptr_array_new();
        g_ptr_array_add(entry->size < LARGE_RECORD ? small : alone, entry);
        if (alone->len && !pack_records(content, alone, compressor, error))
            return false;
    }
    return pack_records(content, small, compressor, error);
}

static Image *assemble_cache(const CacheContent *content, const char *holder, GError **error)
{
    Platform host = platform_of_host();
    json_auto_t *config = config_new(&host);
    json_object_set(json_object_get(config, "rootfs"), "diff_ids", content->diff_ids);
    json_auto_t *annotations = json_pack("{s:s}", CACHE_FORMAT_ANNOTATION, REGISTRY_CACHE_FORMAT);
    BlobSource *blobs = store_blob_source_new(content->store);
    blobs->repository = g_strdup(holder);
    g_autoptr(Image) cache = image_assemble(config, content->blobs, annotations, blobs, error);
    return cache && store_add_bytes(content->store, cache->config_bytes, error)
               ? g_steal_pointer(&cache)
               : NULL;
}

Image *registry_cache_assemble(const GArray *stages, const char *holder, GError **error)
{
    const WorkingImage *goal = g_array_index(stages, CachedStage, 0).working;
    g_auto(CacheContent) content = {
        .store = goal->host->store,
        .folder = tree_draft_new(goal->host->store, error),
        .entries = g_ptr_array_new_with_free_func((GDestroyNotify)entry_free),
        .blobs = descriptor_array_new(),
        .diff_ids = json_array(),
    };
    for (guint i = 0; content.folder && i < stages->len; i++) {
        CachedStage stage = g_array_index(stages, CachedStage, i);
        for (guint j = stage.working->base->layers->len; j < stage.image->layers->len; j++)
            add_blob(&content, stage.image->layers->pdata[j],
                     &g_array_index(stage.image->diff_ids, Digest, j));
        if (!gather_records(&content, stage.working, goal->config, error))
            return NULL;
    }
    return content.folder && pack_all_records(&content, goal->host->jobs, error)
               ? assemble_cache(&content, holder, error)
               : NULL;
}

bool registry_cache_attach(const Image *cache, const Descriptor *subject, Publisher *publisher,
                           GError **error)
{
    json_auto_t *manifest = json_parse_bytes(cache->manifest_bytes, NULL);
    json_object_update_new(manifest, json_pack("{s:s, s:o}", "artifactType", MEDIA_INLINE_CACHE,
                                               "subject", descriptor_to_json(subject)));
    g_autoptr(GBytes) bytes = json_to_bytes(manifest);
    g_autoptr(Graph) graph = graph_load(bytes, NULL, false, error);
    return graph && publisher_attach_graph(publisher, &subject->digest, graph, cache->blobs, error);
}
