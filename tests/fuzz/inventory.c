/*
 * What a check reads in an image: installers' records, frameworks' files, ld.so.cache and
 * ld.so.conf. The input is a script of layers, or else a stored scan before its compression.
 */
#include "tests/fuzz/fuzz.h"

#include <zstd.h>

#include "builder/check/summary.h"
#include "builder/inventory/inventory_parts.h"
#include "image/config.h"
#include "support/file.h"

static GPtrArray *scan_layer(GBytes *tar)
{
    auto_fd int fd = fuzz_open(g_bytes_get_data(tar, NULL), g_bytes_get_size(tar));
    g_autoptr(Source) source = source_fd_new(fd, "layer");
    return scan_stream(source, fuzz_get_folder(), NULL);
}

static GPtrArray *recall_scan(const char *packed, size_t size)
{
    size_t room = ZSTD_compressBound(size);
    g_autofree guchar *compressed = g_malloc(room);
    g_autofree char *text =
        g_base64_encode(compressed, ZSTD_compress(compressed, room, packed, size, 1));
    json_auto_t *record = json_pack("{s:i, s:s, s:s}", "format", SCAN_FORMAT, "scan", text,
                                    "digest", digest_of_data(text, strlen(text)).text);
    return scan_from_record(record);
}

static void add_scan(GPtrArray *scans, GPtrArray *scan)
{
    if (!scan)
        return;
    json_auto_t *record = scan_to_record(scan);
    g_autoptr(GPtrArray) recalled = scan_from_record(record);
    PROPERTY(recalled);
    json_auto_t *again = scan_to_record(recalled);
    PROPERTY(json_equal(record, again));
    g_ptr_array_add(scans, scan);
}

void fuzz_inventory(const char *data, size_t size)
{
    GPtrArray *scans = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GPtrArray) layers = *data == '@' ? fuzz_make_layers(data, size) : NULL;
    for (guint i = 0; layers && i < layers->len; i++)
        add_scan(scans, scan_layer(layers->pdata[i]));
    if (!layers)
        add_scan(scans, recall_scan(data, size));

    g_autoptr(Inventory) inventory = inventory_of_scans(scans, 1);
    for (guint i = 0; i < inventory->files->len; i++) {
        const InventoryFile *file = inventory->files->pdata[i];
        PROPERTY(file->kind == ENTRY_SYMLINK || inventory_find(inventory, file->path) == file);
    }
    json_auto_t *config = config_new(&(Platform){ "linux", "amd64" });
    g_autoptr(Loader) loader = loader_new(inventory, config);
    g_ptr_array_unref(loader_list_candidates(loader, "libcudart.so.12"));
    json_auto_t *report = inventory_to_json(inventory, loader, true);
    PROPERTY(json_array_size(json_object_get(report, "frameworks")) == inventory->frameworks->len);
}
