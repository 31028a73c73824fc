#include "builder/pull/unpack.h"

#include "builder/inventory/layer_scans.h"
#include "builder/store/disk.h"
#include "builder/store/tree_scan.h"
#include "builder/store/tree_write.h"
#include "support/file.h"
#include "support/parallel.h"

/* Some of them only wait for the network. */
#define FEWEST_WORKERS 3

typedef struct {
    Digest id;
    Tree *tree;
    TreeWriter *writer; /* set while the tree is a draft */
} Slot;

typedef struct {
    const Store *store;
    const Image *image;
    Slot *slots;
    Meter *fetched, *unpacked;
} Unpacking;

static void slot_clear(void *item)
{
    Slot *slot = item;
    tree_writer_free(slot->writer);
    tree_unref(slot->tree);
}

static bool fill_draft(size_t index, void *context, GError **error)
{
    const Unpacking *work = context;
    Slot *slot = &work->slots[index];
    const Descriptor *layer = work->image->layers->pdata[index];
    if (slot->tree)
        return true;
    if (!store_fetch_blob(work->store, work->image->blobs, layer, work->fetched, error) ||
        !(slot->tree = tree_draft_new(work->store, error)))
        return error_wrap(error, "cannot fetch layer %zu", index + 1);
    slot->writer = tree_writer_new(slot->tree);
    return tree_writer_add_layer(slot->writer, work->store, &layer->digest,
                                 &g_array_index(work->image->diff_ids, Digest, index),
                                 work->unpacked, error) ||
           error_wrap(error, "cannot unpack layer %zu (%s)", index + 1, layer->digest.text);
}

/* Another process may have been quicker, and be using its tree already. */
static bool commit_draft(const Store *store, Slot *slot, const Rootfs *below, GError **error)
{
    /* Not the ID itself, which for an uncompressed first layer is also the key of its blob. */
    Digest key = digest_of_data(slot->id.text, strlen(slot->id.text));
    auto_fd int lock = store_lock_key(store, &key, error);
    if (lock < 0)
        return false;
    Tree *existing = tree_open(store, &slot->id);
    if (existing) {
        tree_unref(slot->tree);
        slot->tree = existing;
        return true;
    }
    return tree_writer_finish(slot->writer, below, error) &&
           tree_commit(slot->tree, store, &slot->id, error);
}

/* NULL unless the store still has every one. */
static Rootfs *open_steps(const Store *store, const json_t *record)
{
    g_autoptr(Rootfs) steps = rootfs_new();
    g_auto(GStrv) ids = json_to_strv(json_object_get(record, "steps"));
    for (char **text = ids; *text; text++) {
        Digest id;
        Tree *tree = digest_parse(*text, &id, NULL) ? tree_open(store, &id) : NULL;
        if (!tree)
            return NULL;
        g_ptr_array_add(steps->trees, tree);
    }
    return *ids ? g_steal_pointer(&steps) : NULL;
}

static json_t *recall_steps(const Store *store, const Image *image)
{
    Digest key = image_chain_id(image, image->layers->len);
    return image->layers->len ? store_read_record(store, RECORDS_STACKS, &key) : NULL;
}

static bool link_draft(const Store *store, Slot *slot, const Tree *step, const GPtrArray *entries,
                       GError **error)
{
    if (!(slot->tree = tree_draft_new(store, error)))
        return false;
    slot->writer = tree_writer_new(slot->tree);
    for (guint i = 0; i < entries->len; i++) {
        if (!tree_writer_link(slot->writer, entries->pdata[i], step, error))
            return false;
    }
    return true;
}

/* A layer that was packed here takes its files from its step's tree, which spares time and disk. */
static bool link_from_step(const Unpacking *work, guint count, const Tree *step, GError **error)
{
    json_auto_t *packings = store_read_record(work->store, RECORDS_LAYERS, &step->id);
    g_autoptr(GPtrArray) entries = NULL;
    for (guint i = 0; i < count; i++) {
        const json_t *runs = layer_runs_find(packings, work->image->layers->pdata[i]);
        if (!runs || work->slots[i].tree)
            continue;
        if (!entries && !(entries = tree_scan(step, error)))
            return false;
        g_autoptr(GPtrArray) own = layer_runs_select(entries, runs);
        if (own && !link_draft(work->store, &work->slots[i], step, own, error))
            return false;
    }
    return !entries || tree_confirm(step, error);
}

