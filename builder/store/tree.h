/*
 * Trees: unpacked layers and the results of steps, as directories that overlayfs can stack.
 *
 * A tree starts as a draft, which a step or the unpacker fills, and is immutable once committed.
 * Its ID names its content: the chain ID of a base layer, or a fresh ID for each run of a step.
 * So anything derived from a tree can be cached under that ID. Trees are disposable.
 */
#pragma once

#include <sys/stat.h>

#include "builder/store/store.h"

typedef struct {
    Digest id;
    char *path;
    int fd;
    char *draft_folder; /* private: what to delete if this stays a draft */
} Tree;

/*
 * NULL if the tree is missing, has lost files, or dates from before a reboot and so may never have
 * been synced. The first call for a tree looks at each of its folders.
 */
Tree *tree_open(const Store *store, const Digest *id);
/* Tells gc that the tree is still wanted, with no look at it. */
void tree_mark_used(const Store *store, const Digest *id);
/* After its files were read, and before the result is kept: whether it is whole even now. */
bool tree_confirm(const Tree *tree, GError **error);
Tree *tree_ref(Tree *tree);
void tree_unref(Tree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tree, tree_unref)

/* Reads any directory of the host as a tree with no ID. */
Tree *tree_wrap(const char *directory, GError **error);

/* An empty tree with no ID, which is deleted when dropped unless it was committed. */
Tree *tree_draft_new(const Store *store, GError **error);
/* Two runs of a step may differ, and nothing built on one may be taken for the other's. */
Digest tree_fresh_id(void);
/* Whether the ID is one of those, and so cannot be mistaken for a base's. */
bool tree_id_is_fresh(const Digest *id);
/* The caller holds the lock on whatever decides `id`. */
bool tree_commit(Tree *draft, const Store *store, const Digest *id, GError **error);

/* For gc, which knows a tree by the folder that holds it. */
char *tree_dup_folder(const Store *store, const Digest *id);
bool tree_is_trusted(const char *folder);
bool tree_remove(const char *folder, GError **error);

/* A path within the tree, as the host sees it. */
char *tree_dup_host_path(const Tree *tree, const char *path);

/*
 * Deletions are marked as overlayfs does when mounted with userxattr. A disk that refuses those
 * marks cannot hold an overlay either. There a whiteout is a socket of this mode, since no layer
 * holds sockets, and an opaque directory has a whiteout called OPAQUE_MARKER in it.
 */
#define OPAQUE_XATTR "user.overlay.opaque"
#define PLAIN_WHITEOUT_MODE (S_IFSOCK | S_ISVTX)
bool tree_is_whiteout(const struct stat *status);
bool tree_is_opaque(const Tree *tree, const char *directory);
