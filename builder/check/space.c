/* Where an image's bytes are, and which of them serve nobody. */
#include "builder/check/summary.h"

#include "support/text.h"

enum {
    MOST_PACKAGES = 8,
    MOST_HIDDEN_PATHS = 10,
    SMALLEST_WASTE = 1000 * 1000,
};

static json_t *describe_packages(const Inventory *inventory)
{
    json_t *packages = json_array();
    for (guint i = 0; i < MIN(inventory->packages->len, MOST_PACKAGES); i++) {
        const InventoryPackage *package = inventory->packages->pdata[i];
        PackageOrigin origin = package->in_base ? ORIGIN_BASE : package->package->origin;
        json_array_append_new(
            packages, json_pack("{s:o, s:o, s:s, s:I}", "name", json_text(package->package->name),
                                "version", json_text(package->package->version), "origin",
                                origin_get_name(origin), "size", (json_int_t)package->size));
    }
    return packages;
}

typedef struct {
    const char *kind;
    const char *message;
    const char *fix;
    uint64_t size;
    json_t *paths;
} Waste;

/* Keeps the array in order of size. */
static void add_waste(json_t *all, const Waste *waste)
{
    if (waste->size < SMALLEST_WASTE)
        return;
    size_t place = 0;
    while (json_get_integer(json_array_get(all, place), "size") >= (json_int_t)waste->size)
        place++;
    json_array_insert_new(all, place,
                          json_pack("{s:s, s:I, s:o, s:O, s:o}", "kind", waste->kind, "size",
                                    (json_int_t)waste->size, "message", json_text(waste->message),
                                    "paths", waste->paths, "fix", json_text(waste->fix)));
}

static bool is_real_copy(const CudaLibrary *library, const char *name)
{
    return g_str_equal(library->name, name) && !library->file->is_hardlink;
}

/* Every copy but the largest counts as waste. */
static void find_copies_of(const Inventory *inventory, const CudaLibrary *first, json_t *all)
{
    json_auto_t *paths = json_array();
    uint64_t total = 0, largest = 0;
    for (guint i = 0; i < inventory->libraries->len; i++) {
        const CudaLibrary *library = inventory->libraries->pdata[i];
        if (!is_real_copy(library, first->name))
            continue;
        json_array_append_new(paths, json_text(library->file->path));
        total += library->file->size;
        largest = MAX(largest, library->file->size);
    }
    g_autofree char *message =
        g_strdup_printf("%s is here %zu times", first->title, json_array_size(paths));
    add_waste(all, &(Waste){ "duplicate", message,
                             "keep one: wheels and conda packages bring their own CUDA, so they "
                             "need no CUDA base image",
                             total - largest, paths });
}

static void find_duplicates(const Inventory *inventory, json_t *all)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < inventory->libraries->len; i++) {
        const CudaLibrary *library = inventory->libraries->pdata[i];
        if (g_hash_table_add(seen, (void *)library->name))
            find_copies_of(inventory, library, all);
    }
}

/* Source trees, such as Nix's, and local channels are called pkgs too. */
static bool is_mistaken_for_cache(const Inventory *inventory, const InventoryFile *folder)
{
    if (!g_str_equal(folder->name, "pkgs"))
        return false;
    g_autoptr(GPtrArray) unpacked = inventory_glob_in(inventory, folder, "*/info/index.json");
    return !unpacked->len && !inventory_find_in(inventory, folder, "urls.txt");
}

static void find_caches(const Inventory *inventory, json_t *all)
{
    const struct {
        const char *owner;
        const char *const *patterns;
        const char *command;
    } caches[] = {
        { "pip", STRINGS("/root/.cache/pip", "/home/*/.cache/pip"), "pip cache purge" },
        { "uv", STRINGS("/root/.cache/uv", "/home/*/.cache/uv"), "uv cache clean" },
        { "conda",
          STRINGS("/*/*/pkgs", "/*/pkgs", "/home/*/*/pkgs", "/home/*/.conda/pkgs",
                  "/root/.conda/pkgs"),
          "conda clean -afy" },
        { "apt", STRINGS("/var/lib/apt/lists", "/var/cache/apt"),
          "rm -rf /var/lib/apt/lists/* /var/cache/apt/*" },
        { "a build step", STRINGS("/tmp", "/var/tmp"), "rm -rf /tmp/* /var/tmp/*" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(caches); i++) {
        json_auto_t *paths = json_array();
        uint64_t total = 0;
        for (const char *const *pattern = caches[i].patterns; *pattern; pattern++) {
            g_autoptr(GPtrArray) folders = inventory_glob(inventory, *pattern);
            for (guint j = 0; j < folders->len; j++) {
                const InventoryFile *folder = folders->pdata[j];
                if (is_mistaken_for_cache(inventory, folder))
                    continue;
                uint64_t size = inventory_file_sum_sizes(folder);
                if (size)
                    json_array_append_new(paths, json_text(folder->path));
                total += size;
            }
        }
        g_autofree char *message = g_strdup_printf("left behind by %s", caches[i].owner);
        g_autofree char *fix =
            g_strdup_printf("end the step that makes it with:\n%s", caches[i].command);
        add_waste(all, &(Waste){ "cache", message, fix, total, paths });
    }
}

static int compare_hidden_sizes(const void *a, const void *b)
{
    uint64_t first = (*(HiddenFile *const *)a)->size, second = (*(HiddenFile *const *)b)->size;
    return (first < second) - (first > second);
}

static void find_hidden(const Inventory *inventory, json_t *all)
{
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    g_ptr_array_extend(files, inventory->hidden, NULL, NULL);
    g_ptr_array_sort(files, compare_hidden_sizes);
    json_auto_t *paths = json_array();
    uint64_t total = 0;
    for (guint i = 0; i < files->len; i++) {
        const HiddenFile *file = files->pdata[i];
        total += file->size;
        if (i < MOST_HIDDEN_PATHS)
            json_array_append_new(paths, json_text(file->path));
    }
    g_autofree char *message =
        g_strdup_printf("downloaded, then deleted or replaced by a later layer (%u file%s)",
                        files->len, files->len == 1 ? "" : "s");
    add_waste(all, &(Waste){ "hidden", message,
                             "remove files in the step that adds them: a later one saves nothing",
                             total, paths });
}

json_t *space_describe(const Inventory *inventory)
{
    json_t *waste = json_array();
    find_duplicates(inventory, waste);
    find_caches(inventory, waste);
    find_hidden(inventory, waste);
    return json_pack("{s:I, s:o, s:o}", "unpacked",
                     (json_int_t)inventory_file_sum_sizes(inventory->root), "packages",
                     describe_packages(inventory), "waste", waste);
}
