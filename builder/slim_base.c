#include "builder/slim_base.h"

#include "builder/pull/unpack.h"
#include "builder/slim/draft.h"
#include "builder/slim/summary.h"
#include "builder/store/tree_merge.h"
#include "builder/store/tree_scan.h"
#include "support/file.h"
#include "support/idmap.h"

/* A record has the summary in "tally", and in "layers" each new Layer, or null for one that is as
 * it was. */

/* Whether slimming has put any file in `draft` that is not `original`'s own. */
static bool differs(const Tree *draft, const Tree *original, GHashTable *rewritten)
{
    g_autoptr(GList) paths = g_hash_table_get_keys(rewritten);
    for (const GList *path = paths; path; path = path->next) {
        struct stat ours, theirs;
        if (fstatat(draft->fd, path->data, &ours, AT_SYMLINK_NOFOLLOW) == 0 &&
            (fstatat(original->fd, path->data, &theirs, AT_SYMLINK_NOFOLLOW) < 0 ||
             ours.st_ino != theirs.st_ino))
            return true;
    }
    return false;
}

static json_t *pack_again(const Host *host, const Tree *draft, const Descriptor *old,
                          GError **error)
{
    Compression compression;
    const char *format = g_str_has_suffix(old->media_type, "zstd") ? "zstd" : "gzip";
    g_autoptr(GPtrArray) entries = tree_scan(draft, error);
    if (!entries || !compression_parse(format, &compression, error))
        return NULL;
    g_autoptr(Compressor) compressor = compressor_new(compression, host->jobs);
    g_autoptr(Meter) meter = meter_new("packed", 0);
    g_autoptr(Layer) layer = layer_pack(host->store, draft, entries, compressor, meter, error);
    if (!layer)
        return NULL;
    const char *packages = json_get_text(old->annotations, PACKAGES_ANNOTATION);
    if (packages)
        layer->blob->annotations = json_pack("{s:s}", PACKAGES_ANNOTATION, packages);
    return layer_to_json(layer);
}

/* Gives the record, and leaves a draft for each layer in `drafts`. */
static json_t *slim_layers(WorkingImage *working, Rootfs *drafts, GError **error)
{
    const Host *host = working->host;
    const Rootfs *originals = working_image_get_rootfs(working, error);
    if (!originals)
        return NULL;
    json_auto_t *summary = slim_summary_new();
    json_auto_t *layers = json_array();
    g_autoptr(GHashTable) rewritten = rewritten_files_new();
    Slimming slimming = { .store = host->store,
                          .jobs = host->jobs,
                          .no_cache = working->no_cache,
                          .options = working->slim,
                          .rewritten = rewritten,
                          .summary = summary };
    for (guint i = 0; i < working->base->layers->len; i++) {
        Tree *original = originals->trees->pdata[i];
        g_autoptr(Tree) draft = tree_draft_new(host->store, error);
        json_t *layer = NULL;
        if (draft && tree_merge_under(draft, original, error) &&
            slim_draft(&slimming, draft, drafts, error))
            layer = differs(draft, original, rewritten)
                        ? pack_again(host, draft, working->base->layers->pdata[i], error)
                        : json_null();
        if (!layer) {
            error_wrap(error, "cannot slim layer %u of the base", i + 1);
            return NULL;
        }
        json_array_append_new(layers, layer);
        g_ptr_array_add(drafts->trees, g_steal_pointer(&draft));
    }
    if (!rootfs_confirm(originals, error))
        return NULL;
    return json_pack("{s:O, s:O}", "tally", summary, "layers", layers);
}

/* Fails with ERROR_NOT_FOUND if the store has lost what the record names. */
static Image *assemble_base(const Store *store, const Image *old, const json_t *record,
                            GError **error)
{
    json_auto_t *config = json_deep_copy(old->config);
    json_t *diff_ids = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
    g_autoptr(GPtrArray) blobs = descriptor_array_new();
    for (guint i = 0; i < old->layers->len; i++) {
        const json_t *replacement = json_array_get(json_object_get(record, "layers"), i);
        g_autoptr(Layer) layer = layer_recall(store, replacement);
        if (!layer && !json_is_null(replacement)) {
            error_set(error, ERROR_NOT_FOUND, "the slimmed layer %u has vanished", i + 1);
            return NULL;
        }
        g_ptr_array_add(blobs, descriptor_dup(layer ? layer->blob : old->layers->pdata[i]));
        if (layer)
            json_array_set_new(diff_ids, i, json_string(layer->diff_id.text));
    }
    /* The layers that stay can still be mounted from the base's repository. */
    BlobSource *source = store_blob_source_new(store);
    source->repository = g_strdup(old->blobs->repository);
    return image_assemble(config, blobs, NULL, source, error);
}

static Image *slim_afresh(WorkingImage *working, const Digest *key, json_t **record, GError **error)
{
    const Store *store = working->host->store;
    g_autoptr(Rootfs) drafts = rootfs_new();
    json_decref(*record);
    if (!(*record = slim_layers(working, drafts, error)))
        return NULL;
    g_autoptr(Image) base = assemble_base(store, working->base, *record, error);
    for (guint i = 0; base && i < drafts->trees->len; i++) {
        Digest id = image_chain_id(base, i + 1);
        if (!unpack_adopt_draft(store, drafts->trees->pdata[i], &id, error))
            return NULL;
    }
    return base && store_write_record(store, RECORDS_SLIM_BASES, key, *record, error)
               ? g_steal_pointer(&base)
               : NULL;
}

bool slim_base(WorkingImage *working, GError **error)
{
    const Store *store = working->host->store;
    const Image *old = working->base;
    if (!old->layers->len)
        return true;
    progress_step("slim the base");
    g_autofree char *packing = compression_to_key((Compression){ COMPRESSION_GZIP });
    json_auto_t *inputs = json_pack("[s, s, b, o]", packing, old->manifest->digest.text,
                                    idmap_is_single(), slim_options_to_key(working->slim));
    Digest key = digest_of_json(inputs);
    auto_fd int lock = store_lock_key(store, &key, error);
    if (lock < 0)
        return false;

    json_auto_t *record =
        working->no_cache ? NULL : store_read_record(store, RECORDS_SLIM_BASES, &key);
    g_autoptr(Image) base = assemble_base(store, old, record, NULL);
    if (base)
        progress_note("cached");
    else if (!(base = slim_afresh(working, &key, &record, error)))
        return false;
    slim_summary_merge(working->slimmed, json_object_get(record, "tally"));
    if (slim_summary_is_empty(working->slimmed))
        return true;
    /* The new base reads its layers through the store. */
    if (!store_keep_layers(store, old, NULL, error))
        return false;
    working_image_replace_base(working, g_steal_pointer(&base));
    return true;
}
