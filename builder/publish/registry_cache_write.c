#include "builder/publish/registry_cache.h"

#include "builder/inventory/inventory.h"
#include "image/config.h"
#include "image/entry.h"
#include "support/credential.h"
#include "support/file.h"
#include "support/text.h"

/* A record this large is a layer of its own, which travels again only when it changes. */
#define LARGE_RECORD (128 * KIB)

typedef struct {
    const Store *store;
    Tree *folder;       /* a draft that holds a copy of each record */
    GPtrArray *entries; /* of Entry */
    GPtrArray *blobs;   /* of Descriptor */
    json_t *diff_ids;
} Parcel;

static void parcel_clear(Parcel *parcel)
{
    tree_unref(parcel->folder);
    g_ptr_array_unref(parcel->entries);
    g_ptr_array_unref(parcel->blobs);
    json_decref(parcel->diff_ids);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Parcel, parcel_clear)

static bool holds_blob(const Parcel *parcel, const char *digest)
{
    for (guint i = 0; i < parcel->blobs->len; i++) {
        if (g_strcmp0(((Descriptor *)parcel->blobs->pdata[i])->digest.text, digest) == 0)
            return true;
    }
    return false;
}

static void add_blob(Parcel *parcel, const Descriptor *blob, const Digest *diff_id)
{
    if (holds_blob(parcel, blob->digest.text))
        return;
    g_ptr_array_add(parcel->blobs, descriptor_dup(blob));
    json_array_append_new(parcel->diff_ids, json_string(diff_id->text));
}

static bool add_record(Parcel *parcel, const char *kind, const char *hex, const json_t *record,
                       GError **error)
{
    g_autofree char *path = g_build_filename(kind, hex, NULL);
    if (faccessat(parcel->folder->fd, path, F_OK, 0) == 0)
        return true;
    g_autoptr(GBytes) bytes = json_to_bytes(record);
    Entry *entry = entry_new(ENTRY_FILE, path);
    entry->mode = 0644;
    entry->size = g_bytes_get_size(bytes);
    g_ptr_array_add(parcel->entries, entry);
    g_autofree char *folder = tree_dup_host_path(parcel->folder, kind);
    return directory_make(folder, error) &&
           file_write(parcel->folder->fd, path, g_bytes_get_data(bytes, NULL), entry->size, 0644,
                      error);
}

/* A stage that is only copied from may have variables which the image must not. */
static bool sets_private_variable(const json_t *step, const json_t *config)
{
    g_auto(GStrv) variables = json_to_strv(json_object_get(step, "env"));
    g_auto(GStrv) public = config_dup_env(config);
    for (char **variable = variables; *variable; variable++) {
        g_autoptr(GArray) found = credential_find_all(*variable, CREDENTIALS_IN_COMMAND);
        if (found->len && !g_strv_contains((const char *const *)public, *variable))
            return true;
    }
    return false;
}

static GArray *list_public_steps(const Store *store, const json_t *config)
{
    GArray *keys = store_list_used_records(store, RECORDS_STEPS);
    for (guint i = keys->len; i-- > 0;) {
        json_auto_t *step =
            store_read_record(store, RECORDS_STEPS, &g_array_index(keys, Digest, i));
        if (sets_private_variable(step, config))
            g_array_remove_index(keys, i);
    }
    return keys;
}

/* Passes over the keys that have no record. */
static bool add_records(Parcel *parcel, const char *kind, const GArray *keys, GError **error)
{
    for (guint i = 0; i < keys->len; i++) {
        const Digest *key = &g_array_index(keys, Digest, i);
        json_auto_t *record = store_read_record(parcel->store, kind, key);
        if (record && !add_record(parcel, kind, digest_get_hex(key), record, error))
            return false;
    }
    return true;
}

/*
 * These let a changed step reuse the blobs of its unchanged packages. They are found by the blob
 * that they name, since a build whose steps were all cached reads none of them.
 */
