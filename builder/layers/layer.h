/* A layer that cukiln writes into its store, unless an earlier build made it from equal files. */
#pragma once

#include "builder/store/tree.h"
#include "support/compress.h"

/* The annotation that names the packages in a layer, with commas between. */
#define PACKAGES_ANNOTATION "io.cukiln.packages"
/* The names in that annotation, as an array. */
json_t *layer_list_packages(const Descriptor *blob);

typedef struct {
    Descriptor *blob;
    Digest diff_id;
    json_t *runs; /* which of its tree's entries it holds; may be NULL */
} Layer;

/* Streams `entries` of `tree` through tar, both digests and the compressor into a blob. */
Layer *layer_pack(const Store *store, const Tree *tree, const GPtrArray *entries,
                  Compressor *compressor, Meter *meter, GError **error);
Layer *layer_dup(const Layer *layer);
void layer_free(Layer *layer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Layer, layer_free)

json_t *layer_to_json(const Layer *layer);
/* NULL if the record is damaged, or the blob is neither in the store nor offered by a cache. */
Layer *layer_recall(const Store *store, const json_t *record);

/*
 * Like layer_pack(). A layer of the same names, modes and sizes is the candidate. It is taken
 * unread if the files are the very same, as cached packages' are, and otherwise if their tar has
 * the same digest. So a first build reads nothing twice.
 */
Layer *layer_reuse_or_pack(const Store *store, const Tree *tree, const GPtrArray *entries,
                           Compressor *compressor, Meter *meter, GError **error);
/* Has that take `layer` for these files, which were unpacked from it. `compression` is its key. */
bool layer_note_unpacked(const Store *store, const Layer *layer, const Tree *tree,
                         const GPtrArray *entries, const char *compression, GError **error);
/* The same files under another digest: the tar gets one more block of zeros at its end. */
Layer *layer_reuse_or_pad(const Store *store, const Layer *original, Compressor *compressor,
                          GError **error);
