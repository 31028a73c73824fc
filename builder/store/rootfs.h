/*
 * A stack of trees, read as the root filesystem that a container would see.
 *
 * Whiteouts and opaque directories are applied here, without a mount, so reading needs no
 * privilege. Symbolic links resolve inside the image and can never lead out of it. Paths are taken
 * from the image's root. Reading is thread-safe. A missing path is ERROR_NOT_FOUND.
 */
#pragma once

#include <sys/stat.h>

#include "builder/store/tree.h"

typedef struct {
    GPtrArray *trees; /* of Tree, base first */
} Rootfs;

Rootfs *rootfs_new(void);
Rootfs *rootfs_of_tree(Tree *tree);
/* The same trees, with `top` over them unless it is NULL. It may be a draft that still changes. */
Rootfs *rootfs_extend(const Rootfs *below, Tree *top);
void rootfs_free(Rootfs *rootfs);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rootfs, rootfs_free)

/* tree_confirm() for each tree. */
bool rootfs_confirm(const Rootfs *rootfs, GError **error);

/* The absolute path without links. Its last components need not exist. */
char *rootfs_resolve(const Rootfs *rootfs, const char *path, GError **error);
/* The tree that provides `path`, as support/root.h spells it, and its lstat(); or NULL. */
const Tree *rootfs_find(const Rootfs *rootfs, const char *path, struct stat *status);
/* Follows links. The owner is the one that the image records. */
bool rootfs_stat(const Rootfs *rootfs, const char *path, struct stat *status, GError **error);
bool rootfs_exists(const Rootfs *rootfs, const char *path);
/* Opens a regular file for reading. */
int rootfs_open(const Rootfs *rootfs, const char *path, GError **error);
/* A whole file of up to 64 MiB, with a NUL after it. */
char *rootfs_read_text(const Rootfs *rootfs, const char *path, GError **error);
/* The names in a directory, sorted. */
GPtrArray *rootfs_list(const Rootfs *rootfs, const char *path, GError **error);
/* The absolute paths that match a shell pattern, sorted; never NULL. */
GPtrArray *rootfs_glob(const Rootfs *rootfs, const char *pattern);
/* The ELF machine of /bin/sh, or 0. */
unsigned rootfs_read_machine(const Rootfs *rootfs);
/* Where a shell would find the program, given a value of PATH (NULL: the default); or NULL. */
char *rootfs_find_program(const Rootfs *rootfs, const char *search_path, const char *name);

/* The trees that can be seen at all, topmost first. Overlayfs ignores an opaque root. */
GPtrArray *rootfs_dup_visible_trees(const Rootfs *rootfs);
/* For walks from there: of the trees that make up a directory, those that make up its child. */
GPtrArray *rootfs_descend(const GPtrArray *of_parent, const char *path, struct stat *status);
