#include "builder/layers/layer.h"

#include "builder/store/fingerprint.h"
#include "builder/store/placeholders.h"
#include "image/layer_write.h"
#include "support/file.h"
#include "support/source.h"

#define TAR_BLOCK_SIZE 512

json_t *layer_list_packages(const Descriptor *blob)
{
    g_auto(GStrv) names =
        g_strsplit(json_get_text(blob->annotations, PACKAGES_ANNOTATION) ?: "", ",", -1);
    return json_from_strv((const char *const *)names);
}

typedef bool (*TarWriter)(const void *context, Sink *tar, GError **error);

static Layer *store_tar(const Store *store, TarWriter write_tar, const void *context,
                        Compressor *compressor, Meter *meter, GError **error)
{
    g_autoptr(Layer) layer = g_new0(Layer, 1);
    Digest digest;
    uint64_t size;
    g_autoptr(Sink) blob = store_blob_sink_new(store, &digest, &size, error);
    if (!blob)
        return NULL;
    g_autoptr(Sink) compressed = sink_compress_new(blob, compressor);
    g_autoptr(Sink) hashed = sink_sha256_new(compressed, &layer->diff_id, NULL);
    g_autoptr(Sink) tar = sink_meter_new(hashed, meter);
    if (!write_tar(context, tar, error) || !sink_finish(tar, error))
        return NULL;

    bool gzip = compressor_get_compression(compressor).format == COMPRESSION_GZIP;
    layer->blob = descriptor_new(gzip ? MEDIA_OCI_LAYER_GZIP : MEDIA_OCI_LAYER_ZSTD, &digest, size);
    return g_steal_pointer(&layer);
}

typedef struct {
    const Tree *tree;
    const GPtrArray *entries;
} Files;

static bool write_files(const void *context, Sink *tar, GError **error)
{
    const Files *files = context;
    return layer_write(files->entries, files->tree->fd, tar, error);
}

Layer *layer_pack(const Store *store, const Tree *tree, const GPtrArray *entries,
                  Compressor *compressor, Meter *meter, GError **error)
{
    return store_tar(store, write_files, &(Files){ tree, entries }, compressor, meter, error);
}

static bool write_padded(const void *blob_path, Sink *tar, GError **error)
{
    static const char zeros[TAR_BLOCK_SIZE];
    auto_fd int fd = file_open(AT_FDCWD, blob_path, O_RDONLY, error);
    if (fd < 0)
        return false;
    g_autoptr(Source) blob = source_fd_new(fd, blob_path);
    g_autoptr(Source) plain = source_decompress_new(blob);
    return source_copy(plain, tar, error) && sink_write(tar, zeros, sizeof zeros, error);
}

static Layer *layer_pad(const Store *store, const Layer *original, Compressor *compressor,
                        GError **error)
{
    if (!store_fetch_blob(store, NULL, original->blob, NULL, error))
        return NULL;
    g_autofree char *path = store_dup_blob_path(store, &original->blob->digest);
    return store_tar(store, write_padded, path, compressor, NULL, error);
}

Layer *layer_dup(const Layer *layer)
{
    Layer copy = { descriptor_dup(layer->blob), layer->diff_id, json_incref(layer->runs) };
    return g_memdup2(&copy, sizeof copy);
}

void layer_free(Layer *layer)
{
    if (!layer)
        return;
    descriptor_free(layer->blob);
    json_decref(layer->runs);
    g_free(layer);
}

json_t *layer_to_json(const Layer *layer)
{
    return json_pack("{s:o, s:s, s:O*}", "blob", descriptor_to_json(layer->blob), "diff_id",
                     layer->diff_id.text, "runs", layer->runs);
}

Layer *layer_recall(const Store *store, const json_t *record)
{
    g_autoptr(Layer) layer = g_new0(Layer, 1);
    layer->blob = descriptor_from_json(json_object_get(record, "blob"), NULL);
    if (!layer->blob || !store_can_get_blob(store, layer->blob) ||
        !digest_parse(json_get_text(record, "diff_id"), &layer->diff_id, NULL))
        return NULL;
    layer->runs = json_incref(json_object_get(record, "runs"));
    return g_steal_pointer(&layer);
}

static Digest digest_shape(const GPtrArray *entries, const char *compression)
{
    g_autoptr(Hasher) hasher = hasher_new();
    hasher_add(hasher, compression, strlen(compression) + 1);
    for (guint i = 0; i < entries->len; i++)
        fingerprint_add_metadata(hasher, entries->pdata[i]);
    return hasher_finish(hasher);
}

