/*
 * Keeps a shared folder shared. Where a group, or everyone, may change a folder, an installer that
 * runs as root with the usual umask would leave files in it that they cannot change.
 */
#pragma once

#include "builder/store/rootfs.h"
#include "image/entry.h"

/*
 * Gives what is new in such a folder, however deep, the folder's group and its rights to write.
 * No file of the draft may be linked to another tree's. `entries` is the draft's tree_scan(),
 * which is kept up to date, or NULL.
 */
bool tree_inherit_access(const Tree *draft, const Rootfs *below, const GPtrArray *entries,
                         GError **error);

/* The same for one entry that is about to be written into a folder with this mode and group. */
void entry_inherit_access(Entry *entry, mode_t folder_mode, gid_t folder_group);
