#include "builder/publish/publish.h"

#include "builder/pull/names.h"
#include "builder/store/remote.h"
#include "registry/push.h"
#include "support/file.h"
#include "support/parallel.h"
#include "support/text.h"

enum {
    PARALLEL_UPLOADS = 4
};

struct Publisher {
    const Host *host;
    GPtrArray *destinations; /* of Destination */
    GPtrArray *referrers;
    const Reference *name;
    json_t *replaced_layers;
    JobQueue *queue;
    int cancelled; /* atomic */

    GMutex lock;       /* over the rest */
    GHashTable *added; /* digests */
    Meter *meter;      /* made with the first transfer, which its rate counts from */
    uint64_t pushed_bytes;
};

typedef struct {
    BlobSource source; /* `origin`, for as long as the publisher is not cancelled */
    Publisher *publisher;
    Descriptor *blob;
    BlobSource *origin;
} BlobTransfer;

static bool is_registry(const Address *address)
{
    return address->reference != NULL;
}

static bool blame_destination(const Address *address, GError **error)
{
    return error_wrap(error, "cannot %s '%s'", is_registry(address) ? "push to" : "write",
                      address->text);
}

typedef struct {
    Sink sink;
    const Publisher *publisher;
} GuardSink;

static bool write_unless_cancelled(Sink *sink, const void *data, size_t length, GError **error)
{
    if (g_atomic_int_get(&((GuardSink *)sink)->publisher->cancelled))
        return error_set(error, ERROR_FAILED, "cancelled");
    return sink_write(sink->next, data, length, error);
}

static bool read_from_origin(BlobSource *source, const Descriptor *blob, Sink *sink, GError **error)
{
    const BlobTransfer *transfer = (BlobTransfer *)source;
    if (!transfer->origin)
        return error_set(error, ERROR_NOT_FOUND, "the store lacks %s", blob->digest.text);
    GuardSink guard = { { write_unless_cancelled, .next = sink }, transfer->publisher };
    return transfer->origin->read(transfer->origin, blob, &guard.sink, error);
}

static bool drop_origin_server(BlobSource *source, const Descriptor *blob, const GError *damage)
{
    return blob_source_recover(((BlobTransfer *)source)->origin, blob, damage);
}

static Meter *count_transfer(Publisher *publisher, const Destination *destination, uint64_t size)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&publisher->lock);
    if (!publisher->meter)
        publisher->meter = meter_new("sent", 0);
    meter_grow(publisher->meter, size);
    if (is_registry(destination->address))
        publisher->pushed_bytes += size;
    return publisher->meter;
}

static bool send_to(BlobTransfer *transfer, Destination *destination,
                    const char *const *repositories, GError **error)
{
    const Descriptor *blob = transfer->blob;
    bool found = false;
    if (destination->find_blob &&
        !destination->find_blob(destination, blob, repositories, &found, error))
        return false;
    if (found)
        return true;

    const Store *store = transfer->publisher->host->store;
    if (!store_fetch_blob(store, &transfer->source, blob, NULL, error))
        return error_wrap(error, "cannot fetch %s", blob->digest.text);
    if (!destination->put_blob)
        return true;
    g_autofree char *path = store_dup_blob_path(store, &blob->digest);
    auto_fd int fd = file_open(AT_FDCWD, path, O_RDONLY, error);
    Meter *meter = count_transfer(transfer->publisher, destination, blob->size);
    return fd >= 0 && destination->put_blob(destination, blob, fd, meter, error);
}

/* One destination after another, so that the later ones can mount from the earlier. */
static bool send_everywhere(BlobTransfer *transfer, GError **error)
{
    const GPtrArray *destinations = transfer->publisher->destinations;
    g_auto(GStrv) repositories =
        remote_list_repositories(transfer->publisher->host->store, transfer->blob);
    strv_append(&repositories, transfer->origin ? transfer->origin->repository : NULL);
    for (guint i = 0; i < destinations->len; i++) {
        Destination *destination = destinations->pdata[i];
        if (!send_to(transfer, destination, (const char *const *)repositories, error))
            return blame_destination(destination->address, error);
        if (is_registry(destination->address)) {
            g_autofree char *holder = reference_dup_repository(destination->address->reference);
            strv_append(&repositories, holder);
        }
    }
    return true;
}

/* Says whether this call was the first. */
static bool cancel_transfers(Publisher *publisher)
{
    if (!g_atomic_int_compare_and_exchange(&publisher->cancelled, false, true))
        return false;
    for (guint i = 0; i < publisher->destinations->len; i++) {
        Destination *destination = publisher->destinations->pdata[i];
        if (destination->cancel)
            destination->cancel(destination);
    }
    return true;
}

static bool run_transfer(void *transfer, void *publisher, GError **error)
{
    if (send_everywhere(transfer, error))
        return true;
    if (cancel_transfers(publisher))
        return false;
    /* This one was only cut short, and must not hide the cause. */
    g_clear_error(error);
    return true;
}

