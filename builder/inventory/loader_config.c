/* Reads ld.so.cache and ld.so.conf. */
#include <string.h>

#include "builder/inventory/loader_parts.h"
#include "support/text.h"

/* The layouts are those of glibc's dl-cache.h. Before 2.32, an older table comes first. */
#define CACHE_MAGIC "glibc-ld.so.cache1.1"
#define OLD_CACHE_MAGIC "ld.so-1.7.0"

typedef struct {
    char magic[sizeof CACHE_MAGIC - 1];
    uint32_t count;
    uint32_t unused[6];
} CacheHeader;

typedef struct {
    uint32_t flags;
    uint32_t name;
    uint32_t path;
    uint32_t unused;
    uint64_t cpu_features;
} CacheEntry;

/* Where the new table starts. */
static uint64_t skip_old_table(const char *data, size_t size)
{
    enum {
        COUNT_OFFSET = 12,
        HEADER_SIZE = 16,
        ENTRY_SIZE = 12,
    };
    if (size < HEADER_SIZE || !g_str_has_prefix(data, OLD_CACHE_MAGIC))
        return 0;
    uint32_t count;
    memcpy(&count, data + COUNT_OFFSET, sizeof count);
    return (HEADER_SIZE + (uint64_t)count * ENTRY_SIZE + 7) & ~UINT64_C(7);
}

GHashTable *ld_cache_read(const Inventory *inventory)
{
    GHashTable *cache =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_ptr_array_unref);
    const InventoryFile *file = inventory_find(inventory, "/etc/ld.so.cache");
    const char *data = inventory_file_get_text(file);
    uint64_t start = data ? skip_old_table(data, file->size) : 0;
    CacheHeader header;
    if (!data || start + sizeof header > file->size || !g_str_has_prefix(data + start, CACHE_MAGIC))
        return cache;
    data += start;
    size_t size = file->size - start;
    memcpy(&header, data, sizeof header);

    CacheEntry entry;
    for (size_t i = 0; i < MIN(header.count, (size - sizeof header) / sizeof entry); i++) {
        memcpy(&entry, data + sizeof header + i * sizeof entry, sizeof entry);
        /* A variant for some CPUs stands beside the plain library, which serves here. */
        if (entry.name >= size || entry.path >= size || entry.cpu_features)
            continue;
        char *name = (char *)data + entry.name;
        if (!g_hash_table_contains(cache, name))
            g_hash_table_insert(cache, name, g_ptr_array_new());
        g_ptr_array_add(g_hash_table_lookup(cache, name), (char *)data + entry.path);
    }
    return cache;
}

static void configured_folder_free(void *data)
{
    ConfiguredFolder *configured = data;
    g_free(configured->folder);
    g_free(configured);
}

typedef struct {
    const Inventory *inventory;
    GPtrArray *folders;
    GHashTable *seen; /* so that files which include each other end */
} ConfReader;

static void read_conf_files(ConfReader *reader, const InventoryFile *folder, const char *pattern);

static void read_conf_line(ConfReader *reader, const InventoryFile *source, char *line)
{
    line[strcspn(line, "#")] = '\0';
    g_auto(GStrv) words = g_strsplit_set(g_strstrip(line), " \t", -1);
    if (g_strcmp0(words[0], "include") == 0) {
        for (char **pattern = words + 1; *pattern; pattern++)
            read_conf_files(reader, source->parent, *pattern);
    } else if (*line == '/') {
        ConfiguredFolder configured = { g_strdup(line), source };
        g_ptr_array_add(reader->folders, g_memdup2(&configured, sizeof configured));
    }
}

static void read_conf_files(ConfReader *reader, const InventoryFile *folder, const char *pattern)
{
    enum {
        MOST_FILES = 1000
    };
    g_autoptr(GPtrArray) files = inventory_glob_in(reader->inventory, folder, pattern);
    for (guint i = 0; i < files->len && g_hash_table_size(reader->seen) < MOST_FILES; i++) {
        const char *text = inventory_file_get_text(files->pdata[i]);
        if (!text || !g_hash_table_add(reader->seen, files->pdata[i]))
            continue;
        g_auto(GStrv) lines = text_split_lines(text);
        for (char **line = lines; *line; line++)
            read_conf_line(reader, files->pdata[i], *line);
    }
}

GPtrArray *ld_conf_read(const Inventory *inventory)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    ConfReader reader = { inventory, g_ptr_array_new_with_free_func(configured_folder_free), seen };
    read_conf_files(&reader, inventory->root, "etc/ld.so.conf");
    return reader.folders;
}
