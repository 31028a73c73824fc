#include "builder/inspect/inspect.h"

#include "builder/check/check.h"
#include "builder/inventory/spdx.h"
#include "builder/inventory/weights.h"
#include "builder/layers/layer.h"
#include "builder/publish/annotations.h"
#include "support/text.h"

static json_t *json_size(uint64_t size)
{
    return json_integer((json_int_t)size);
}

typedef struct {
    const InventoryPackage *owner;
    uint64_t size;
} Share;

static int compare_shares(const void *a, const void *b)
{
    const Share *first = a, *second = b;
    return (first->size < second->size) - (first->size > second->size)
               ?: strcmp(first->owner->package->name, second->owner->package->name);
}

/* The packages that have files in the layer which no later one hides, the largest share first. */
static json_t *name_packages_in(const Inventory *inventory, guint layer)
{
    g_autoptr(GHashTable) places = g_hash_table_new(NULL, NULL); /* in `shares`, from 1 */
    g_autoptr(GArray) shares = g_array_new(FALSE, FALSE, sizeof(Share));
    for (guint i = 0; i < inventory->files->len; i++) {
        const InventoryFile *file = inventory->files->pdata[i];
        if (file->layer != layer || !file->owner || package_is_removed(file->owner->package))
            continue;
        if (!g_hash_table_contains(places, file->owner)) {
            g_array_append_vals(shares, &(Share){ file->owner }, 1);
            g_hash_table_insert(places, file->owner, GUINT_TO_POINTER(shares->len));
        }
        guint place = GPOINTER_TO_UINT(g_hash_table_lookup(places, file->owner));
        g_array_index(shares, Share, place - 1).size += file->is_hardlink ? 0 : file->size;
    }
    g_array_sort(shares, compare_shares);
    json_t *names = json_array();
    for (guint i = 0; i < shares->len; i++)
        json_array_append_new(names,
                              json_text(g_array_index(shares, Share, i).owner->package->name));
    return names;
}

/* The history's entries, one for each layer; none if they cannot be paired. */
static json_t *list_layer_events(const Image *image)
{
    json_t *events = json_array(), *event;
    size_t i;
    json_array_foreach (json_object_get(image->config, "history"), i, event) {
        if (!json_is_true(json_object_get(event, "empty_layer")))
            json_array_append(events, event);
    }
    if (json_array_size(events) != image->layers->len)
        json_array_clear(events);
    return events;
}

static json_t *describe_layers(const Image *image, const Inventory *inventory)
{
    json_auto_t *events = list_layer_events(image);
    json_t *layers = json_array();
    for (guint i = 0; i < image->layers->len; i++) {
        const Descriptor *blob = image->layers->pdata[i];
        json_array_append_new(
            layers,
            json_pack("{s:s, s:s, s:o, s:o, s:o?, s:o, s:o}", "digest", blob->digest.text,
                      "diff_id", g_array_index(image->diff_ids, Digest, i).text, "media_type",
                      json_text(blob->media_type), "size", json_size(blob->size), "unpacked",
                      inventory
                          ? json_size(g_array_index(inventory->layers, InventoryLayer, i).size)
                          : NULL,
                      "created_by",
                      json_text(json_get_text(json_array_get(events, i), "created_by")), "packages",
                      inventory ? name_packages_in(inventory, i) : layer_list_packages(blob)));
    }
    return layers;
}

static json_t *describe_installed(const Inventory *inventory)
{
    json_t *packages = json_array();
    for (guint i = 0; i < inventory->packages->len; i++) {
        const InventoryPackage *installed = inventory->packages->pdata[i];
        const Package *package = installed->package;
        if (package_is_removed(package))
            continue;
        g_autofree char *location = g_strconcat("/", package->home, NULL);
        g_autofree char *purl = purl_of_package(inventory, package);
        json_array_append_new(
            packages,
            json_pack("{s:o, s:o, s:o, s:s, s:o, s:o, s:s}", "name", json_text(package->name),
                      "version", json_text(package->version), "build",
                      json_text(*package->build ? package->build : NULL), "installer",
                      origin_get_name(package->origin), "location", json_text(location), "size",
                      json_size(installed->size), "purl", purl));
    }
    return packages;
}

static json_t *find_provenance(const Image *image, const char *name)
{
    return json_text(annotations_look_up(image, name));
}

static json_t *describe_base(const Image *image)
{
    const char *text = json_get_text(image->annotations, ANNOTATION_BASE_LAYERS);
    guint64 count = 0;
    bool is_known =
        text && g_ascii_string_to_unsigned(text, 10, 0, image->layers->len, &count, NULL);
    return json_pack("{s:o, s:o, s:o?}", "name", find_provenance(image, ANNOTATION_BASE_NAME),
                     "digest", find_provenance(image, ANNOTATION_BASE_DIGEST), "layers",
                     is_known ? json_size(count) : NULL);
}

/* The check knows which of an image's CUDA versions counts. Its findings are not wanted here. */
static void add_cuda_stack(json_t *description, const Image *image, const Inventory *inventory)
{
    g_autoptr(Target) target = target_from_config(image->config);
    g_autoptr(CheckPolicy) policy = check_policy_new();
    g_autoptr(Report) report = check_inventory(&(CheckRequest){
        .inventory = inventory, .config = image->config, .target = target, .policy = policy });
    for (const char *const *key = STRINGS("platform", "quick", "cuda", "serves", "software"); *key;
         key++)
        json_object_set(description, *key, json_object_get(report->facts, *key) ?: json_null());

    bool has_target = !target_is_empty(target);
    g_autofree char *words = has_target ? target_describe(target) : NULL;
    json_object_set_new(description, "target", has_target ? target_to_json(target) : json_null());
    json_object_set_new(description, "target_text", json_text(words));
}

json_t *inspect_image(const char *name, const Image *image, const Inventory *inventory)
{
    json_t *description = json_pack(
        "{s:o, s:s, s:o, s:o?, s:o, s:o, s:o, s:o}", "image", json_text(name), "digest",
        image->manifest->digest.text, "size", json_size(image_get_size(image)), "unpacked",
        inventory ? json_size(inventory_file_sum_sizes(inventory->root)) : NULL, "created",
        json_text(json_get_text(image->config, "created")), "base", describe_base(image), "source",
        find_provenance(image, ANNOTATION_SOURCE), "revision",
        find_provenance(image, ANNOTATION_REVISION));
    add_cuda_stack(description, image, inventory);
    json_object_set_new(description, "models", models_read_label(image->config));
    json_object_update_new(description,
                           json_pack("{s:O?, s:O?, s:o, s:o?}", "annotations", image->annotations,
                                     "config", json_object_get(image->config, "config"), "layers",
                                     describe_layers(image, inventory), "packages",
                                     inventory ? describe_installed(inventory) : NULL));
    return description;
}
