#include "builder/export.h"

#include "builder/inventory/inventory.h"
#include "builder/inventory/layer_scans.h"
#include "builder/layers/packing.h"
#include "builder/pull/unpack.h"
#include "builder/store/disk.h"
#include "builder/store/tree_scan.h"
#include "support/parallel.h"
#include "support/text.h"

enum {
    USUAL_MOST_LAYERS = 100, /* others will want to build on the image */
};

/* One snapshot on its way into the image. */
typedef struct {
    Snapshot *snapshot;
    char *packing;
    GPtrArray *layers;  /* of Layer; NULL ones wait to be packed */
    GPtrArray *entries; /* these two only if it must be packed */
    GPtrArray *parts;
} Output;

typedef struct {
    Output *output;
    guint index;
} Task;

typedef struct {
    WorkingImage *working;
    const Store *store;
    Publisher *publisher;
    GPtrArray *outputs;
    GArray *tasks;
    const Packer *packer;
    Compressor *compressor;
    Meter *meter;
} Export;

static void output_free(void *item)
{
    Output *output = item;
    g_free(output->packing);
    g_clear_pointer(&output->layers, g_ptr_array_unref);
    g_clear_pointer(&output->parts, g_ptr_array_unref);
    g_clear_pointer(&output->entries, g_ptr_array_unref);
    g_free(output);
}

static const Part *part_of(const Task *task)
{
    return task->output->parts->pdata[task->index];
}

static bool plan_packing(Export *export, Output *output, SplitLimits limits, GError **error)
{
    if (!snapshot_open(output->snapshot, export->store) &&
        !working_image_get_lazy_rootfs(export->working, error))
        return false;
    const Tree *tree = output->snapshot->tree;
    if (!(output->entries = tree_scan(tree, error)) ||
        !(output->parts = split_tree(tree, output->entries, limits, error)) ||
        !tree_confirm(tree, error))
        return false;
    output->layers = g_ptr_array_new_with_free_func((GDestroyNotify)layer_free);
    g_ptr_array_set_size(output->layers, (int)output->parts->len);
    for (guint i = 0; i < output->parts->len; i++) {
        Task task = { output, i };
        g_array_append_val(export->tasks, task);
    }
    return true;
}

static void *copy_layer(const void *layer, G_GNUC_UNUSED void *unused)
{
    return layer_dup(layer);
}

/* Packages get layers of their own while the image has fewer than `most_layers`. */
static bool plan_outputs(Export *export, int most_layers, GError **error)
{
    const WorkingImage *working = export->working;
    const GPtrArray *snapshots = working->snapshots;
    g_autofree char *format = compression_to_key(compressor_get_compression(export->compressor));
    /* Beyond the one layer that each step is sure of. */
    int spare = most_layers - (int)working->base->layers->len - (int)snapshots->len;
    for (guint i = 0; i < snapshots->len; i++) {
        Output *output = g_new0(Output, 1);
        g_ptr_array_add(export->outputs, output);
        output->snapshot = snapshots->pdata[i];
        SplitLimits limits = packer_get_limits(export->packer, spare);
        output->packing = g_strdup_printf("%s/%u/%" G_GUINT64_FORMAT, format, limits.most_parts,
                                          limits.most_bytes);
        bool is_empty = snapshot_is_empty(output->snapshot);
        g_autoptr(Packing) known =
            is_empty ? NULL : packing_recall(export->store, &output->snapshot->id, output->packing);
        output->layers = is_empty ? g_ptr_array_new()
                         : known  ? g_steal_pointer(&known->layers)
                                  : NULL;
        if (output->snapshot->weights)
            output->layers = g_ptr_array_copy(output->snapshot->weights, copy_layer, NULL);
        if (!output->layers && !plan_packing(export, output, limits, error))
            return false;
        spare -= (int)output->layers->len - 1;
    }
    return true;
}

static guint count_layers(const Export *export)
{
    guint count = export->working->base->layers->len;
    for (guint i = 0; i < export->outputs->len; i++)
        count += ((Output *)export->outputs->pdata[i])->layers->len;
    return count;
}

