#include "builder/inventory/uid_access.h"

#include "image/config.h"

bool unknown_uid_may(const InventoryFile *file, int access)
{
    mode_t bits = file->gid == 0 ? file->mode >> 3 : file->mode;
    return ((int)bits & access) == access;
}

const InventoryFile *unknown_uid_find_closed_folder(const InventoryFile *file)
{
    for (; file && file->parent; file = file->parent) {
        if (file->kind == ENTRY_DIRECTORY && !unknown_uid_may(file, X_OK))
            return file;
    }
    return NULL;
}

bool unknown_uid_can_write_in(const Inventory *inventory, const char *path)
{
    const InventoryFile *folder = inventory_find(inventory, path);
    if (folder)
        return folder->children && unknown_uid_may(folder, W_OK) &&
               !unknown_uid_find_closed_folder(folder);
    g_autofree char *parent = g_path_get_dirname(path);
    return !g_str_equal(parent, path) && unknown_uid_can_write_in(inventory, parent);
}

static void add_need(GPtrArray *needs, const InventoryFile *file)
{
    if (file)
        g_ptr_array_add(needs, (void *)file);
}

GPtrArray *unknown_uid_list_needs(const Inventory *inventory, const json_t *config)
{
    GPtrArray *needs = g_ptr_array_new();
    add_need(needs, inventory_find(inventory, config_get_text(config, "WorkingDir") ?: "/"));
    add_need(needs, startup_find_program(inventory, config));
    for (guint i = 0; i < inventory->frameworks->len; i++) {
        const Framework *framework = inventory->frameworks->pdata[i];
        add_need(needs, framework->folder);
        add_need(needs, framework->marker);
        if (framework->interpreter)
            add_need(needs, inventory_find(inventory, framework->interpreter));
        g_ptr_array_extend(needs, framework->modules, NULL, NULL);
    }
    return needs;
}
