/*
 * Placeholders: large files that a tree has in name, size and mode, but whose layer has not been
 * downloaded. They let a step run beside gigabytes of libraries that it never opens.
 *
 * A placeholder reads as zeros, so the kernel is asked to report every opening of one. From then on
 * the store refuses all records and trees, until placeholders_recover() has filled it, and the work
 * must be done again. Filling keeps the inode, so it reaches every tree that links to the file.
 *
 * A tree with placeholders lasts only as long as the process, unless they all get filled. All of
 * this is thread-safe.
 */
#pragma once

#include "builder/store/rootfs.h"
#include "image/entry.h"

typedef enum {
    PLACEHOLDERS_OFF,
    PLACEHOLDERS_UNTRIED, /* wanted, if the kernel reports what commands open */
    PLACEHOLDERS_ON,
} PlaceholderUse;

PlaceholderUse placeholders_get_use(const Store *store);
void placeholders_set_use(const Store *store, PlaceholderUse use);

/* Where the content is. */
typedef struct {
    const Descriptor *layer;
    Digest diff_id;
    Digest tree; /* whose scan describes the file */
} PlaceholderOrigin;

/* Turns the empty file that `draft` has for `entry` into a placeholder. */
bool placeholder_add(const Store *store, Tree *draft, const Entry *entry,
                     const PlaceholderOrigin *origin, GError **error);
/* Path -> Digest of the origin's tree, for each that `tree` has. The table borrows both. */
GHashTable *placeholders_list(const Store *store, const Tree *tree);

/* Fails if one has been opened and not yet recovered. */
bool placeholders_check(const Store *store, GError **error);
/* Fills those that were opened or, when that keeps happening, all. */
bool placeholders_recover(const Store *store, GError **error);
/* Forgets all placeholders and their trees, and makes no more. No caller may hold such a tree. */
void placeholders_abandon(const Store *store);
/* Fills those in these trees, before they are read. */
bool placeholders_fill(const Store *store, const Rootfs *rootfs, GError **error);
/* The same for some of one tree's entries. */
bool placeholders_fill_entries(const Store *store, const Tree *tree, const GPtrArray *entries,
                               GError **error);

/* For tree_commit() and tree_open(). The first says whether the draft has any, and so is held. */
bool placeholders_hold_tree(const Store *store, Tree *draft, const Digest *id);
Tree *placeholders_open_tree(const Store *store, const Digest *id);

/* The state behind these, which only the store makes and frees. */
Placeholders *placeholders_new(void);
void placeholders_free(Placeholders *self);