static Digest digest_inodes(const Tree *tree, const GPtrArray *entries)
{
    g_autoptr(Hasher) hasher = hasher_new();
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        if (entry->kind == ENTRY_FILE && !fingerprint_add_inode(hasher, tree, entry->path))
            return *tree->id.text ? tree->id : tree_fresh_id();
    }
    return hasher_finish(hasher);
}

static bool tar_has_digest(const Tree *tree, const GPtrArray *entries, const Digest *expected)
{
    Digest actual;
    g_autoptr(Sink) hash = sink_sha256_new(NULL, &actual, NULL);
    return layer_write(entries, tree->fd, hash, NULL) && sink_finish(hash, NULL) &&
           digest_equal(&actual, expected);
}

/* Where a record waits while another layer of the same shape has its place. */
static Digest name_displaced(const Digest *shape, const char *inodes)
{
    json_auto_t *name = json_pack("[s, s?]", shape->text, inodes);
    return digest_of_json(name);
}

Layer *layer_reuse_or_pack(const Store *store, const Tree *tree, const GPtrArray *entries,
                           Compressor *compressor, Meter *meter, GError **error)
{
    g_autofree char *compression = compression_to_key(compressor_get_compression(compressor));
    Digest shape = digest_shape(entries, compression), inodes = digest_inodes(tree, entries);
    auto_fd int lock = store_lock_key(store, &shape, error);
    if (lock < 0)
        return NULL;
    json_auto_t *earlier = store_read_record(store, RECORDS_PARTS, &shape);
    g_autoptr(Layer) candidate = layer_recall(store, earlier);
    const char *its_inodes = json_get_text(earlier, "inodes");
    if (candidate && g_strcmp0(its_inodes, inodes.text) == 0)
        return g_steal_pointer(&candidate);

    /* A package has one shape, whichever GPUs it was slimmed for. */
    Digest ours = name_displaced(&shape, inodes.text), theirs = name_displaced(&shape, its_inodes);
    json_auto_t *displaced = store_read_record(store, RECORDS_PARTS, &ours);
    g_autoptr(Layer) layer = layer_recall(store, displaced);
    if (!layer && !placeholders_fill_entries(store, tree, entries, error))
        return NULL;
    if (!layer && candidate && tar_has_digest(tree, entries, &candidate->diff_id))
        layer = g_steal_pointer(&candidate);
    if (!layer && !(layer = layer_pack(store, tree, entries, compressor, meter, error)))
        return NULL;
    if (candidate && its_inodes &&
        !store_write_record(store, RECORDS_PARTS, &theirs, earlier, error))
        return NULL;
    json_auto_t *record = layer_to_json(layer);
    json_object_set_new(record, "inodes", json_string(inodes.text));
    return store_write_record(store, RECORDS_PARTS, &shape, record, error) ? g_steal_pointer(&layer)
                                                                           : NULL;
}

bool layer_note_unpacked(const Store *store, const Layer *layer, const Tree *tree,
                         const GPtrArray *entries, const char *compression, GError **error)
{
    Digest shape = digest_shape(entries, compression);
    json_auto_t *record = store_read_record(store, RECORDS_PARTS, &shape);
    if (g_strcmp0(json_get_text(record, "diff_id"), layer->diff_id.text) != 0)
        return true;
    json_object_set_new(record, "inodes", json_string(digest_inodes(tree, entries).text));
    return store_write_record(store, RECORDS_PARTS, &shape, record, error);
}

Layer *layer_reuse_or_pad(const Store *store, const Layer *original, Compressor *compressor,
                          GError **error)
{
    g_autofree char *compression = compression_to_key(compressor_get_compression(compressor));
    json_auto_t *name = json_pack("[s, s, s]", "padded", original->diff_id.text, compression);
    Digest key = digest_of_json(name);
    json_auto_t *earlier = store_read_record(store, RECORDS_PARTS, &key);
    g_autoptr(Layer) layer = layer_recall(store, earlier);
    if (!layer) {
        layer = layer_pad(store, original, compressor, error);
        json_auto_t *record = layer ? layer_to_json(layer) : NULL;
        if (!record || !store_write_record(store, RECORDS_PARTS, &key, record, error))
            return NULL;
    }
    layer->blob->annotations = json_incref(original->blob->annotations);
    return g_steal_pointer(&layer);
}
