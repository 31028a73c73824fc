#include "builder/store/tree_access.h"

#include "builder/store/tree_scan.h"
#include "builder/store/tree_write.h"
#include "support/root.h"

/* In a sticky folder such as /tmp, each file is its owner's alone. */
static bool is_shared(mode_t folder_mode)
{
    return (folder_mode & (S_IWGRP | S_IWOTH)) && !(folder_mode & S_ISVTX);
}

void entry_inherit_access(Entry *entry, mode_t folder_mode, gid_t folder_group)
{
    bool is_folder = entry->kind == ENTRY_DIRECTORY;
    /* A program that changes its user's ID must not become anyone's to edit. */
    if (!is_shared(folder_mode) || (!is_folder && (entry->mode & (S_ISUID | S_ISGID))))
        return;
    if (folder_mode & S_IWGRP)
        entry->gid = folder_group;
    if (is_folder)
        entry->mode |= folder_mode & S_ISGID;
    /* Those who may read it may now write it, unless not even its owner may. */
    if (entry->mode & S_IWUSR)
        entry->mode |= folder_mode & ((entry->mode & (S_IRGRP | S_IROTH)) >> 1);
}

/* Whether the draft has this folder only to hold what changed in it. */
static bool is_unchanged_folder(const Rootfs *below, const Entry *entry)
{
    struct stat status;
    const Tree *tree =
        entry->kind == ENTRY_DIRECTORY ? rootfs_find(below, entry->path, &status) : NULL;
    g_autoptr(Entry) old = tree ? tree_read_entry(tree, entry->path, NULL) : NULL;
    return old && old->kind == ENTRY_DIRECTORY && old->mode == entry->mode &&
           old->uid == entry->uid && old->gid == entry->gid;
}

bool tree_inherit_access(const Tree *draft, const Rootfs *below, const GPtrArray *entries,
                         GError **error)
{
    g_autoptr(GPtrArray) scanned = entries ? NULL : tree_scan(draft, error);
    if (!(entries = entries ?: scanned))
        return false;
    g_autoptr(GHashTable) shared = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < entries->len; i++) {
        Entry *entry = entries->pdata[i];
        g_autofree char *parent = root_dup_parent(entry->path);
        const Entry *folder = g_hash_table_lookup(shared, parent);
        bool has_mode = entry->kind == ENTRY_DIRECTORY || entry->kind == ENTRY_FILE;
        if (folder && has_mode && !is_unchanged_folder(below, entry)) {
            entry_inherit_access(entry, folder->mode, folder->gid);
            if (!tree_set_metadata(draft, entry->path, entry, error))
                return false;
        }
        if (entry->kind == ENTRY_DIRECTORY && is_shared(entry->mode))
            g_hash_table_insert(shared, entry->path, entry);
    }
    return true;
}
