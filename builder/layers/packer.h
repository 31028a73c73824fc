/*
 * Compresses a build's layers, and starts on those of large packages as soon as they are installed.
 *
 * That early work is a guess. It only leaves layers for layer_reuse_or_pack() to find, so a package
 * that a script then changes is packed again, and an error is left for that second try to report.
 */
#pragma once

#include "builder/layers/layer.h"
#include "builder/layers/split.h"

typedef struct Packer Packer;

typedef struct {
    const Store *store;
    Compression compression;
    unsigned jobs;
    uint64_t most_layer_bytes; /* 0 for the default */
    /* Called on any thread for each early layer; may be NULL. */
    void (*on_early_layer)(const Descriptor *blob, void *context);
    void *context;
} PackerOptions;

Packer *packer_new(const PackerOptions *options);
/* Cuts the early work short. */
void packer_free(Packer *packer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Packer, packer_free)

Compressor *packer_get_compressor(const Packer *packer);
/* How many layers are worth packing at once. */
unsigned packer_count_streams(const Packer *packer);
/* For a tree that may have `spare` layers beyond its first. */
SplitLimits packer_get_limits(const Packer *packer, int spare);

/* For a layer that was made by other means. Thread-safe. */
void packer_send_early(const Packer *packer, const Descriptor *blob);
/* Whether a tree of packages with these entries is worth packing early. */
bool packer_wants(const GPtrArray *entries);
/* Starts on the large packages of a committed tree, and never waits. Thread-safe. */
void packer_start_early(Packer *packer, Tree *tree);