static bool add_parts(Parcel *parcel, GError **error)
{
    g_autofree char *folder =
        g_build_filename(store_get_dir(parcel->store), "records", RECORDS_PARTS, NULL);
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, folder, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);
        json_auto_t *record = store_peek_at_record(path);
        json_object_del(record, "inodes"); /* which mean nothing on another host */
        if (holds_blob(parcel, json_get_text(json_object_get(record, "blob"), "digest")) &&
            !add_record(parcel, RECORDS_PARTS, names->pdata[i], record, error))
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

static bool gather_records(Parcel *parcel, const WorkingImage *working, GError **error)
{
    g_autoptr(GArray) trees = working_image_list_tree_ids(working);
    g_autoptr(GArray) steps = list_public_steps(parcel->store, working->config);
    g_autoptr(GArray) imports = store_list_used_records(parcel->store, RECORDS_IMPORTS);
    scan_trees_at_hand(working->host, trees);
    return add_records(parcel, RECORDS_STEPS, steps, error) &&
           add_records(parcel, RECORDS_LAYERS, trees, error) &&
           add_records(parcel, RECORDS_SCANS, trees, error) &&
           add_records(parcel, RECORDS_IMPORTS, imports, error) && add_parts(parcel, error);
}

static bool pack_records(Parcel *parcel, const GPtrArray *entries, Compressor *compressor,
                         GError **error)
{
    g_autoptr(Layer) layer =
        layer_pack(parcel->store, parcel->folder, entries, compressor, NULL, error);
    if (!layer)
        return false;
    layer->blob->annotations = json_pack("{s:s}", REGISTRY_CACHE_RECORDS_ANNOTATION, "true");
    add_blob(parcel, layer->blob, &layer->diff_id);
    return true;
}

static int compare_record_paths(const void *a, const void *b)
{
    return strcmp((*(Entry *const *)a)->path, (*(Entry *const *)b)->path);
}

static bool pack_all_records(Parcel *parcel, unsigned jobs, GError **error)
{
    g_autoptr(Compressor) compressor = compressor_new((Compression){ COMPRESSION_GZIP, 1 }, jobs);
    g_autoptr(GPtrArray) small = g_ptr_array_new();
    g_ptr_array_sort(parcel->entries, compare_record_paths);
    for (guint i = 0; i < parcel->entries->len; i++) {
        Entry *entry = parcel->entries->pdata[i];
        g_autoptr(GPtrArray) alone = g_ptr_array_new();
        g_ptr_array_add(entry->size < LARGE_RECORD ? small : alone, entry);
        if (alone->len && !pack_records(parcel, alone, compressor, error))
            return false;
    }
    return pack_records(parcel, small, compressor, error);
}

static Image *assemble_cache(const Parcel *parcel, const char *holder, GError **error)
{
    Platform host = platform_of_host();
    json_auto_t *config = config_new(&host);
    json_object_set(json_object_get(config, "rootfs"), "diff_ids", parcel->diff_ids);
    json_auto_t *annotations = json_pack("{s:s}", CACHE_FORMAT_ANNOTATION, REGISTRY_CACHE_FORMAT);
    BlobSource *blobs = store_blob_source_new(parcel->store);
    blobs->repository = g_strdup(holder);
    return image_assemble(config, parcel->blobs, annotations, blobs, error);
}

bool registry_cache_write(const WorkingImage *working, const Image *image, const char *holder,
                          Publisher *publisher, GError **error)
{
    const Host *host = working->host;
    g_auto(Parcel) parcel = {
        .store = host->store,
        .folder = tree_draft_new(host->store, error),
        .entries = g_ptr_array_new_with_free_func((GDestroyNotify)entry_free),
        .blobs = descriptor_array_new(),
        .diff_ids = json_array(),
    };
    for (guint i = working->base->layers->len; i < image->layers->len; i++)
        add_blob(&parcel, image->layers->pdata[i], &g_array_index(image->diff_ids, Digest, i));
    if (!parcel.folder || !gather_records(&parcel, working, error) ||
        !pack_all_records(&parcel, host->jobs, error))
        return false;
    g_autoptr(Image) cache = assemble_cache(&parcel, holder, error);
    uint64_t pushed_bytes;
    return cache && publisher_finish(publisher, cache, &pushed_bytes, error);
}
