/* A packing: the layers that one step's tree was split into, and the way back to a tree. */
#pragma once

#include "builder/layers/layer.h"
#include "builder/store/rootfs.h"

typedef struct {
    Digest tree;
    char *name; /* tells the ways to pack a tree apart; starts with the compression and "/" */
    GPtrArray *layers; /* of Layer */
} Packing;

/* NULL unless the store can get all its layers. With no `name`, any packing will do. */
Packing *packing_recall(const Store *store, const Digest *tree, const char *name);
void packing_free(Packing *packing);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Packing, packing_free)
bool packing_record(const Store *store, const Digest *tree, const char *name,
                    const GPtrArray *layers, GError **error);

/* Drops the layers that hold none of the packages in a set of names. */
void packing_keep_packages(Packing *packing, GHashTable *names);

/* Gives a draft. With `lazily`, a layer that is not in the store may leave placeholders. */
Tree *packing_unpack(const Store *store, const Packing *packing, const Rootfs *below, bool lazily,
                     GError **error);
