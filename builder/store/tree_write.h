/*
 * Fills a draft from entries, such as those of a layer.
 *
 * Add the entries, then finish. Only finishing looks at the trees below, so the layers of an image
 * can be unpacked side by side. Nothing is ever written outside the draft.
 */
#pragma once

#include "builder/store/rootfs.h"
#include "image/entry.h"
#include "support/source.h"

typedef struct TreeWriter TreeWriter;

TreeWriter *tree_writer_new(Tree *draft);
void tree_writer_free(TreeWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TreeWriter, tree_writer_free)

/* Replaces what is there, unless both are directories. `content` may be NULL for an empty file. */
bool tree_writer_add(TreeWriter *writer, const Entry *entry, Source *content, GError **error);
/* The same for an entry of another tree, whose file it then shares. */
bool tree_writer_link(TreeWriter *writer, const Entry *entry, const Tree *source, GError **error);
/* Adds every entry of a layer in the store. */
bool tree_writer_add_layer(TreeWriter *writer, const Store *store, const Digest *blob,
                           const Digest *diff_id, Meter *meter, GError **error);
/* Parents that had no entry of their own take their mode and owner from `below`. */
bool tree_writer_finish(TreeWriter *writer, const Rootfs *below, GError **error);

/* For code that fills a draft by other means. `path` is free of links. */
bool tree_set_metadata(const Tree *draft, const char *path, const Entry *entry, GError **error);
bool tree_make_opaque(const Tree *draft, const char *directory, GError **error);
bool tree_clear_opaque(const Tree *draft, const char *directory);
bool tree_make_whiteout(const Tree *draft, const char *path, GError **error);
