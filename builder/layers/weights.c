#include "builder/layers/weights.h"

#include <inttypes.h>

#include "builder/inventory/weights.h"
#include "builder/store/disk.h"
#include "builder/store/fingerprint.h"
#include "builder/store/placeholders.h"
#include "builder/store/tree_normalise.h"
#include "builder/store/tree_scan.h"
#include "builder/store/tree_write.h"
#include "image/layer_write.h"
#include "support/file.h"
#include "support/parallel.h"
#include "support/root.h"
#include "support/text.h"

enum {
    MOST_LARGE_LAYERS = 64 /* half of what Docker can run */
};

static void weights_file_free(void *item)
{
    WeightsFile *file = item;
    entry_free(file->entry);
    g_free(file->hash);
    g_free(file->source);
    g_bytes_unref(file->text);
    g_free(file);
}

GPtrArray *weights_files_new(void)
{
    return g_ptr_array_new_with_free_func(weights_file_free);
}

static Entry *plain_entry_new(EntryKind kind, const char *path)
{
    Entry *entry = entry_new(kind, path);
    entry->mode = kind == ENTRY_FILE ? 0644 : kind == ENTRY_DIRECTORY ? 0755 : 0777;
    entry->mtime = FIXED_TIME;
    return entry;
}

WeightsFile *weights_files_add(GPtrArray *files, EntryKind kind, const char *path)
{
    WeightsFile *file = g_new0(WeightsFile, 1);
    file->entry = plain_entry_new(kind, path);
    g_ptr_array_add(files, file);
    return file;
}

/* What goes into one layer. */
typedef struct {
    GPtrArray *entries; /* of Entry; parents come first */
    GHashTable *files;  /* path -> WeightsFile, or NULL for a folder */
    uint64_t size;
    bool is_large;
} Batch;

static Batch *batch_new(void)
{
    Batch *batch = g_new0(Batch, 1);
    batch->entries = g_ptr_array_new_with_free_func((GDestroyNotify)entry_free);
    batch->files = g_hash_table_new(g_str_hash, g_str_equal);
    return batch;
}

static void batch_free(Batch *batch)
{
    g_hash_table_unref(batch->files);
    g_ptr_array_unref(batch->entries);
    g_free(batch);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Batch, batch_free)

static void batch_add_parents(Batch *batch, const char *path)
{
    g_autofree char *parent = root_dup_parent(path);
    if (!*parent || g_hash_table_contains(batch->files, parent))
        return;
    batch_add_parents(batch, parent);
    Entry *folder = plain_entry_new(ENTRY_DIRECTORY, parent);
    g_ptr_array_add(batch->entries, folder);
    g_hash_table_insert(batch->files, folder->path, NULL);
}

static void batch_add(Batch *batch, WeightsFile *file)
{
    batch_add_parents(batch, file->entry->path);
    g_ptr_array_add(batch->entries, entry_dup(file->entry));
    g_hash_table_insert(batch->files, file->entry->path, file);
    batch->size += file->entry->size;
    batch->is_large = file->is_large;
}

static int large_first_by_path(const void *a, const void *b)
{
    const WeightsFile *one = *(WeightsFile *const *)a, *other = *(WeightsFile *const *)b;
    return other->is_large - one->is_large ?: strcmp(one->entry->path, other->entry->path);
}

static GPtrArray *list_batches(const GPtrArray *files)
{
    g_autoptr(GPtrArray) sorted = g_ptr_array_new();
    g_ptr_array_extend(sorted, (GPtrArray *)files, NULL, NULL);
    g_ptr_array_sort(sorted, large_first_by_path);
    guint large = 0;
    while (large < sorted->len && ((WeightsFile *)sorted->pdata[large])->is_large)
        large++;
    guint share = (large + MOST_LARGE_LAYERS - 1) / MOST_LARGE_LAYERS;
    GPtrArray *batches = g_ptr_array_new_with_free_func((GDestroyNotify)batch_free);
    for (guint i = 0; i < sorted->len; i++) {
        if (i < large ? i % share == 0 : i == large)
            g_ptr_array_add(batches, batch_new());
        batch_add(batches->pdata[batches->len - 1], sorted->pdata[i]);
    }
    return batches;
}

