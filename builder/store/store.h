/*
 * The local store: blobs named by digest, records named by key, and tags.
 *
 * Everything appears by rename, so a killed process leaves nothing half written. Whatever a record
 * or tag names is written before it. Processes may share a store, and all of this is thread-safe.
 * Reading a blob, record or tree marks it as used, for gc. docs/cache.md shows the layout.
 *
 * What a process adds to a store that it may not write to lies in a temporary folder, and ends with
 * the process.
 */
#pragma once

#include "image/image.h"
#include "support/network.h"

typedef struct Store Store;
typedef struct Remote Remote;
typedef struct Verified Verified;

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
bool store_has_company(const Store *store);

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

/*
 * The kinds of record that gc or the registry cache must know. A record of any kind that has a
 * "tree" (an ID) or a "blob" (a descriptor) is dropped once that is gone.
 */
#define RECORDS_STEPS "steps"
#define RECORDS_LAYERS "layers"
#define RECORDS_PARTS "parts"
#define RECORDS_PACKAGES "packages"
#define RECORDS_STACKS "stacks"
#define RECORDS_SCANS "scans"
#define RECORDS_IMPORTS "imports"
#define RECORDS_ORIGINS "origins"
#define RECORDS_SBOMS "sboms"

char *store_dup_record_path(const Store *store, const char *kind, const Digest *key);
/* Records are a cache, in one folder for each `kind`: NULL means missing or damaged. */
json_t *store_read_record(const Store *store, const char *kind, const Digest *key);
/* The same by its path. This does not count as a use. */
json_t *store_peek_at_record(const char *path);
bool store_write_record(const Store *store, const char *kind, const Digest *key,
                        const json_t *record, GError **error);
/* The keys (of Digest) that this process has read or written since it last forgot, in any order. */
GArray *store_list_used_records(const Store *store, const char *kind);
void store_forget_used_records(const Store *store);

/* Copies in the missing layers, several at a time. */
bool store_add_layers(const Store *store, const Image *image, GError **error);
/* The same, and then the config and the manifest. */
bool store_add_image(const Store *store, const Image *image, GError **error);
/*
 * As store_add_layers(), but of a layer that a registry has, it only notes the origins. These come
 * to include `pushed_to`, the repositories ("host/path") that the layers are on their way to.
 */
bool store_keep_layers(const Store *store, const Image *image, const char *const *pushed_to,
                       GError **error);
/* Fails with ERROR_NOT_FOUND if the manifest is not here. */
Image *store_load_image(const Store *store, const Digest *manifest, GError **error);
