/* An inventory's life, and finding files in it. */
#include <fnmatch.h>
#include <string.h>

#include "builder/inventory/inventory_parts.h"
#include "image/config.h"
#include "support/text.h"

Inventory *inventory_of_scans(GPtrArray *scans, guint base_layer_count)
{
    Inventory *inventory = g_new0(Inventory, 1);
    inventory->scans = scans;
    inventory->base_layer_count = base_layer_count;
    inventory_merge(inventory);
    inventory_assign_owners(inventory);
    inventory_count_sizes(inventory);
    inventory_find_frameworks(inventory);
    inventory_find_libraries(inventory);
    return inventory;
}

void inventory_free(Inventory *inventory)
{
    if (!inventory)
        return;
    g_ptr_array_unref(inventory->libraries);
    g_ptr_array_unref(inventory->frameworks);
    g_ptr_array_unref(inventory->packages);
    g_array_unref(inventory->nested);
    g_ptr_array_unref(inventory->binaries);
    g_ptr_array_unref(inventory->files);
    g_ptr_array_unref(inventory->hidden);
    g_array_unref(inventory->layers);
    g_hash_table_unref(inventory->by_path);
    g_ptr_array_unref(inventory->nodes);
    g_ptr_array_unref(inventory->scans);
    g_free(inventory);
}

/* As many links as the kernel follows. */
#define MOST_LINKS 40

static InventoryFile *walk(const Inventory *inventory, const InventoryFile *from, const char *path,
                           bool follow_last, unsigned *links)
{
    InventoryFile *file = *path == '/' ? inventory->root : (InventoryFile *)from;
    g_autoptr(GString) key = g_string_new(NULL);
    while (file && *(path += strspn(path, "/"))) {
        const char *name = path;
        size_t length = strcspn(path, "/");
        path += length;
        if (file->kind != ENTRY_DIRECTORY)
            return NULL;
        if (length <= 2 && strspn(name, ".") == length) {
            file = length == 2 && file->parent ? file->parent : file;
            continue;
        }
        g_string_assign(key, file->parent ? file->path : "");
        g_string_append_len(g_string_append_c(key, '/'), name, (gssize)length);
        file = g_hash_table_lookup(inventory->by_path, key->str);
        if (file && file->kind == ENTRY_SYMLINK && (*path || follow_last))
            file = ++*links > MOST_LINKS ? NULL
                                         : walk(inventory, file->parent, file->link, true, links);
    }
    return file;
}

InventoryFile *inventory_find_entry(const Inventory *inventory, const char *path)
{
    InventoryFile *file = g_hash_table_lookup(inventory->by_path, path);
    return file ? file : walk(inventory, inventory->root, path, false, &(unsigned){ 0 });
}

const InventoryFile *inventory_find_in(const Inventory *inventory, const InventoryFile *folder,
                                       const char *path)
{
    return folder ? walk(inventory, folder, path, true, &(unsigned){ 0 }) : NULL;
}

const InventoryFile *inventory_find(const Inventory *inventory, const char *path)
{
    return inventory_find_in(inventory, inventory->root, path);
}

static void add_once(GPtrArray *files, GHashTable *seen, const InventoryFile *file)
{
    if (file && g_hash_table_add(seen, (void *)file))
        g_ptr_array_add(files, (void *)file);
}

/* What one component of a pattern names within any of `folders`. */
static GPtrArray *match_component(const Inventory *inventory, const GPtrArray *folders,
                                  const char *pattern)
{
    GPtrArray *matches = g_ptr_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < folders->len; i++) {
        const InventoryFile *folder = folders->pdata[i];
        if (!strpbrk(pattern, "*?[")) {
            add_once(matches, seen, inventory_find_in(inventory, folder, pattern));
            continue;
        }
        for (guint j = 0; folder->children && j < folder->children->len; j++) {
            const InventoryFile *child = folder->children->pdata[j];
            if (fnmatch(pattern, child->name, FNM_PERIOD) == 0)
                add_once(matches, seen, inventory_find_in(inventory, folder, child->name));
        }
    }
    return matches;
}

GPtrArray *inventory_glob_in(const Inventory *inventory, const InventoryFile *folder,
                             const char *pattern)
{
    GPtrArray *matches = g_ptr_array_new();
    if (folder)
        g_ptr_array_add(matches, *pattern == '/' ? inventory->root : (void *)folder);
    g_auto(GStrv) components = g_strsplit(pattern, "/", -1);
    for (char **component = components; *component; component++) {
        g_autoptr(GPtrArray) folders = matches;
        matches = match_component(inventory, folders, *component);
    }
    return matches;
}

