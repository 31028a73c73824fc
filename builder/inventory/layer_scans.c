#include "builder/inventory/layer_scans.h"

#include "builder/inventory/scan.h"

json_t *layer_runs_new(const GPtrArray *tree_entries, const GPtrArray *layer_entries)
{
    g_autoptr(GHashTable) held = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < layer_entries->len; i++)
        g_hash_table_add(held, layer_entries->pdata[i]);
    json_t *runs = json_array();
    for (guint end = 0; end < tree_entries->len;) {
        bool has = json_array_size(runs) % 2;
        guint start = end;
        while (end < tree_entries->len &&
               g_hash_table_contains(held, tree_entries->pdata[end]) == has)
            end++;
        json_array_append_new(runs, json_integer(end - start));
    }
    return runs;
}

GPtrArray *layer_runs_select(const GPtrArray *whole, const json_t *runs)
{
    g_autoptr(GPtrArray) part = g_ptr_array_new();
    size_t start = 0, i;
    const json_t *run;
    json_array_foreach (runs, i, run) {
        size_t length = (size_t)json_integer_value(run);
        if (length > whole->len - start)
            return NULL;
        for (size_t j = 0; i % 2 && j < length; j++)
            g_ptr_array_add(part, whole->pdata[start + j]);
        start += length;
    }
    return start == whole->len ? g_steal_pointer(&part) : NULL;
}

const json_t *layer_runs_find(json_t *packings, const Descriptor *blob)
{
    const char *packing;
    json_t *layers, *layer;
    json_object_foreach (packings, packing, layers) {
        size_t i;
        json_array_foreach (layers, i, layer) {
            const char *digest = json_get_text(json_object_get(layer, "blob"), "digest");
            if (g_strcmp0(digest, blob->digest.text) == 0)
                return json_object_get(layer, "runs");
        }
    }
    return NULL;
}

static void derive_from_tree(const Store *store, const Digest *tree, const Image *image)
{
    json_auto_t *packings = store_read_record(store, RECORDS_LAYERS, tree);
    json_auto_t *record = store_read_record(store, RECORDS_SCANS, tree);
    g_autoptr(GPtrArray) whole = scan_from_record(record);
    for (guint i = 0; whole && i < image->layers->len; i++) {
        const Descriptor *blob = image->layers->pdata[i];
        const json_t *runs = layer_runs_find(packings, blob);
        g_autoptr(GPtrArray) part = runs ? layer_runs_select(whole, runs) : NULL;
        json_auto_t *derived = part ? scan_to_record(part) : NULL;
        if (derived)
            store_write_record(store, RECORDS_SCANS, &blob->digest, derived, NULL);
    }
}

void layer_scans_derive(const Store *store, const Image *image)
{
    Digest key = image_chain_id(image, image->layers->len);
    json_auto_t *stack = store_read_record(store, RECORDS_STACKS, &key);
    g_auto(GStrv) steps = json_to_strv(json_object_get(stack, "steps"));
    for (char **step = steps; *step; step++) {
        Digest tree;
        if (digest_parse(*step, &tree, NULL))
            derive_from_tree(store, &tree, image);
    }
}