static bool link_from_steps(const Unpacking *work, guint count, GError **error)
{
    json_auto_t *record = recall_steps(work->store, work->image);
    g_autoptr(Rootfs) steps = open_steps(work->store, record);
    for (guint i = 0; steps && i < steps->trees->len; i++) {
        if (!link_from_step(work, count, steps->trees->pdata[i], error))
            return false;
    }
    return true;
}

static Rootfs *unpack_layers(const Host *host, const Image *image, guint count, GError **error)
{
    g_autoptr(GArray) slots = g_array_new(FALSE, TRUE, sizeof(Slot));
    g_array_set_clear_func(slots, slot_clear);
    g_array_set_size(slots, count);
    Unpacking work = { host->store, image, (Slot *)slots->data };

    bool lacks_any = false;
    for (guint i = 0; i < count; i++) {
        work.slots[i].id = image_chain_id(image, i + 1);
        lacks_any |= !(work.slots[i].tree = tree_open(host->store, &work.slots[i].id));
    }
    if (lacks_any && !link_from_steps(&work, count, error))
        return NULL;

    uint64_t fetch_size = 0, unpack_size = 0;
    for (guint i = 0; i < count; i++) {
        const Descriptor *layer = image->layers->pdata[i];
        if (work.slots[i].tree)
            continue;
        unpack_size += layer->size;
        fetch_size += store_has_blob(host->store, layer) ? 0 : layer->size;
    }
    g_autoptr(Meter) unpacked = work.unpacked = meter_new("unpacked", unpack_size);
    g_autoptr(Meter) fetched = work.fetched = meter_new("fetched", fetch_size);
    if (!disk_check_layers(host->store, fetch_size, unpack_size, error) ||
        !parallel_for(count, MAX(host->jobs, FEWEST_WORKERS), fill_draft, &work, error))
        return NULL;

    g_autoptr(Rootfs) rootfs = rootfs_new();
    for (guint i = 0; i < count; i++) {
        Slot *slot = &work.slots[i];
        if (slot->writer && !commit_draft(host->store, slot, rootfs, error))
            return NULL;
        g_ptr_array_add(rootfs->trees, tree_ref(slot->tree));
    }
    return g_steal_pointer(&rootfs);
}

Rootfs *unpack_image(const Host *host, const Image *image, GError **error)
{
    return unpack_layers(host, image, image->layers->len, error);
}

bool unpack_adopt_draft(const Store *store, Tree *draft, const Digest *id, GError **error)
{
    Slot slot = { *id, tree_ref(draft), tree_writer_new(draft) };
    bool committed = commit_draft(store, &slot, NULL, error);
    slot_clear(&slot);
    return committed;
}

bool unpack_record_steps(const Store *store, const Image *image, guint base_layers,
                         const char *const *tree_ids, GError **error)
{
    if (!tree_ids)
        return true;
    Digest key = image_chain_id(image, image->layers->len);
    /* "tree" ties the record's life to one of them. */
    json_auto_t *record = json_pack("{s:i, s:s, s:o}", "base_layers", (int)base_layers, "tree",
                                    tree_ids[0], "steps", json_from_strv(tree_ids));
    return store_write_record(store, RECORDS_STACKS, &key, record, error);
}

Rootfs *unpack_to_run(const Host *host, const Image *image, GError **error)
{
    guint count = image->layers->len;
    json_auto_t *record = recall_steps(host->store, image);
    g_autoptr(Rootfs) steps = open_steps(host->store, record);
    if (steps)
        count = (guint)CLAMP(json_get_integer(record, "base_layers"), 0, count);
    Rootfs *rootfs = unpack_layers(host, image, count, error);
    for (guint i = 0; rootfs && steps && i < steps->trees->len; i++)
        g_ptr_array_add(rootfs->trees, tree_ref(steps->trees->pdata[i]));
    return rootfs;
}