GPtrArray *inventory_glob(const Inventory *inventory, const char *pattern)
{
    return inventory_glob_in(inventory, inventory->root, pattern);
}

const InventoryFile *inventory_find_program(const Inventory *inventory, const char *search_path,
                                            const char *name)
{
    g_auto(GStrv) folders = g_strsplit(search_path ? search_path : DEFAULT_PATH, ":", -1);
    for (char **folder = folders; *folder; folder++) {
        const InventoryFile *file =
            strchr(name, '/')
                ? inventory_find(inventory, name)
                : inventory_find_in(inventory, inventory_find(inventory, *folder), name);
        if (file && file->kind == ENTRY_FILE && (file->mode & 0111))
            return file;
    }
    return NULL;
}

/* That of nvidia/cuda and all that is built on it. It prints a banner. */
#define NVIDIA_ENTRYPOINT "/opt/nvidia/nvidia_entrypoint.sh"

static const InventoryFile *find_word(const Inventory *inventory, const json_t *config,
                                      const char *word)
{
    if (!strchr(word, '/'))
        return inventory_find_program(inventory, config_get_env(config, "PATH"), word);
    const char *folder = *word == '/' ? NULL : config_get_text(config, "WorkingDir");
    g_autofree char *path = g_build_filename("/", folder ?: "", word, NULL);
    return inventory_find(inventory, path);
}

const InventoryFile *startup_find_program(const Inventory *inventory, const json_t *config)
{
    const char *word = json_string_value(json_array_get(config_get(config, "Entrypoint"), 0)
                                             ?: json_array_get(config_get(config, "Cmd"), 0));
    return word ? find_word(inventory, config, word) : NULL;
}

/* By itself, or through another script. One whose text was not kept may. */
static bool script_may_set_variables(const InventoryFile *script)
{
    const char *text = inventory_file_get_text(script);
    return !text || g_regex_match_simple("LD_(LIBRARY_PATH|PRELOAD)|ldconfig|\\b(source|eval|"
                                         "activate|conda|mamba|pixi|bash -\\w*l)\\b|"
                                         "(^|[;&|\\s])\\.\\s|\\w\\.sh\\b",
                                         text, G_REGEX_RAW, 0);
}

static bool is_wrapper(const InventoryFile *file)
{
    if (!file || file->kind != ENTRY_FILE || !(file->mode & 0111))
        return false;
    if (!file->binary)
        return !g_str_equal(file->path, NVIDIA_ENTRYPOINT) && script_may_set_variables(file);
    return g_strv_contains(
        STRINGS("sh", "bash", "dash", "zsh", "busybox", "env", "mamba", "micromamba", "pixi"),
        file->name);
}

bool startup_may_set_variables(const Inventory *inventory, const json_t *config)
{
    /* Any word, since an init program such as tini often comes first. */
    g_auto(GStrv) words = json_to_strv(config_get(config, "Entrypoint"));
    for (char **word = words; *word; word++)
        if (is_wrapper(find_word(inventory, config, *word)))
            return true;
    /* A bare shell is most images' command, and sets nothing. */
    g_auto(GStrv) command = json_to_strv(config_get(config, "Cmd"));
    for (char **word = command; *word; word++)
        if (g_regex_match_simple("\\.(ba)?sh(\\s|$)|LD_LIBRARY_PATH=", *word, G_REGEX_RAW, 0) &&
            script_may_set_variables(find_word(inventory, config, *word)))
            return true;
    return false;
}

const char *inventory_file_get_text(const InventoryFile *file)
{
    if (!file || !file->content)
        return NULL;
    return g_bytes_get_size(file->content) ? g_bytes_get_data(file->content, NULL) : "";
}

uint64_t inventory_file_sum_sizes(const InventoryFile *file)
{
    uint64_t size = file->is_hardlink ? 0 : file->size;
    for (guint i = 0; file->children && i < file->children->len; i++)
        size += inventory_file_sum_sizes(file->children->pdata[i]);
    return size;
}

PackageOrigin inventory_get_origin(const Inventory *inventory, const InventoryFile *file)
{
    if (file->layer < inventory->base_layer_count)
        return ORIGIN_BASE;
    return file->owner ? file->owner->package->origin : ORIGIN_OTHER;
}