static Digest batch_make_key(const Batch *batch)
{
    g_autoptr(Hasher) hasher = hasher_new();
    for (guint i = 0; i < batch->entries->len; i++) {
        const Entry *entry = batch->entries->pdata[i];
        const WeightsFile *file = g_hash_table_lookup(batch->files, entry->path);
        fingerprint_add_metadata(hasher, entry);
        if (file && file->hash)
            hasher_add(hasher, file->hash, strlen(file->hash) + 1);
    }
    return hasher_finish(hasher);
}

static Layer *recall_layer(const Store *store, const Digest *key)
{
    json_auto_t *record = store_read_record(store, RECORDS_WEIGHTS, key);
    return layer_recall(store, record);
}

static bool remember_blob(const Store *store, const Digest *key, const Descriptor *blob,
                          GError **error)
{
    g_autoptr(Descriptor) bare = descriptor_new(MEDIA_OCI_LAYER, &blob->digest, blob->size);
    json_auto_t *record = layer_to_json(&(Layer){ bare, blob->digest });
    return store_write_record(store, RECORDS_WEIGHTS, key, record, error);
}

bool weights_lack_layers(const WeightsOrder *order)
{
    g_autoptr(GPtrArray) batches = list_batches(order->files);
    for (guint i = 0; i < batches->len; i++) {
        Digest key = batch_make_key(batches->pdata[i]);
        g_autoptr(Layer) layer = recall_layer(order->store, &key);
        if (!layer)
            return true;
    }
    return false;
}

GPtrArray *weights_learn(const Store *store, const GPtrArray *blobs)
{
    GPtrArray *keyed = g_ptr_array_new();
    for (guint i = 0; i < blobs->len; i++) {
        Descriptor *blob = blobs->pdata[i];
        Digest key;
        if (!g_str_equal(blob->media_type, MEDIA_OCI_LAYER) ||
            !digest_parse(json_get_text(blob->annotations, WEIGHTS_KEY_ANNOTATION), &key, NULL))
            continue;
        g_autoptr(Layer) own = recall_layer(store, &key);
        if (!own && remember_blob(store, &key, blob, NULL))
            g_ptr_array_add(keyed, blob);
    }
    return keyed;
}

/* Packing */

typedef struct {
    const WeightsOrder *order;
    GPtrArray *batches, *layers;
    Meter *meter;
    int has_failed; /* atomic */
} Work;

typedef struct {
    Sink sink;
    Work *work;
    const Batch *batch;
    Hasher *hasher;
    uint64_t room;
} FileSink;

static bool file_sink_write(Sink *sink, const void *data, size_t length, GError **error)
{
    FileSink *self = (FileSink *)sink;
    if (g_atomic_int_get(&self->work->has_failed))
        return error_set(error, ERROR_FAILED, "cancelled");
    if (length > self->room)
        return error_set(error, ERROR_DAMAGED, "it is longer than it should be");
    self->room -= length;
    hasher_add(self->hasher, data, length);
    meter_add(self->work->meter, (int64_t)length);
    return sink_write(sink->next, data, length, error);
}

static Hasher *hasher_new_for(const WeightsFile *file)
{
    Hasher *hasher = hasher_new();
    if (g_str_has_prefix(file->hash, "git:")) {
        g_autofree char *header = g_strdup_printf("blob %" PRIu64, file->entry->size);
        EVP_DigestInit_ex(hasher, EVP_sha1(), NULL);
        hasher_add(hasher, header, strlen(header) + 1);
    }
    return hasher;
}

