/* Gets each layer's scan: from the store if it is there, else from the tree or the blob. */
#include "builder/inventory/inventory_parts.h"
#include "builder/inventory/layer_scans.h"
#include "builder/inventory/weights.h"
#include "builder/store/placeholders.h"
#include "builder/store/verify.h"
#include "support/file.h"
#include "support/parallel.h"

static GPtrArray *recall_scan(const Store *store, const Digest *key)
{
    json_auto_t *record = store_read_record(store, RECORDS_SCANS, key);
    return scan_from_record(record);
}

static bool keep_scan(const Store *store, const Digest *key, GPtrArray *scan, GError **error)
{
    json_auto_t *record = scan_to_record(scan);
    return store_write_record(store, RECORDS_SCANS, key, record, error);
}

static void free_scan(void *scan)
{
    if (scan)
        g_ptr_array_unref(scan);
}

static GPtrArray *scan_slots_new(guint count)
{
    GPtrArray *scans = g_ptr_array_new_with_free_func(free_scan);
    g_ptr_array_set_size(scans, (int)count);
    return scans;
}

/* For scan_tree(), from the scans of the trees that the placeholders stand for. */
static GHashTable *describe_placeholders(const Store *store, const Tree *tree, GPtrArray *scans)
{
    GHashTable *known = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) origins = placeholders_list(store, tree);
    g_autoptr(GHashTable) read = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GList) ids = g_hash_table_get_values(origins);
    for (const GList *item = ids; item; item = item->next) {
        Digest *id = item->data;
        GPtrArray *scan = g_hash_table_add(read, id->text) ? recall_scan(store, id) : NULL;
        g_ptr_array_add(scans, scan);
        for (guint i = 0; scan && i < scan->len; i++) {
            ScannedFile *file = scan->pdata[i];
            const Digest *origin = g_hash_table_lookup(origins, file->entry->path);
            if (origin && digest_equal(origin, id))
                g_hash_table_insert(known, file->entry->path, file);
        }
    }
    return known;
}

static GPtrArray *scan_afresh(const Store *store, unsigned jobs, const Tree *tree, GError **error)
{
    g_autoptr(GPtrArray) earlier = scan_slots_new(0);
    g_autoptr(GHashTable) known = describe_placeholders(store, tree, earlier);
    g_autoptr(GPtrArray) scan = scan_tree(tree, known, jobs, error);
    bool is_draft = !*tree->id.text;
    if (scan &&
        (is_draft || (tree_confirm(tree, error) && keep_scan(store, &tree->id, scan, error))))
        return g_steal_pointer(&scan);
    error_wrap(error, "cannot scan the image's files");
    return NULL;
}

Inventory *inventory_of_rootfs(const Store *store, unsigned jobs, const Rootfs *rootfs,
                               guint base_tree_count, GError **error)
{
    g_autoptr(GPtrArray) scans = scan_slots_new(rootfs->trees->len);
    for (guint i = 0; i < scans->len; i++) {
        const Tree *tree = rootfs->trees->pdata[i];
        GPtrArray *known = *tree->id.text ? recall_scan(store, &tree->id) : NULL;
        if (!(scans->pdata[i] = known ?: scan_afresh(store, jobs, tree, error)))
            return NULL;
    }
    return inventory_of_scans(g_steal_pointer(&scans), base_tree_count);
}

typedef struct {
    int fd;
    dev_t device;
} LiveRoot;

/* Only folders tell of a mount, since overlayfs gives a file the device of its layer. */
static bool is_own_and_readable(const char *path, const struct stat *status, void *context)
{
    const LiveRoot *root = context;
    if (S_ISDIR(status->st_mode))
        return status->st_dev == root->device && faccessat(root->fd, path, R_OK | X_OK, 0) == 0;
    return S_ISLNK(status->st_mode) || faccessat(root->fd, path, R_OK, 0) == 0;
}

