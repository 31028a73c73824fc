/* Spares the compression of a layer that an earlier build made from equal files. */
#pragma once

#include "builder/layers/layer.h"

/*
 * Like layer_pack(). A layer of the same names, modes and sizes is the candidate. It is taken
 * unread if the files are the very same, as cached packages' are, and otherwise if their tar has
 * the same digest. So a first build reads nothing twice.
 */
Layer *layer_reuse_or_pack(const Store *store, const Tree *tree, const GPtrArray *entries,
                           Compressor *compressor, Meter *meter, GError **error);
/* Like layer_pad(), with the original's annotations. */
Layer *layer_reuse_or_pad(const Store *store, const Layer *original, Compressor *compressor,
                          GError **error);
