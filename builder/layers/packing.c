#include "builder/layers/packing.h"

#include "builder/layers/excerpt.h"
#include "builder/store/disk.h"
#include "builder/store/placeholders.h"
#include "builder/store/tree_scan.h"
#include "builder/store/tree_write.h"
#include "support/parallel.h"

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

Packing *packing_recall(const Store *store, const Digest *tree, const char *name)
{
    json_auto_t *record = store_read_record(store, RECORDS_LAYERS, tree);
    const char *each;
    json_t *list;
    json_object_foreach (record, each, list) {
        GPtrArray *layers = !name || g_str_equal(name, each) ? recall_list(store, list) : NULL;
        if (layers)
            return g_memdup2(&(Packing){ *tree, g_strdup(each), layers }, sizeof(Packing));
    }
    return NULL;
}

void packing_free(Packing *packing)
{
    if (!packing)
        return;
    g_free(packing->name);
    g_clear_pointer(&packing->layers, g_ptr_array_unref);
    g_free(packing);
}

bool packing_record(const Store *store, const Digest *tree, const char *name,
                    const GPtrArray *layers, GError **error)
{
    json_auto_t *record = store_read_record(store, RECORDS_LAYERS, tree) ?: json_object();
    json_t *list = json_array();
    for (guint i = 0; i < layers->len; i++)
        json_array_append_new(list, layer_to_json(layers->pdata[i]));
    json_object_set_new(record, name, list);
    return store_write_record(store, RECORDS_LAYERS, tree, record, error);
}

void packing_keep_packages(Packing *packing, GHashTable *names)
{
    for (guint i = packing->layers->len; i-- > 0;) {
        json_auto_t *list = layer_list_packages(((Layer *)packing->layers->pdata[i])->blob);
        g_auto(GStrv) held = json_to_strv(list);
        char **name = held;
        while (*name && !g_hash_table_contains(names, *name))
            name++;
        if (!*name)
            g_ptr_array_remove_index(packing->layers, i);
    }
}

/* One layer on its way into the draft. */
typedef struct {
    const Layer *whole;
    Excerpt *excerpt;  /* in its place; may be NULL */
    GHashTable *paths; /* that it holds, if it is a package's */
    TreeWriter *writer;
} Piece;

static void piece_clear(void *item)
{
    Piece *piece = item;
    excerpt_free(piece->excerpt);
    g_clear_pointer(&piece->paths, g_hash_table_unref);
}

static const Layer *get_source(const Piece *piece)
{
    return piece->excerpt ? piece->excerpt->layer : piece->whole;
}

typedef struct {
    const Store *store;
    Meter *meter;
} Prefetch;

static bool prefetch_piece(void *piece, void *context, GError **error)
{
    const Prefetch *prefetch = context;
    return store_fetch_blob(prefetch->store, NULL, get_source(piece)->blob, prefetch->meter, error);
}

static bool add_entry(const Entry *entry, Source *content, void *context, GError **error)
{
    const Piece *piece = context;
    if (piece->paths)
        g_hash_table_add(piece->paths, g_strdup(entry->path));
    return tree_writer_add(piece->writer, entry, content, error);
}

static bool unpack_piece(const Store *store, const Packing *packing, Piece *piece, Tree *draft,
                         Meter *meter, GError **error)
{
    const Layer *layer = get_source(piece);
    if (!store_read_layer(store, &layer->blob->digest, &layer->diff_id, meter, add_entry, piece,
                          error))
        return false;
    PlaceholderOrigin origin = { piece->whole->blob, piece->whole->diff_id, packing->tree };
    for (guint i = 0; piece->excerpt && i < piece->excerpt->left_out->len; i++) {
        const Entry *entry = piece->excerpt->left_out->pdata[i];
        if (!add_entry(entry, NULL, piece, error) ||
            !placeholder_add(store, draft, entry, &origin, error))
            return false;
    }
    return true;
}

/* The layers make one tree, so they are unpacked in order while the later ones download. */
static bool unpack_pieces(const Store *store, const Packing *packing, GArray *pieces, Tree *draft,
                          GError **error)
{
    uint64_t fetch_size = 0, unpack_size = 0;
    for (guint i = 0; i < pieces->len; i++) {
        const Descriptor *blob = get_source(&g_array_index(pieces, Piece, i))->blob;
        unpack_size += blob->size;
        fetch_size += store_has_blob(store, blob) ? 0 : blob->size;
    }
    if (!disk_check_layers(store, fetch_size, unpack_size, error))
        return false;

    g_autoptr(Meter) unpacked = meter_new("unpacked", unpack_size);
    g_autoptr(Meter) fetched = meter_new("fetched", fetch_size);
    Prefetch prefetch = { store, fetched };
    g_autoptr(JobQueue) queue =
        job_queue_new(STORE_PARALLEL_DOWNLOADS, prefetch_piece, NULL, &prefetch);
    for (guint i = 0; i < pieces->len; i++)
        job_queue_take(queue, &g_array_index(pieces, Piece, i), NULL);
    for (guint i = 0; i < pieces->len; i++) {
        Piece *piece = &g_array_index(pieces, Piece, i);
        /* Waits for the download under way, and meets the same error if that failed. */
        if (!prefetch_piece(piece, &prefetch, error) ||
            !unpack_piece(store, packing, piece, draft, unpacked, error))
            return false;
    }
    return true;
}

/* So that a later tree that links these very files gets their layers unread. */
static bool note_inodes(const Store *store, const Packing *packing, const GArray *pieces,
                        const Tree *draft, GError **error)
{
    g_autoptr(GPtrArray) entries = tree_scan(draft, error);
    g_autofree char *compression = g_strndup(packing->name, strcspn(packing->name, "/"));
    for (guint i = 0; entries && i < pieces->len; i++) {
        const Piece *piece = &g_array_index(pieces, Piece, i);
        g_autoptr(GPtrArray) own = g_ptr_array_new();
        for (guint j = 0; piece->paths && j < entries->len; j++) {
            if (g_hash_table_contains(piece->paths, ((Entry *)entries->pdata[j])->path))
                g_ptr_array_add(own, entries->pdata[j]);
        }
        if (own->len && !layer_note_unpacked(store, piece->whole, draft, own, compression, error))
            return false;
    }
    return entries != NULL;
}

Tree *packing_unpack(const Store *store, const Packing *packing, const Rootfs *below, bool lazily,
                     GError **error)
{
    g_autoptr(Tree) draft = tree_draft_new(store, error);
    if (!draft)
        return NULL;
    g_autoptr(TreeWriter) writer = tree_writer_new(draft);
    g_autoptr(GArray) pieces = g_array_new(FALSE, FALSE, sizeof(Piece));
    g_array_set_clear_func(pieces, piece_clear);
    for (guint i = 0; i < packing->layers->len; i++) {
        const Layer *layer = packing->layers->pdata[i];
        Piece piece = { layer, .writer = writer };
        if (lazily && !store_has_blob(store, layer->blob))
            piece.excerpt = excerpt_recall(store, layer->blob);
        if (json_get_text(layer->blob->annotations, PACKAGES_ANNOTATION))
            piece.paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        g_array_append_val(pieces, piece);
    }
    return unpack_pieces(store, packing, pieces, draft, error) &&
                   tree_writer_finish(writer, below, error) &&
                   note_inodes(store, packing, pieces, draft, error)
               ? g_steal_pointer(&draft)
               : NULL;
}
