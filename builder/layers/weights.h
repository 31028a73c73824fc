/*
 * Layers of weights: plain tars that files stream into from their source, and that need no tree.
 *
 * A large file has a layer of its own, and the small ones share the last. A layer's digest depends
 * on its files alone, but only reading them tells it. So each layer is annotated with a *key*, made
 * from the hashes that are known beforehand, and any manifest that has the key tells the digest.
 */
#pragma once

#include "builder/layers/packer.h"
#include "builder/store/rootfs.h"

#define WEIGHTS_KEY_ANNOTATION "io.cukiln.weights.key"
#define LARGE_FILE (32 * MIB)

typedef struct {
    Entry *entry; /* a file or a link, at its place in the image */
    /* "sha256:HEX" and "git:HEX" are verified. Any other text only names the content. */
    char *hash;
    char *source; /* for the reader, and for messages */
    GBytes *text; /* in place of a source */
    bool is_large;
} WeightsFile;

GPtrArray *weights_files_new(void);
/* Adds one that all may read, and lends it. */
WeightsFile *weights_files_add(GPtrArray *files, EntryKind kind, const char *path);

typedef struct {
    const Store *store;
    const GPtrArray *files; /* of WeightsFile */
    /* Writes the content without finishing `sink`. It is called on several threads. */
    bool (*read)(const WeightsFile *file, Sink *sink, void *context, GError **error);
    void *context;
    bool no_cache;
    const Packer *packer; /* sends each layer on as soon as it is made; may be NULL */
} WeightsOrder;

/* Whether weights_make_layers() would have to read any file. */
bool weights_lack_layers(const WeightsOrder *order);
/* Of Layer. Each is in the store, or is offered to it. */
GPtrArray *weights_make_layers(const WeightsOrder *order, GError **error);
/*
 * Those layers give every parent folder to root. This adds one that restores the others of `below`,
 * if there are any.
 */
bool weights_restore_folders(const WeightsOrder *order, const Rootfs *below, GPtrArray *layers,
                             GError **error);

/* Learns the keys of these layers (of Descriptor), and gives those that have one, borrowed. */
GPtrArray *weights_learn(const Store *store, const GPtrArray *blobs);

/* Whether the tree has an empty file in the place of one of the layer's large ones. */
bool weights_are_emptied_in(const Layer *layer, const Tree *tree);

typedef enum {
    WEIGHTS_WHOLE,
    WEIGHTS_AS_PLACEHOLDERS,
    WEIGHTS_AS_EMPTY_FILES,
} WeightsForm;

/* Gives a draft, whose large files have this form. `id` is the one that their scan is kept under.
 */
Tree *weights_unpack(const Store *store, const GPtrArray *layers, const Digest *id,
                     WeightsForm form, GError **error);