Inventory *inventory_of_live_root(const Tree *root, unsigned jobs, GError **error)
{
    struct stat status;
    if (fstat(root->fd, &status) < 0) {
        error_errno(error, "cannot read '%s'", root->path);
        return NULL;
    }
    g_autoptr(GPtrArray) scans = scan_slots_new(1);
    scans->pdata[0] = scan_part_of_tree(root, is_own_and_readable,
                                        &(LiveRoot){ root->fd, status.st_dev }, jobs, error);
    return scans->pdata[0] ? inventory_of_scans(g_steal_pointer(&scans), 1) : NULL;
}

GPtrArray *inventory_scan_tree_id(const Store *store, unsigned jobs, const Digest *id,
                                  GError **error)
{
    GPtrArray *known = recall_scan(store, id);
    g_autoptr(Tree) tree = known ? NULL : tree_open(store, id);
    if (!known && !tree)
        error_set(error, ERROR_NOT_FOUND, "the tree %s was never scanned", id->text);
    return tree ? scan_afresh(store, jobs, tree, error) : known;
}

Inventory *inventory_of_tree_ids(const Store *store, unsigned jobs, const GArray *ids,
                                 guint base_tree_count, GError **error)
{
    g_autoptr(GPtrArray) scans = scan_slots_new(ids->len);
    for (guint i = 0; i < scans->len; i++) {
        scans->pdata[i] =
            inventory_scan_tree_id(store, jobs, &g_array_index(ids, Digest, i), error);
        if (!scans->pdata[i])
            return NULL;
    }
    return inventory_of_scans(g_steal_pointer(&scans), base_tree_count);
}

/* A blob on its way through a pipe: sources push their bytes, and the tar reader pulls. */
typedef struct {
    BlobSource *source;
    const Descriptor *blob;
    Meter *meter;
    int pipe;
    GError *error;
} Download;

static void *download(void *data)
{
    Download *job = data;
    g_autoptr(Sink) pipe = sink_fd_new(job->pipe, "the scanner's pipe");
    g_autoptr(Sink) meter = sink_meter_new(pipe, job->meter);
    blob_source_read(job->source, job->blob, meter, &job->error);
    fd_clear(&job->pipe);
    return NULL;
}

static GPtrArray *scan_blob(const Store *store, Download *job, GError **error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        error_errno(error, "cannot make a pipe");
        return NULL;
    }
    (void)fcntl(ends[0], F_SETPIPE_SZ, (int)MIB);
    job->pipe = ends[1];
    GThread *thread = g_thread_new("download", download, job);

    g_autoptr(GError) scan_error = NULL;
    g_autoptr(Source) input = source_fd_new(ends[0], job->blob->digest.text);
    input->size = job->blob->size;
    g_autoptr(GPtrArray) scan = scan_stream(input, store_get_temp_dir(store), &scan_error);
    /* If the download ended first, its failure is the cause of the scanner's. */
    char byte;
    bool download_ended = read(ends[0], &byte, 1) == 0;
    close(ends[0]);
    g_thread_join(thread);

    g_autoptr(GError) download_error = g_steal_pointer(&job->error);
    if (scan && !download_error)
        return g_steal_pointer(&scan);
    GError **cause = download_error && (download_ended || scan) ? &download_error : &scan_error;
    if (blob_source_recover(job->source, job->blob, *cause))
        return scan_blob(store, job, error);
    g_propagate_error(error, g_steal_pointer(cause));
    return NULL;
}

/* NULL unless it is a layer of weights. */
static GPtrArray *scan_annotated(const Descriptor *blob)
{
    g_autoptr(GPtrArray) entries = weights_list_entries(blob);
    GPtrArray *scan = entries ? scan_new() : NULL;
    for (guint i = 0; entries && i < entries->len; i++) {
        ScannedFile *file = scanned_file_new();
        file->entry = entry_dup(entries->pdata[i]);
        g_ptr_array_add(scan, file);
    }
    return scan;
}