static bool plan_runnable_image(Export *export, GError **error)
{
    if (!plan_outputs(export, USUAL_MOST_LAYERS, error))
        return false;
    if (count_layers(export) <= MOST_RUNNABLE_LAYERS)
        return true;
    /* Cuts by size need the room that the packages were given. */
    g_array_set_size(export->tasks, 0);
    g_ptr_array_set_size(export->outputs, 0);
    if (!plan_outputs(export, 0, error))
        return false;
    if (count_layers(export) <= MOST_RUNNABLE_LAYERS)
        return true;
    error_set(error, ERROR_USAGE, "cut at %s, the image has %u layers, and Docker can run only %d",
              size_format(packer_get_limits(export->packer, 0).most_bytes).text,
              count_layers(export), MOST_RUNNABLE_LAYERS);
    return error_hint(error, "raise --max-layer-size, or join steps");
}

static bool publish_ready_layers(const Export *export, GError **error)
{
    const Image *base = export->working->base;
    for (guint i = 0; i < base->layers->len; i++) {
        if (!publisher_add_blob(export->publisher, base->layers->pdata[i], base->blobs, error))
            return false;
    }
    for (guint i = 0; i < export->outputs->len; i++) {
        const Output *output = export->outputs->pdata[i];
        for (guint j = 0; !output->parts && j < output->layers->len; j++) {
            const Layer *layer = output->layers->pdata[j];
            if (!publisher_add_blob(export->publisher, layer->blob, NULL, error))
                return false;
        }
    }
    return true;
}

static bool pack_part(size_t index, void *context, GError **error)
{
    const Export *export = context;
    const Task *task = &g_array_index(export->tasks, Task, index);
    const Part *part = part_of(task);
    Layer *layer = layer_reuse_or_pack(export->store, task->output->snapshot->tree, part->entries,
                                       export->compressor, export->meter, error);
    if (!layer)
        return error_wrap(error, "cannot write a layer of '%s'", task->output->snapshot->title);
    task->output->layers->pdata[task->index] = layer;
    json_decref(layer->runs);
    layer->runs = layer_runs_new(task->output->entries, part->entries);
    if (part->packages->len) {
        g_autofree char *names = text_array_join(part->packages, ",");
        layer->blob->annotations = json_pack("{s:o}", PACKAGES_ANNOTATION, json_text(names));
    }
    return publisher_add_blob(export->publisher, layer->blob, NULL, error);
}

/* The last layer's upload overlaps with nothing, so it should be a small one. */
static int larger_first(const void *a, const void *b)
{
    return (part_of(a)->size < part_of(b)->size) - (part_of(a)->size > part_of(b)->size);
}

static bool pack_parts(Export *export, GError **error)
{
    uint64_t size = 0;
    for (guint i = 0; i < export->tasks->len; i++)
        size += part_of(&g_array_index(export->tasks, Task, i))->size;
    meter_grow(export->meter, size);
    disk_check_packing(export->store, size);
    g_array_sort(export->tasks, larger_first);
    unsigned streams = packer_count_streams(export->packer);
    if (!parallel_for(export->tasks->len, streams, pack_part, export, error))
        return false;
    for (guint i = 0; i < export->outputs->len; i++) {
        const Output *output = export->outputs->pdata[i];
        if (output->parts && !packing_record(export->store, &output->snapshot->id, output->packing,
                                             output->layers, error))
            return false;
    }
    return true;
}

/* Two steps may write the same files, but GKE's image streaming refuses a repeated layer. */
static bool pad_repeated_layers(const Export *export, GError **error)
{
    const GArray *of_base = export->working->base->diff_ids;
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < of_base->len; i++)
        g_hash_table_add(seen, g_strdup(g_array_index(of_base, Digest, i).text));
    for (guint i = 0; i < export->outputs->len; i++) {
        const GPtrArray *layers = ((Output *)export->outputs->pdata[i])->layers;
        for (guint j = 0; j < layers->len; j++) {
            Layer *layer = layers->pdata[j];
            bool is_repeated = g_hash_table_contains(seen, layer->diff_id.text);
            while (!g_hash_table_add(seen, g_strdup(layer->diff_id.text))) {
                if (!(layer = layer_reuse_or_pad(export->store, layer, export->compressor, error)))
                    return false;
                layer_free(layers->pdata[j]);
                layers->pdata[j] = layer;
            }
            if (is_repeated && !publisher_add_blob(export->publisher, layer->blob, NULL, error))
                return false;
        }
    }
    return true;
}

