/*
 * Tells whether files of the host changed between the making of a key and their use.
 *
 * Add each path before reading it, settle, make the key, use the files, and then confirm. This goes
 * by change times, so it reads no content and notices an edit that was undone again.
 */
#pragma once

#include "builder/store/tree_scan.h"

typedef struct Watch Watch;

/* Borrows the tree. */
Watch *watch_new(const Tree *tree);
void watch_free(Watch *watch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Watch, watch_free)

/* `status` is what lstat() gives. A path that is added again keeps its first. */
void watch_add(Watch *watch, const char *path, const struct stat *status);
/* Waits until the disk's clock has moved past the last change, so that the next one shows. */
void watch_settle(Watch *watch);
/* A new file in a watched folder is a change too, unless `filter`, if given, leaves it out. */
bool watch_confirm(const Watch *watch, PathFilter filter, void *context, GError **error);

/* Whether two results of stat() are of one file, with no change between them. */
bool status_is_unchanged(const struct stat *before, const struct stat *after);
