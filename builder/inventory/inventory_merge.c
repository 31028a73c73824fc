/* Stacks the layers as overlayfs does, and accounts for their bytes. */
#include <string.h>

#include "builder/inventory/inventory_parts.h"

static void free_node(void *data)
{
    InventoryFile *file = data;
    g_clear_pointer(&file->children, g_ptr_array_unref);
    g_free(file->path);
    g_free(file);
}

/* A hidden file stays among its parent's children until list_files() drops it. */
static bool is_visible(const Inventory *inventory, const InventoryFile *file)
{
    return g_hash_table_lookup(inventory->by_path, file->path) == file;
}

static void hide(Inventory *inventory, InventoryFile *file, guint layer);

static void hide_children(Inventory *inventory, InventoryFile *folder, guint layer)
{
    for (guint i = 0; folder && folder->children && i < folder->children->len; i++)
        hide(inventory, folder->children->pdata[i], layer);
}

static void hide(Inventory *inventory, InventoryFile *file, guint layer)
{
    if (!file || !is_visible(inventory, file))
        return;
    hide_children(inventory, file, layer);
    g_hash_table_remove(inventory->by_path, file->path);
    if (file->size > 0) {
        HiddenFile hidden = { file->path, file->size, file->layer, layer, .inode = file->inode };
        g_ptr_array_add(inventory->hidden, g_memdup2(&hidden, sizeof hidden));
    }
}

static char *dup_child_path(const InventoryFile *folder, const char *name)
{
    return g_strconcat(folder && folder->parent ? folder->path : "", "/", name, NULL);
}

static InventoryFile *get_child(const Inventory *inventory, const InventoryFile *folder,
                                const char *name)
{
    g_autofree char *path = dup_child_path(folder, name);
    return g_hash_table_lookup(inventory->by_path, path);
}

/* Replaces whatever has that name. */
static InventoryFile *add_node(Inventory *inventory, InventoryFile *folder, const char *name,
                               EntryKind kind, guint layer)
{
    InventoryFile *file = g_new0(InventoryFile, 1);
    *file = (InventoryFile){ .kind = kind, .mode = 0755, .layer = layer, .parent = folder };
    file->path = dup_child_path(folder, name);
    file->name = strrchr(file->path, '/') + 1;
    if (kind == ENTRY_DIRECTORY)
        file->children = g_ptr_array_new();
    hide(inventory, g_hash_table_lookup(inventory->by_path, file->path), layer);
    g_hash_table_insert(inventory->by_path, file->path, file);
    g_ptr_array_add(inventory->nodes, file);
    if (folder)
        g_ptr_array_add(folder->children, file);
    return file;
}

/*
 * The folder that holds `path`. A layer is unpacked alone, so a folder that it only implies hides a
 * symbolic link from the layers below, but its own links are followed.
 */
static InventoryFile *make_parent(Inventory *inventory, const char *path, guint layer)
{
    g_autofree char *absolute = g_strconcat("/", path, NULL);
    char *name = strrchr(absolute, '/');
    if (name == absolute)
        return inventory->root;
    *name = '\0';
    InventoryFile *folder = g_hash_table_lookup(inventory->by_path, absolute);
    if (folder && folder->children)
        return folder;

    InventoryFile *above = make_parent(inventory, absolute + 1, layer);
    name = strrchr(absolute, '/') + 1;
    folder = get_child(inventory, above, name);
    if (folder && folder->kind == ENTRY_SYMLINK && folder->layer == layer)
        folder = (InventoryFile *)inventory_find(inventory, folder->path);
    return folder && folder->children ? folder
                                      : add_node(inventory, above, name, ENTRY_DIRECTORY, layer);
}

static void add_entry(Inventory *inventory, const ScannedFile *scanned, guint layer)
{
    const char *path = scanned->entry->path, *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    if (scanned->entry->kind == ENTRY_HARDLINK) {
        g_autofree char *target_path = g_strconcat("/", scanned->entry->link, NULL);
        const InventoryFile *target = inventory_find_entry(inventory, target_path);
        if (!target || target->children)
            return;
        scanned = target->inode;
    }
    const Entry *entry = scanned->entry;
    InventoryFile *folder = make_parent(inventory, path, layer);
    InventoryFile *file =
        entry->kind == ENTRY_DIRECTORY ? get_child(inventory, folder, name) : NULL;
    if (!file || !file->children)
        file = add_node(inventory, folder, name, entry->kind, layer);
    file->link = entry->link;
    file->mode = entry->mode;
    file->uid = entry->uid;
    file->gid = entry->gid;
    file->size = entry->kind == ENTRY_FILE ? entry->size : 0;
    file->binary = scanned->binary;
    file->content = scanned->content;
    file->inode = scanned;
}