static void transfer_free(void *transfer)
{
    descriptor_free(((BlobTransfer *)transfer)->blob);
    g_free(transfer);
}

static Destination *destination_new(const Host *host, const Address *address, GError **error)
{
    if (is_registry(address))
        return registry_destination_new(address, host->network, error);
    if (address->kind == ADDRESS_OCI_LAYOUT)
        return layout_destination_new(address, error);
    if (address->kind != ADDRESS_ROOTFS)
        return archive_destination_new(address, error);
    error_set(error, ERROR_USAGE, "rootfs: can only be read");
    error_hint(error, "write to a registry, oci:DIR, oci-archive:FILE or docker-archive:FILE");
    return NULL;
}

static void destination_free(void *data)
{
    Destination *destination = data;
    if (destination->clear)
        destination->clear(destination);
    g_free(destination);
}

Publisher *publisher_new(const Host *host, const GPtrArray *destinations, GError **error)
{
    g_autoptr(Publisher) publisher = g_new0(Publisher, 1);
    publisher->host = host;
    publisher->destinations = g_ptr_array_new_with_free_func(destination_free);
    publisher->referrers = g_ptr_array_new_with_free_func((GDestroyNotify)referrer_free);
    publisher->queue = job_queue_new(PARALLEL_UPLOADS, run_transfer, transfer_free, publisher);
    g_mutex_init(&publisher->lock);
    publisher->added = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (guint i = 0; i < destinations->len; i++) {
        Destination *destination = destination_new(host, destinations->pdata[i], error);
        if (!destination) {
            blame_destination(destinations->pdata[i], error);
            return NULL;
        }
        g_ptr_array_add(publisher->destinations, destination);
    }
    return g_steal_pointer(&publisher);
}

void publisher_free(Publisher *publisher)
{
    if (!publisher)
        return;
    cancel_transfers(publisher);
    job_queue_free(publisher->queue);
    g_ptr_array_unref(publisher->destinations);
    g_ptr_array_unref(publisher->referrers);
    g_mutex_clear(&publisher->lock);
    g_hash_table_unref(publisher->added);
    meter_free(publisher->meter);
    json_decref(publisher->replaced_layers);
    g_free(publisher);
}

/* A line that named it in --cache-to means to replace it. As an index, it lists its config last. */
static bool is_buildkit_cache(const json_t *manifest)
{
    const json_t *entries = json_object_get(manifest, "manifests");
    const json_t *config = json_object_get(manifest, "config")
                               ?: json_array_get(entries, json_array_size(entries) - 1);
    return g_strcmp0(json_get_text(config, "mediaType"),
                     "application/vnd.buildkit.cacheconfig.v0") == 0;
}

static bool check_tag(Publisher *publisher, Destination *destination, bool for_cache,
                      GError **error)
{
    g_autoptr(GError) failure = NULL;
    json_auto_t *held = destination->read_tag(destination, &failure);
    /* What cannot be read is no cache of any use, but it may be somebody's image. */
    if (!held && (!for_cache || error_is(failure, ERROR_NOT_FOUND)))
        return true;
    if (!held) {
        error_take(error, &failure);
        return error_wrap(error, "cannot tell what its tag holds");
    }
    bool holds_cache = json_get_text(json_object_get(held, "annotations"), CACHE_FORMAT_ANNOTATION);
    if (!publisher->replaced_layers)
        publisher->replaced_layers = json_incref(json_object_get(held, "layers"));
    if (holds_cache == for_cache || (for_cache && is_buildkit_cache(held)))
        return true;
    if (for_cache) {
        error_set(error, ERROR_USAGE,
                  "its tag holds an image, or something else that is not cukiln's cache");
        return error_hint(error, "give the cache a tag of its own, such as :cache");
    }
    error_set(error, ERROR_USAGE, "its tag holds a cache");
    return error_hint(error, "give the image another tag, or pass --replace-cache");
}

bool publisher_check_tags(Publisher *publisher, bool for_cache, GError **error)
{
    for (guint i = 0; i < publisher->destinations->len; i++) {
        Destination *destination = publisher->destinations->pdata[i];
        if (destination->read_tag && !check_tag(publisher, destination, for_cache, error))
            return blame_destination(destination->address, error);
    }
    return true;
}

json_t *publisher_get_replaced_layers(const Publisher *publisher)
{
    return publisher->replaced_layers;
}

void publisher_set_name(Publisher *publisher, const Reference *name)
{
    publisher->name = name;
}

static bool check_is_welcome(const Publisher *publisher, const Descriptor *blob, GError **error)
{
    for (guint i = 0; i < publisher->destinations->len; i++) {
        Destination *destination = publisher->destinations->pdata[i];
        if (destination->check_blob && !destination->check_blob(destination, blob, error))
            return blame_destination(destination->address, error);
    }
    return true;
}