static bool verify_hash(const WeightsFile *file, Hasher *hasher, GError **error)
{
    g_autofree char *expected = text_capture(file->hash, "^(?:sha256|git):(.*)");
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    EVP_DigestFinal_ex(hasher, sum, &length);
    g_autoptr(GString) found = g_string_new(NULL);
    for (unsigned i = 0; i < length; i++)
        g_string_append_printf(found, "%02x", sum[i]);
    return !expected || g_str_equal(expected, found->str) ||
           error_set(error, ERROR_DAMAGED, "its hash is %s, and should be %s", found->str,
                     expected);
}

static bool read_verified(const Entry *entry, Sink *tar, void *context, GError **error)
{
    FileSink sink = *(FileSink *)context;
    const WeightsOrder *order = sink.work->order;
    const WeightsFile *file = g_hash_table_lookup(sink.batch->files, entry->path);
    if (file->text)
        return sink_write(tar, g_bytes_get_data(file->text, NULL), entry->size, error);
    g_autoptr(Hasher) hasher = sink.hasher = hasher_new_for(file);
    sink.sink = (Sink){ file_sink_write, .next = tar };
    sink.room = entry->size;
    if (order->read(file, &sink.sink, order->context, error) &&
        (!sink.room || error_set(error, ERROR_DAMAGED, "it is shorter than it should be")) &&
        verify_hash(file, hasher, error))
        return true;
    return error_wrap(error, "cannot read '%s'", file->source);
}

static Layer *pack_batch(Work *work, const Batch *batch, GError **error)
{
    const Store *store = work->order->store;
    Digest key = batch_make_key(batch), digest;
    auto_fd int lock = store_lock_key(store, &key, error);
    if (lock < 0)
        return NULL;
    g_autoptr(Layer) layer = work->order->no_cache ? NULL : recall_layer(store, &key);
    if (!layer) {
        uint64_t size;
        g_autoptr(Sink) blob = store_blob_sink_new(store, &digest, &size, error);
        FileSink files = { .work = work, .batch = batch };
        if (!blob || !layer_write_with(batch->entries, read_verified, &files, blob, error) ||
            !sink_finish(blob, error))
            return NULL;
        layer = g_new0(Layer, 1);
        *layer = (Layer){ descriptor_new(MEDIA_OCI_LAYER, &digest, size), digest };
        if (!remember_blob(store, &key, layer->blob, error))
            return NULL;
        if (work->order->packer)
            packer_send_early(work->order->packer, layer->blob);
    }
    layer->blob->annotations =
        json_pack("{s:s, s:o*}", WEIGHTS_KEY_ANNOTATION, key.text, WEIGHTS_FILES_ANNOTATION,
                  batch->is_large ? weights_describe_files(batch->entries) : NULL);
    return g_steal_pointer(&layer);
}

static bool make_layer(size_t index, void *context, GError **error)
{
    Work *work = context;
    if ((work->layers->pdata[index] = pack_batch(work, work->batches->pdata[index], error)))
        return true;
    if (g_atomic_int_compare_and_exchange(&work->has_failed, false, true))
        return false;
    /* This one was only cut short, and must not hide the cause. */
    g_clear_error(error);
    return true;
}

GPtrArray *weights_make_layers(const WeightsOrder *order, GError **error)
{
    g_autoptr(GPtrArray) batches = list_batches(order->files);
    uint64_t size = 0;
    for (guint i = 0; i < batches->len; i++) {
        Digest key = batch_make_key(batches->pdata[i]);
        g_autoptr(Layer) layer = order->no_cache ? NULL : recall_layer(order->store, &key);
        size += layer ? 0 : ((Batch *)batches->pdata[i])->size;
    }
    if (!size)
        progress_note("cached");
    g_autoptr(GPtrArray) layers = g_ptr_array_new_with_free_func((GDestroyNotify)layer_free);
    g_ptr_array_set_size(layers, (int)batches->len);
    g_autoptr(Meter) meter = meter_new("read", size);
    Work work = { order, batches, layers, meter };
    return disk_check_layers(order->store, size, 0, error) &&
                   parallel_for(batches->len, STORE_PARALLEL_DOWNLOADS, make_layer, &work, error)
               ? g_steal_pointer(&layers)
               : NULL;
}

