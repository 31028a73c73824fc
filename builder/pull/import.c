#include "builder/pull/import.h"

#include <elf.h>

#include "builder/layers/layer.h"
#include "builder/store/fingerprint.h"
#include "builder/store/rootfs.h"
#include "builder/store/watch.h"
#include "image/config.h"
#include "support/idmap.h"

static bool watch_path(const char *path, const struct stat *status, void *watch)
{
    watch_add(watch, path, status);
    return true;
}

static Layer *pack_directory(const Host *host, const Tree *tree, GError **error)
{
    g_autoptr(Watch) watch = watch_new(tree);
    g_autoptr(GPtrArray) entries = tree_scan_below(tree, "", watch_path, watch, error);
    if (!entries)
        return NULL;
    watch_settle(watch);
    Compression compression = { COMPRESSION_GZIP, 1 };
    g_autofree char *packing = compression_to_key(compression);
    g_autoptr(Hasher) hasher = hasher_new();
    hasher_add(hasher, packing, strlen(packing) + 1);
    for (guint i = 0; i < entries->len; i++) {
        Entry *entry = entries->pdata[i];
        /* From inside a user namespace, the host's root is nobody. */
        entry->uid = idmap_is_unmapped(entry->uid) ? 0 : entry->uid;
        entry->gid = idmap_is_unmapped(entry->gid) ? 0 : entry->gid;
        if (!fingerprint_add(hasher, host->store, tree, entry->path, entry, error))
            return NULL;
    }
    Digest key = hasher_finish(hasher);
    json_auto_t *known = store_read_record(host->store, RECORDS_FOLDERS, &key);
    g_autoptr(Layer) layer = layer_recall(host->store, known);
    if (layer)
        return g_steal_pointer(&layer);

    g_autoptr(Compressor) compressor = compressor_new(compression, host->jobs);
    g_autoptr(Meter) meter = meter_new("packed", 0);
    if (!(layer = layer_pack(host->store, tree, entries, compressor, meter, error)))
        return NULL;
    /* The layer serves this command, but is no longer what the key describes. */
    if (!watch_confirm(watch, NULL, NULL, NULL))
        return g_steal_pointer(&layer);
    json_auto_t *record = layer_to_json(layer);
    return store_write_record(host->store, RECORDS_FOLDERS, &key, record, error)
               ? g_steal_pointer(&layer)
               : NULL;
}

/* A folder says nothing of its platform, but its shell does. */
static Platform choose_platform(Tree *tree, const Platform *wanted)
{
    g_autoptr(Rootfs) rootfs = rootfs_of_tree(tree);
    unsigned machine = rootfs_read_machine(rootfs);
    if (machine == EM_X86_64)
        return (Platform){ "linux", "amd64" };
    if (machine == EM_AARCH64)
        return (Platform){ "linux", "arm64" };
    return wanted && *wanted->os ? *wanted : platform_of_host();
}

Image *import_directory(const Host *host, const char *dir, const Platform *wanted, GError **error)
{
    g_autoptr(Tree) tree = tree_wrap(dir, error);
    g_autoptr(Layer) layer = tree ? pack_directory(host, tree, error) : NULL;
    if (!layer)
        return NULL;
    Platform platform = choose_platform(tree, wanted);
    json_auto_t *config = config_new(&platform);
    json_array_append_new(json_object_get(json_object_get(config, "rootfs"), "diff_ids"),
                          json_string(layer->diff_id.text));
    g_autoptr(GPtrArray) layers = g_ptr_array_new();
    g_ptr_array_add(layers, layer->blob);
    return image_assemble(config, layers, NULL, store_blob_source_new(host->store), error);
}