bool inventory_scan_layers_as_tree(const Store *store, const GPtrArray *blobs, const Digest *id,
                                   GError **error)
{
    g_autoptr(GPtrArray) known = recall_scan(store, id);
    g_autoptr(GPtrArray) whole = scan_new();
    g_autoptr(BlobSource) local = store_blob_source_new(store);
    for (guint i = 0; !known && i < blobs->len; i++) {
        const Descriptor *blob = blobs->pdata[i];
        GPtrArray *scan = scan_annotated(blob);
        if (!scan && (!store_fetch_blob(store, NULL, blob, NULL, error) ||
                      !(scan = scan_blob(store, &(Download){ local, blob }, error))))
            return false;
        g_ptr_array_extend_and_steal(whole, scan);
    }
    return known || keep_scan(store, id, whole, error);
}

typedef struct {
    const Store *store;
    const Image *image;
    GPtrArray *scans;
    GArray *missing; /* of guint: the layers that the store has no scan of, largest first */
    Meter *meter;
} ImageJob;

static bool scan_layer(size_t index, void *context, GError **error)
{
    const ImageJob *job = context;
    guint layer = g_array_index(job->missing, guint, index);
    const Descriptor *blob = job->image->layers->pdata[layer];
    g_autoptr(BlobSource) local = store_blob_source_new(job->store);
    Download transfer = {
        .source = store_has_intact_blob(job->store, blob) ? local : job->image->blobs,
        .blob = blob,
        .meter = job->meter,
    };
    GPtrArray *scan = job->scans->pdata[layer] = scan_blob(job->store, &transfer, error);
    if (!scan || !keep_scan(job->store, &blob->digest, scan, error))
        return error_wrap(error, "cannot scan layer %u", layer + 1);
    return true;
}

static int compare_layer_sizes(const void *a, const void *b, void *data)
{
    const GPtrArray *layers = data;
    const Descriptor *first = layers->pdata[*(const guint *)a];
    const Descriptor *second = layers->pdata[*(const guint *)b];
    return (first->size < second->size) - (first->size > second->size);
}

static guint count_base_layers(const Image *image)
{
    const char *text = json_get_text(image->annotations, ANNOTATION_BASE_LAYERS);
    guint64 count;
    if (text && g_ascii_string_to_unsigned(text, 10, 0, image->layers->len, &count, NULL))
        return (guint)count;
    return MIN(image->layers->len, 1);
}

/* Fills the empty slots that it can, and says whether that was all of them. */
static bool recall_layer_scans(const Store *store, const Image *image, GPtrArray *scans)
{
    for (guint i = 0; i < scans->len; i++) {
        const Descriptor *blob = image->layers->pdata[i];
        /* The chain ID is that of the layer's tree, which a build on this base has scanned. */
        Digest chain = image_chain_id(image, i + 1);
        if (!scans->pdata[i])
            scans->pdata[i] = recall_scan(store, &blob->digest) ?: recall_scan(store, &chain) ?: scan_annotated(blob);
    }
    return !g_ptr_array_find(scans, NULL, NULL);
}

Inventory *inventory_of_image(const Store *store, unsigned jobs, const Image *image, GError **error)
{
    g_autoptr(GPtrArray) scans = scan_slots_new(image->layers->len);
    if (!recall_layer_scans(store, image, scans)) {
        layer_scans_derive(store, image);
        recall_layer_scans(store, image, scans);
    }
    g_autoptr(GArray) missing = g_array_new(FALSE, FALSE, sizeof(guint));
    uint64_t missing_size = 0;
    for (guint i = 0; i < scans->len; i++) {
        if (scans->pdata[i])
            continue;
        g_array_append_val(missing, i);
        missing_size += ((Descriptor *)image->layers->pdata[i])->size;
    }
    g_array_sort_with_data(missing, compare_layer_sizes, image->layers);

    g_autoptr(Meter) meter = meter_new("scanned", missing_size);
    ImageJob job = { store, image, scans, missing, meter };
    if (!parallel_for(missing->len, jobs, scan_layer, &job, error))
        return NULL;
    return inventory_of_scans(g_steal_pointer(&scans), count_base_layers(image));
}