/* Whiteouts come first wherever they stand, since they never apply to their own layer. */
static void apply_layer(Inventory *inventory, const GPtrArray *scan, guint layer)
{
    InventoryLayer totals = { 0 };
    for (guint i = 0; i < scan->len; i++) {
        const Entry *entry = ((ScannedFile *)scan->pdata[i])->entry;
        if (entry->kind == ENTRY_WHITEOUT)
            hide(inventory, get_child(inventory, NULL, entry->path), layer);
        else if (entry->kind == ENTRY_OPAQUE)
            hide_children(inventory, get_child(inventory, NULL, entry->path), layer);
    }
    for (guint i = 0; i < scan->len; i++) {
        const Entry *entry = ((ScannedFile *)scan->pdata[i])->entry;
        if (entry->kind != ENTRY_WHITEOUT && entry->kind != ENTRY_OPAQUE)
            add_entry(inventory, scan->pdata[i], layer);
        if (entry->kind == ENTRY_FILE) {
            totals.size += entry->size;
            totals.file_count++;
        }
    }
    g_array_append_val(inventory->layers, totals);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(InventoryFile *const *)a)->name, (*(InventoryFile *const *)b)->name);
}

static bool is_cache(const Inventory *inventory, const InventoryFile *folder)
{
    return g_str_equal(folder->name, ".cache") ||
           (g_str_equal(folder->parent->name, "pkgs") &&
            inventory_find_in(inventory, folder, "info/index.json"));
}

/* Poetry's default is to install into its own cache folder. */
static bool holds_environments(const InventoryFile *folder)
{
    return g_str_has_suffix(folder->path, "/pypoetry/virtualenvs");
}

static void list_files(Inventory *inventory, InventoryFile *folder)
{
    GPtrArray *children = folder->children;
    for (guint i = children->len; i-- > 0;) {
        if (!is_visible(inventory, children->pdata[i]))
            g_ptr_array_remove_index_fast(children, i);
    }
    g_ptr_array_sort(children, compare_names);
    for (guint i = 0; i < children->len; i++) {
        InventoryFile *file = children->pdata[i];
        file->in_cache = (folder->in_cache && !holds_environments(file)) ||
                         (file->children && is_cache(inventory, file));
        g_ptr_array_add(inventory->files, file);
        if (file->binary)
            g_ptr_array_add(inventory->binaries, file);
        if (file->children)
            list_files(inventory, file);
    }
}

void inventory_merge(Inventory *inventory)
{
    inventory->nodes = g_ptr_array_new_with_free_func(free_node);
    inventory->by_path = g_hash_table_new(g_str_hash, g_str_equal);
    inventory->files = g_ptr_array_new();
    inventory->binaries = g_ptr_array_new();
    inventory->hidden = g_ptr_array_new_with_free_func(g_free);
    inventory->layers = g_array_new(FALSE, TRUE, sizeof(InventoryLayer));
    inventory->root = add_node(inventory, NULL, "", ENTRY_DIRECTORY, 0);
    for (guint i = 0; i < inventory->scans->len; i++)
        apply_layer(inventory, inventory->scans->pdata[i], i);
    list_files(inventory, inventory->root);
}

static void count_files(Inventory *inventory, GHashTable *counted, bool owned)
{
    for (guint i = 0; i < inventory->files->len; i++) {
        InventoryFile *file = inventory->files->pdata[i];
        if (file->kind != ENTRY_FILE || (file->owner && !file->in_cache) != owned)
            continue;
        file->is_hardlink = !g_hash_table_add(counted, (void *)file->inode);
        if (file->owner && !file->is_hardlink)
            file->owner->size += file->size;
    }
}

static int compare_package_sizes(const void *a, const void *b)
{
    uint64_t first = (*(InventoryPackage *const *)a)->size;
    uint64_t second = (*(InventoryPackage *const *)b)->size;
    return (first < second) - (first > second);
}

void inventory_count_sizes(Inventory *inventory)
{
    /* Installers link files out of their caches, and the bytes are then the package's. */
    g_autoptr(GHashTable) counted = g_hash_table_new(NULL, NULL);
    count_files(inventory, counted, true);
    count_files(inventory, counted, false);
    g_ptr_array_sort(inventory->packages, compare_package_sizes);

    g_autoptr(GPtrArray) names = g_steal_pointer(&inventory->hidden);
    inventory->hidden = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < names->len; i++) {
        HiddenFile *hidden = names->pdata[i];
        if (!g_hash_table_add(counted, (void *)hidden->inode))
            continue;
        hidden->replaced = g_hash_table_contains(inventory->by_path, hidden->path);
        g_array_index(inventory->layers, InventoryLayer, hidden->layer).hidden_size += hidden->size;
        g_ptr_array_add(inventory->hidden, g_steal_pointer(&names->pdata[i]));
    }
}
