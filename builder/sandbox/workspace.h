/*
 * What stands in for an overlay: a plain copy of a stack of trees, scanned for changes.
 *
 * For each command: update, put in what is mounted, watch, run, collect. An update
 * copies only what differs from the last one. The draft's files are not copied but hard-linked, so
 * that a command changes them in place, as it would an upper directory's. Those of the trees below
 * are always copies, one for each name.
 */
#pragma once

#include "builder/store/rootfs.h"

typedef struct Workspace Workspace;

/* `directory` exists, and stays the caller's to remove. */
Workspace *workspace_new(const char *directory, GError **error);
void workspace_free(Workspace *workspace);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Workspace, workspace_free)

/* Absolute, and free of links. */
const char *workspace_get_path(const Workspace *workspace);

/* Makes it what `draft`, which may be NULL, shows when stacked on `below`. */
bool workspace_update(Workspace *workspace, const Rootfs *below, Tree *draft, GError **error);
/* Changes count from here. `mounted` lists paths that do not, and may be NULL. */
void workspace_watch(Workspace *workspace, const GPtrArray *mounted);
/* Adds the changes to `draft`, in the form that overlayfs would have given them. */
bool workspace_collect(const Workspace *workspace, const Rootfs *below, Tree *draft,
                       const GPtrArray *mounted, GError **error);