bool weights_restore_folders(const WeightsOrder *order, const Rootfs *below, GPtrArray *layers,
                             GError **error)
{
    g_autoptr(Batch) folders = batch_new();
    for (guint i = 0; i < order->files->len; i++)
        batch_add_parents(folders, ((WeightsFile *)order->files->pdata[i])->entry->path);
    g_autoptr(Batch) kept = batch_new();
    bool differs = false;
    for (guint i = 0; i < folders->entries->len; i++) {
        const char *path = ((Entry *)folders->entries->pdata[i])->path;
        struct stat status;
        const Tree *tree = rootfs_find(below, path, &status);
        if (tree && !S_ISDIR(status.st_mode))
            return error_set(error, ERROR_USAGE, "the image has a file at '/%s'", path);
        Entry *entry = tree ? tree_read_entry(tree, path, error) : NULL;
        if (tree && !entry)
            return false;
        if (!entry)
            continue;
        entry->mtime = FIXED_TIME;
        g_ptr_array_add(kept->entries, entry);
        differs |= entry->mode != 0755 || entry->uid || entry->gid || entry->xattrs;
    }
    Layer *layer = differs ? pack_batch(&(Work){ order }, kept, error) : NULL;
    if (layer)
        g_ptr_array_add(layers, layer);
    return layer || !differs;
}

/* Unpacking */

bool weights_are_emptied_in(const Layer *layer, const Tree *tree)
{
    g_autoptr(GPtrArray) entries = weights_list_entries(layer->blob);
    for (guint i = 0; entries && i < entries->len; i++) {
        struct stat status;
        if (fstatat(tree->fd, ((Entry *)entries->pdata[i])->path, &status, AT_SYMLINK_NOFOLLOW) ==
                0 &&
            S_ISREG(status.st_mode) && !status.st_size)
            return true;
    }
    return false;
}

Tree *weights_unpack(const Store *store, const GPtrArray *layers, const Digest *id,
                     WeightsForm form, GError **error)
{
    uint64_t fetch_size = 0, size = 0;
    for (guint i = 0; form == WEIGHTS_WHOLE && i < layers->len; i++) {
        const Descriptor *blob = ((Layer *)layers->pdata[i])->blob;
        size += blob->size;
        fetch_size += store_has_blob(store, blob) ? 0 : blob->size;
    }
    g_autoptr(Tree) draft = tree_draft_new(store, error);
    if (!draft || !disk_check_layers(store, fetch_size, size, error))
        return NULL;
    g_autoptr(TreeWriter) writer = tree_writer_new(draft);
    g_autoptr(Meter) unpacked = size ? meter_new("unpacked", size) : NULL;
    g_autoptr(Meter) fetched = size ? meter_new("fetched", fetch_size) : NULL;
    for (guint i = 0; i < layers->len; i++) {
        const Layer *layer = layers->pdata[i];
        g_autoptr(GPtrArray) large =
            form == WEIGHTS_WHOLE ? NULL : weights_list_entries(layer->blob);
        if (!large && (!store_fetch_blob(store, NULL, layer->blob, fetched, error) ||
                       !tree_writer_add_layer(writer, store, &layer->blob->digest, &layer->diff_id,
                                              unpacked, error)))
            return NULL;
        PlaceholderOrigin origin = { layer->blob, layer->diff_id, *id };
        for (guint j = 0; large && j < large->len; j++) {
            Entry *entry = large->pdata[j];
            entry->mtime = FIXED_TIME;
            if (!tree_writer_add(writer, entry, NULL, error) ||
                (form == WEIGHTS_AS_PLACEHOLDERS && entry->kind == ENTRY_FILE &&
                 !placeholder_add(store, draft, entry, &origin, error)))
                return NULL;
        }
    }
    g_autoptr(Rootfs) nothing = rootfs_new();
    return tree_writer_finish(writer, nothing, error) ? g_steal_pointer(&draft) : NULL;
}