bool publisher_add_blob(Publisher *publisher, const Descriptor *blob, BlobSource *origin,
                        GError **error)
{
    if (!check_is_welcome(publisher, blob, error))
        return false;
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&publisher->lock);
    if (!g_hash_table_add(publisher->added, g_strdup(blob->digest.text)))
        return true;
    BlobTransfer *transfer = g_new0(BlobTransfer, 1);
    *transfer = (BlobTransfer){ { read_from_origin, .drop_server = drop_origin_server },
                                publisher,
                                descriptor_dup(blob),
                                origin };
    return job_queue_take(publisher->queue, transfer, error);
}

static bool send_blobs(Publisher *publisher, const Graph *graph, const Image *image, GError **error)
{
    for (guint i = 0; i < graph->blobs->len; i++) {
        if (!check_is_welcome(publisher, graph->blobs->pdata[i], error))
            return false;
    }
    bool queued = store_add_bytes(publisher->host->store, image->config_bytes, error) &&
                  publisher_add_blob(publisher, image->config_blob, NULL, error);
    for (guint i = 0; queued && i < graph->blobs->len; i++)
        queued = publisher_add_blob(publisher, graph->blobs->pdata[i], image->blobs, error);
    /* Waits in any case, because the jobs borrow from the image. */
    return job_queue_finish(publisher->queue, queued ? error : NULL) && queued;
}

static void note_push(const Store *store, const Address *address, const Image *image,
                      const Digest *root)
{
    /* So that a later image with some of these layers can mount them into another repository. */
    g_autofree char *repository = reference_dup_repository(address->reference);
    remote_add_origin(store, image, repository);
    if (!address->is_untagged)
        name_note_push(store, address->reference, root);
}

void publisher_add_referrer(Publisher *publisher, Referrer *referrer)
{
    g_ptr_array_add(publisher->referrers, referrer);
}

/* Some registries refuse a referrer whose subject they lack. */
static bool send_referrers(Publisher *publisher, const Graph *graph, GError **error)
{
    for (guint i = 0; publisher->referrers->len && i < publisher->destinations->len; i++) {
        Destination *to = publisher->destinations->pdata[i];
        if (to->stage && !to->stage(to, graph, error))
            return blame_destination(to->address, error);
    }
    for (guint i = 0; i < publisher->referrers->len; i++) {
        if (!publisher_attach(publisher, publisher->referrers->pdata[i], error))
            return false;
    }
    return true;
}

bool publisher_finish_graph(Publisher *publisher, const Graph *graph, const Image *image,
                            uint64_t *pushed_bytes, GError **error)
{
    if (!send_blobs(publisher, graph, image, error))
        return false;
    g_clear_pointer(&publisher->meter, meter_free);
    *pushed_bytes = publisher->pushed_bytes;
    if (!send_referrers(publisher, graph, error))
        return false;

    const Store *store = publisher->host->store;
    g_autoptr(BlobSource) blobs = store_blob_source_new(store);
    for (guint i = 0; i < publisher->destinations->len; i++) {
        Destination *to = publisher->destinations->pdata[i];
        if (!to->commit(to, graph, image, blobs, publisher->name, error))
            return blame_destination(to->address, error);
        if (is_registry(to->address))
            note_push(store, to->address, image, &graph_get_root(graph)->descriptor->digest);
    }
    return true;
}

bool publisher_finish(Publisher *publisher, const Image *image, uint64_t *pushed_bytes,
                      GError **error)
{
    g_autoptr(Graph) graph = graph_load(image->manifest_bytes, image->blobs, false, error);
    return graph && publisher_finish_graph(publisher, graph, image, pushed_bytes, error);
}

static bool attach_at(Publisher *publisher, Destination *to, const Digest *subject,
                      const Graph *graph, BlobSource *origin, GError **error)
{
    for (guint i = 0; i < graph->blobs->len; i++) {
        BlobTransfer transfer = { { read_from_origin, .drop_server = drop_origin_server },
                                  publisher,
                                  graph->blobs->pdata[i],
                                  origin };
        if (!send_to(&transfer, to, STRINGS(origin ? origin->repository : NULL), error))
            return false;
    }
    return to->attach(to, subject, graph, error);
}

bool publisher_attach_graph(Publisher *publisher, const Digest *subject, const Graph *graph,
                            BlobSource *origin, GError **error)
{
    for (guint i = 0; i < publisher->destinations->len; i++) {
        Destination *to = publisher->destinations->pdata[i];
        if (!to->attach)
            progress_note("an archive holds only the image, so nothing is attached in %s",
                          to->address->text);
        else if (!attach_at(publisher, to, subject, graph, origin, error))
            return blame_destination(to->address, error);
    }
    g_clear_pointer(&publisher->meter, meter_free);
    return true;
}

bool publisher_attach(Publisher *publisher, const Referrer *referrer, GError **error)
{
    const Store *store = publisher->host->store;
    g_autoptr(Graph) graph = graph_load(referrer->manifest_bytes, NULL, false, error);
    return graph && store_add_bytes(store, referrer->config_bytes, error) &&
           store_add_bytes(store, referrer->content_bytes, error) &&
           publisher_attach_graph(publisher, &referrer->subject, graph, NULL, error);
}