/* Tools pair the entries that are not empty_layer with the layers, so the counts must agree. */
static json_t *inherit_history(const Image *base)
{
    json_t *history = json_object_get(base->config, "history"), *event;
    size_t i, layers = 0;
    json_array_foreach (history, i, event)
        layers += !json_is_true(json_object_get(event, "empty_layer"));
    if (json_is_array(history) && layers == base->layers->len)
        return json_deep_copy(history);
    history = json_array();
    for (i = 0; i < base->layers->len; i++)
        json_array_append_new(history, json_pack("{s:s}", "comment", "a layer of the base"));
    return history;
}

static void add_settings(json_t *history, GStrv titles, const char *date)
{
    for (; titles && *titles; titles++)
        json_array_append_new(history, json_pack("{s:s, s:o, s:b}", "created", date, "created_by",
                                                 json_text(*titles), "empty_layer", true));
}

static void add_history(json_t *history, const Output *output, const char *date)
{
    add_settings(history, output->snapshot->settings, date);
    for (guint i = 0; i < MAX(output->layers->len, 1); i++) {
        json_t *event = json_pack("{s:s, s:o}", "created", date, "created_by",
                                  json_text(output->snapshot->title));
        if (!output->layers->len)
            json_object_set_new(event, "empty_layer", json_true());
        json_array_append_new(history, event);
    }
}

static Image *assemble(const Export *export, int64_t created, GError **error)
{
    const Image *base = export->working->base;
    g_autoptr(GDateTime) moment = g_date_time_new_from_unix_utc(created);
    g_autofree char *date = g_date_time_format_iso8601(moment);
    g_autoptr(GPtrArray) blobs = g_ptr_array_new();
    json_t *diff_ids = json_array(), *history = inherit_history(base);
    for (guint i = 0; i < base->layers->len; i++) {
        g_ptr_array_add(blobs, base->layers->pdata[i]);
        json_array_append_new(diff_ids, json_string(g_array_index(base->diff_ids, Digest, i).text));
    }
    guint base_layers = blobs->len;
    for (guint i = 0; i < export->outputs->len; i++) {
        const Output *output = export->outputs->pdata[i];
        add_history(history, output, date);
        if (base->layers->len + i < export->working->base_tree_count)
            base_layers += output->layers->len;
        for (guint j = 0; j < output->layers->len; j++) {
            const Layer *layer = output->layers->pdata[j];
            g_ptr_array_add(blobs, layer->blob);
            json_array_append_new(diff_ids, json_string(layer->diff_id.text));
        }
    }

    add_settings(history, export->working->settings, date);

    json_object_set_new(export->working->annotations, ANNOTATION_BASE_LAYERS,
                        json_sprintf("%u", base_layers));
    json_auto_t *config = json_deep_copy(export->working->config);
    json_object_update_new(config,
                           json_pack("{s:s, s:o, s:{s:s, s:o}}", "created", date, "history",
                                     history, "rootfs", "type", "layers", "diff_ids", diff_ids));
    return image_assemble(config, blobs, export->working->annotations,
                          store_blob_source_new(export->store), error);
}

static bool record_steps(const Export *export, const Image *image, GError **error)
{
    g_auto(GStrv) ids = NULL;
    guint count = export->working->base->layers->len, below = count;
    for (guint i = 0; i < export->outputs->len; i++) {
        const Output *output = export->outputs->pdata[i];
        count += output->layers->len;
        /* Weights have no tree, so they and all below them are unpacked as a base is. */
        if (output->snapshot->weights) {
            g_clear_pointer(&ids, g_strfreev);
            below = count;
        } else if (!snapshot_is_empty(output->snapshot)) {
            strv_append(&ids, output->snapshot->id.text);
        }
    }
    return unpack_record_steps(export->store, image, below, (const char *const *)ids, error);
}

Image *export_image(WorkingImage *working, const Packer *packer, int64_t created,
                    Publisher *publisher, GError **error)
{
    const Host *host = working->host;
    g_autoptr(GPtrArray) outputs = g_ptr_array_new_with_free_func(output_free);
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(Task));
    g_autoptr(Meter) meter = meter_new("packed", 0);
    Export export = { .working = working,
                      .store = host->store,
                      .publisher = publisher,
                      .outputs = outputs,
                      .tasks = tasks,
                      .packer = packer,
                      .compressor = packer_get_compressor(packer),
                      .meter = meter };
    if (!plan_runnable_image(&export, error) || !publish_ready_layers(&export, error) ||
        !pack_parts(&export, error) || !pad_repeated_layers(&export, error))
        return NULL;
    g_autoptr(Image) image = assemble(&export, created, error);
    return image && record_steps(&export, image, error) ? g_steal_pointer(&image) : NULL;
}
