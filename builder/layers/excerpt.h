/*
 * The excerpt of a large package's layer: a small layer with all but its large files, and a list of
 * those. A cache holds one for each such layer, so that another machine can put the package in a
 * tree, with placeholders, and run installers beside it.
 */
#pragma once

#include "builder/layers/layer.h"

typedef struct {
    Layer *layer;
    GPtrArray *left_out; /* of Entry */
} Excerpt;

/* NULL unless the store has the record for this layer, and can get the excerpt's blob. */
Excerpt *excerpt_recall(const Store *store, const Descriptor *whole);
void excerpt_free(Excerpt *excerpt);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Excerpt, excerpt_free)

/* Whether the layer is one package's, and large enough to be worth it. */
bool excerpt_suits(const Descriptor *whole);
/* Packs and records one, unless nothing can be left out. `entries` are the whole layer's. */
bool excerpt_make(const Store *store, const Descriptor *whole, const Tree *tree,
                  const GPtrArray *entries, Compressor *compressor, GError **error);
