/*
 * What one step changed: a tree, the layers packed from it, or both. Either can be made from the
 * other, and is only when it is needed.
 */
#pragma once

#include "builder/layers/weights.h"

typedef struct {
    Digest id;        /* of the tree; empty if the step changed no file */
    char *title;      /* for the image's history */
    GStrv settings;   /* the titles of those since the step before; may be NULL */
    Tree *tree;       /* NULL until it is needed, if the layers are at hand */
    json_t *packages; /* as install/packed_packages.h describes them; may be NULL */
    /* Of Layer, if it is made of weights, and so was never a tree. Otherwise NULL. */
    GPtrArray *weights;
    Tree *stand_in; /* for those, with the large files empty; NULL until it is needed */
} Snapshot;

/* Commits a step's normalised draft under a fresh ID. With no draft, the snapshot is empty. */
Snapshot *snapshot_commit(const Store *store, Tree *draft, const char *title, GError **error);
/* NULL if the store lacks its tree and cannot get all its layers. `id` may be the empty string. */
Snapshot *snapshot_recall(const Store *store, const char *id, const char *title);
Snapshot *snapshot_of_weights(GPtrArray *layers, const char *title);
void snapshot_free(Snapshot *snapshot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Snapshot, snapshot_free)

bool snapshot_is_empty(const Snapshot *snapshot);
/* Sets `tree` if the store has it whole. */
bool snapshot_open(Snapshot *snapshot, const Store *store);
/* `lazily` is as for packing_unpack(). */
bool snapshot_unpack(Snapshot *snapshot, const Store *store, const Rootfs *below, bool lazily,
                     GError **error);
/* Gives its `tree`, or for the last form its `stand_in`. Borrowed. */
Tree *snapshot_unpack_weights(Snapshot *snapshot, const Store *store, WeightsForm form,
                              GError **error);
