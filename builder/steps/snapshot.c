#include "builder/steps/snapshot.h"

#include "builder/store/disk.h"
#include "builder/store/tree_write.h"
#include "support/file.h"
#include "support/parallel.h"

Snapshot *snapshot_commit(const Store *store, Tree *draft, const char *title, GError **error)
{
    g_autoptr(Snapshot) snapshot = g_new0(Snapshot, 1);
    snapshot->title = g_strdup(title);
    if (!draft)
        return g_steal_pointer(&snapshot);

    snapshot->id = tree_fresh_id();
    snapshot->tree = tree_ref(draft);
    return tree_commit(draft, store, &snapshot->id, error) ? g_steal_pointer(&snapshot) : NULL;
}

static GPtrArray *recall_list(const Store *store, const json_t *list)
{
    g_autoptr(GPtrArray) layers = g_ptr_array_new_with_free_func((GDestroyNotify)layer_free);
    size_t i;
    json_t *record;
    json_array_foreach (list, i, record) {
        Layer *layer = layer_recall(store, record);
        if (!layer)
            return NULL;
        g_ptr_array_add(layers, layer);
    }
    return layers->len ? g_steal_pointer(&layers) : NULL;
}

static GPtrArray *recall_any_packing(const Snapshot *snapshot, const Store *store)
{
    json_auto_t *record = store_read_record(store, RECORDS_LAYERS, &snapshot->id);
    const char *packing;
    json_t *list;
    json_object_foreach (record, packing, list) {
        GPtrArray *layers = recall_list(store, list);
        if (layers)
            return layers;
    }
    return NULL;
}

Snapshot *snapshot_recall(const Store *store, const char *id, const char *title)
{
    g_autoptr(Snapshot) snapshot = snapshot_commit(store, NULL, title, NULL);
    if (!*id)
        return g_steal_pointer(&snapshot);
    if (!digest_parse(id, &snapshot->id, NULL))
        return NULL;
    /* With layers to fall back on, a build that reads no file need not look through the tree. */
    tree_mark_used(store, &snapshot->id);
    g_autoptr(GPtrArray) layers = recall_any_packing(snapshot, store);
    return layers || snapshot_open(snapshot, store) ? g_steal_pointer(&snapshot) : NULL;
}

void snapshot_free(Snapshot *snapshot)
{
    if (!snapshot)
        return;
    tree_unref(snapshot->tree);
    g_free(snapshot->title);
    g_free(snapshot);
}

bool snapshot_is_empty(const Snapshot *snapshot)
{
    return !*snapshot->id.text;
}

bool snapshot_open(Snapshot *snapshot, const Store *store)
{
    if (!snapshot->tree)
        snapshot->tree = tree_open(store, &snapshot->id);
    return snapshot->tree != NULL;
}

typedef struct {
    const Store *store;
    Meter *meter;
} Prefetch;

static bool prefetch_layer(void *layer, void *context, GError **error)
{
    const Prefetch *prefetch = context;
    return store_fetch_blob(prefetch->store, NULL, ((Layer *)layer)->blob, prefetch->meter, error);
}

/* The layers make one tree, so they are unpacked in order while the later ones download. */
static bool unpack_layers(const Store *store, const GPtrArray *layers, TreeWriter *writer,
                          GError **error)
{
    uint64_t fetch_size = 0, unpack_size = 0;
    for (guint i = 0; i < layers->len; i++) {
        const Descriptor *blob = ((Layer *)layers->pdata[i])->blob;
        unpack_size += blob->size;
        fetch_size += store_has_blob(store, blob) ? 0 : blob->size;
    }
    if (!disk_check_layers(store, fetch_size, unpack_size, error))
        return false;

    g_autoptr(Meter) unpacked = meter_new("unpacked", unpack_size);
    g_autoptr(Meter) fetched = meter_new("fetched", fetch_size);
    Prefetch prefetch = { store, fetched };
    g_autoptr(JobQueue) queue =
        job_queue_new(STORE_PARALLEL_DOWNLOADS, prefetch_layer, NULL, &prefetch);
    for (guint i = 0; i < layers->len; i++)
        job_queue_take(queue, layers->pdata[i], NULL);
    for (guint i = 0; i < layers->len; i++) {
        Layer *layer = layers->pdata[i];
        /* Waits for the download under way, and meets the same error if that failed. */
        if (!prefetch_layer(layer, &prefetch, error) ||
            !tree_writer_add_layer(writer, store, &layer->blob->digest, &layer->diff_id, unpacked,
                                   error))
            return false;
    }
    return true;
}

bool snapshot_unpack(Snapshot *snapshot, const Store *store, const Rootfs *below, GError **error)
{
    if (snapshot->tree)
        return true;
    auto_fd int lock = store_lock_key(store, &snapshot->id, error);
    if (lock < 0)
        return false;
    if (snapshot_open(snapshot, store))
        return true;

    g_autoptr(GPtrArray) layers = recall_any_packing(snapshot, store);
    if (!layers)
        return error_set(error, ERROR_FAILED, "the layers of '%s' have vanished", snapshot->title);
    g_autoptr(Tree) draft = tree_draft_new(store, error);
    if (!draft)
        return false;
    g_autoptr(TreeWriter) writer = tree_writer_new(draft);
    if (!unpack_layers(store, layers, writer, error)) {
        error_wrap(error, "cannot unpack the cached '%s'", snapshot->title);
        return error_hint(error, "build again with --no-cache");
    }
    if (!tree_writer_finish(writer, below, error) ||
        !tree_commit(draft, store, &snapshot->id, error))
        return false;
    snapshot->tree = g_steal_pointer(&draft);
    return true;
}

GPtrArray *snapshot_recall_layers(const Snapshot *snapshot, const Store *store, const char *packing)
{
    json_auto_t *record = store_read_record(store, RECORDS_LAYERS, &snapshot->id);
    return recall_list(store, json_object_get(record, packing));
}

bool snapshot_record_layers(const Snapshot *snapshot, const Store *store, const char *packing,
                            const GPtrArray *layers, GError **error)
{
    json_auto_t *record = store_read_record(store, RECORDS_LAYERS, &snapshot->id) ?: json_object();
    json_t *list = json_array();
    for (guint i = 0; i < layers->len; i++)
        json_array_append_new(list, layer_to_json(layers->pdata[i]));
    json_object_set_new(record, packing, list);
    return store_write_record(store, RECORDS_LAYERS, &snapshot->id, record, error);
}
