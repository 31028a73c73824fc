/*
 * The local store: blobs named by digest, records named by key, and tags.
 *
 * Everything appears by rename, so a killed process leaves nothing half written. Whatever a record
 * or tag names is written before it. Processes may share a store, and all of this is thread-safe.
 * Reading a blob, record or tree marks it as used, for gc. docs/store.md shows the layout.
 *
 * What a process adds to a store that it may not write to lies in a temporary folder, and ends with
 * the process.
 */
#pragma once

#include "image/image.h"
#include "image/layer_read.h"
#include "support/network.h"

typedef struct Store Store;
typedef struct Remote Remote;
typedef struct Verified Verified;
typedef struct Placeholders Placeholders;

enum {
    STORE_PARALLEL_DOWNLOADS = 4
};

typedef enum {
    STORE_SHARED,
    STORE_REMOVING, /* has no scratch folders, so it works on a full disk and cannot write */
    STORE_ALONE,    /* the same, and waits for every other process */
} StoreAccess;

/*
 * Creates the store if need be. Trees and scratch files go under `work_dir`, if not NULL. Borrows
 * `network`, over which it gets the layers that it never downloaded.
 */
Store *store_open(const char *dir, const char *work_dir, const Network *network, StoreAccess access,
                  GError **error);
void store_free(Store *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Store, store_free)

/* For work whose purpose is to leave something in the store. */
bool store_require_writable(const Store *store, GError **error);

/* Has the scratch folders removed even if this process is killed. Must come before any thread. */
void store_start_cleaner(Store *store);
/* Whether another process has the store or the trees' folder open. */
bool store_is_shared(const Store *store);

/* This process's scratch folder, on the same disk as the trees. Removed with the Store. */
const char *store_get_temp_dir(const Store *store);
/* The same, on the disk of the blobs. */
const char *store_get_blob_temp_dir(const Store *store);
const char *store_get_dir(const Store *store);
/* Where new blobs and records go: the same, unless that is read-only. */
const char *store_get_write_dir(const Store *store);
/* The path from which to read `name`, which is relative to either of those two. */
char *store_dup_path(const Store *store, const char *name);
const char *store_get_trees_dir(const Store *store);
Remote *store_get_remote(const Store *store);
Verified *store_get_verified(const Store *store);
Placeholders *store_get_placeholders(const Store *store);
/* A lasting folder for downloads that belong to no image, such as a solver. Made if missing. */
char *store_dup_cache_dir(const Store *store, const char *name, GError **error);
/* Empties such a folder, the first time that this process asks. One thread at a time may. */
bool store_renew_cache_dir(const Store *store, const char *name, GError **error);

/* Waits until nobody else works on `key`. Closing the descriptor releases the lock. */
int store_lock_key(const Store *store, const Digest *key, GError **error);

/* Goes by the size alone. builder/store/verify.h also looks at the bytes. */
bool store_has_blob(const Store *store, const Descriptor *blob);
/* The same, or a cache offers it. */
bool store_can_get_blob(const Store *store, const Descriptor *blob);
char *store_dup_blob_path(const Store *store, const Digest *digest);
/* A blob whose digest is not known yet. Finishing commits it and fills in `digest` and `size`. */
Sink *store_blob_sink_new(const Store *store, Digest *digest, uint64_t *size, GError **error);
/* Adds a small blob, such as a manifest, unless it is here already. */
bool store_add_bytes(const Store *store, GBytes *bytes, GError **error);
/* Copies a blob in, verified, unless a sound one is here: from a cache, else `from` if not NULL. */
bool store_fetch_blob(const Store *store, BlobSource *from, const Descriptor *blob, Meter *meter,
                      GError **error);
/* Reads from the store, which it borrows, or else from the blob's origins. */
BlobSource *store_blob_source_new(const Store *store);
/* layer_read() of a blob that is here. `meter` may be NULL. */
bool store_read_layer(const Store *store, const Digest *blob, const Digest *diff_id, Meter *meter,
                      EntryVisitor visit, void *context, GError **error);

/* A cache's records are taken in this order, so a kind follows those that its records need. */
typedef enum {
    RECORDS_LAYERS,
    RECORDS_PARTS,
    RECORDS_EXCERPTS,
    RECORDS_SCANS,
    RECORDS_IMPORTS,
    RECORDS_STEPS,
    RECORDS_PACKAGES,
    RECORDS_PACKED,
    RECORDS_STACKS,
    RECORDS_SLIM_FILES,
    RECORDS_SLIM_BASES,
    RECORDS_FILES,
    RECORDS_FOLDERS,
    RECORDS_WEIGHTS,
    RECORDS_MODELS,
    RECORDS_NAMES,
    RECORDS_SUSPECTS,
    RECORDS_VERDICTS,
    RECORDS_ORIGINS,
    RECORDS_SBOMS,
    RECORDS_ATTESTATIONS,
    RECORD_KIND_COUNT,
} RecordKind;

typedef struct {
    const char *name; /* of its folder, in the store and in a registry cache */
    /* gc drops a record that has lost this, and until then a cache's record does not replace it. */
    enum RecordNeed {
        NEEDS_NOTHING,
        NEEDS_TREE,    /* the one whose ID is in "tree", unpacked or as layers */
        NEEDS_BLOB,    /* the one whose descriptor is in "blob" */
        NEEDS_PACKING, /* all the blobs of one of its members, each a list of layers */
        NEEDS_TAG,     /* of an image that has the blob whose digest is the key */
    } needs;
    /* Which of its records --cache-to sends. */
    enum RecordTravel {
        TRAVELS_NEVER,
        TRAVELS_IF_USED,   /* those given to working_image_note_record() */
        TRAVELS_WITH_TREE, /* those whose key is the ID of one of the image's trees */
        TRAVELS_WITH_BLOB, /* those whose "blob" is one of the cache's layers */
    } travels;
    /* Judges a record from a registry cache, which anyone may have written. Set if it travels. */
    bool (*is_valid)(const Digest *key, json_t *record);
    bool is_large; /* so gc does not read it, and it can need no tree or blob */
} RecordRules;

extern const RecordRules record_rules[RECORD_KIND_COUNT];
/* NULL for a kind that only another release knows. */
const RecordRules *record_rules_find(const char *name);

char *store_dup_record_path(const Store *store, RecordKind kind, const Digest *key);
/* Records are a cache: NULL means missing or damaged. */
json_t *store_read_record(const Store *store, RecordKind kind, const Digest *key);
/* The same by its path. This does not count as a use. */
json_t *store_peek_at_record(const char *path);
bool store_write_record(const Store *store, RecordKind kind, const Digest *key,
                        const json_t *record, GError **error);

/* Copies in the missing layers, several at a time, and then the config and the manifest. */
bool store_add_image(const Store *store, const Image *image, GError **error);
/*
 * The same for the layers alone, but of one that a registry has, it only notes the origins. These
 * come to include `pushed_to`, the repositories ("host/path") that the layers are on their way to.
 */
bool store_keep_layers(const Store *store, const Image *image, const char *const *pushed_to,
                       GError **error);
/* Fails with ERROR_NOT_FOUND if the manifest is not here. */
Image *store_load_image(const Store *store, const Digest *manifest, const Platform *platform,
                        GError **error);
