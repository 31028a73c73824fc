#include "builder/store/store.h"

#include <stdio.h>
#include <sys/stat.h>

#include "builder/store/disk.h"
#include "builder/store/remote.h"
#include "builder/store/verify.h"
#include "support/file.h"
#include "support/parallel.h"
#include "support/size.h"
#include "support/text.h"

#define BLOBS_FOLDER "blobs/sha256"

char *store_dup_blob_path(const Store *store, const Digest *digest)
{
    g_autofree char *name = g_build_filename(BLOBS_FOLDER, digest_get_hex(digest), NULL);
    return store_dup_path(store, name);
}

bool store_has_blob(const Store *store, const Descriptor *blob)
{
    g_autofree char *path = store_dup_blob_path(store, &blob->digest);
    struct stat status;
    if (stat(path, &status) < 0 || (uint64_t)status.st_size != blob->size)
        return false;
    path_touch(path);
    return true;
}

bool store_can_get_blob(const Store *store, const Descriptor *blob)
{
    return store_has_blob(store, blob) || remote_find_offer(store, blob);
}

typedef struct {
    Sink sink;
    const Store *store;
    char *temp_path;
    int fd;
    off_t written, flushed;
    Hasher *hasher; /* NULL when an earlier stage verifies the digest */
    Digest *digest;
    uint64_t *size;
    bool has_failed;
} BlobSink;

static bool blob_sink_write(Sink *sink, const void *data, size_t length, GError **error)
{
    BlobSink *self = (BlobSink *)sink;
    if (self->hasher)
        hasher_add(self->hasher, data, length);
    if ((self->has_failed = !fd_write_all(self->fd, data, length, self->temp_path, error)))
        return false;
    self->written += (off_t)length;
    /* Lets the disk work alongside, so that the closing fsync has little to wait for. */
    if ((uint64_t)(self->written - self->flushed) >= 32 * MIB) {
        (void)sync_file_range(self->fd, self->flushed, 0, SYNC_FILE_RANGE_WRITE);
        self->flushed = self->written;
    }
    return true;
}

static bool blob_sink_finish(Sink *sink, GError **error)
{
    BlobSink *self = (BlobSink *)sink;
    if (self->hasher)
        *self->digest = hasher_finish(self->hasher);
    if (self->size)
        *self->size = (uint64_t)self->written;
    g_autofree char *path = g_build_filename(store_get_write_dir(self->store), BLOBS_FOLDER,
                                             digest_get_hex(self->digest), NULL);
    if ((self->has_failed = fdatasync(self->fd) < 0 || rename(self->temp_path, path) < 0))
        return error_errno(error, "cannot write '%s'", path);
    g_clear_pointer(&self->temp_path, g_free);
    store_mark_blob_verified(self->store, self->digest);
    return true;
}

static void blob_sink_clear(Sink *sink)
{
    BlobSink *self = (BlobSink *)sink;
    if (self->temp_path)
        unlink(self->temp_path);
    g_free(self->temp_path);
    fd_clear(&self->fd);
    EVP_MD_CTX_free(self->hasher);
}

static Sink *blob_sink_new(const Store *store, bool hash, Digest *digest, uint64_t *size,
                           GError **error)
{
    g_autofree char *path = g_build_filename(store_get_blob_temp_dir(store), "blob-XXXXXX", NULL);
    int fd = g_mkstemp_full(path, O_WRONLY | O_CLOEXEC, 0666);
    if (fd < 0) {
        error_errno(error, "cannot create '%s'", path);
        return NULL;
    }
    BlobSink *self = g_new0(BlobSink, 1);
    *self = (BlobSink){
        .sink = { blob_sink_write, blob_sink_finish, blob_sink_clear },
        .store = store,
        .temp_path = g_steal_pointer(&path),
        .fd = fd,
        .hasher = hash ? hasher_new() : NULL,
        .digest = digest,
        .size = size,
    };
    return &self->sink;
}

Sink *store_blob_sink_new(const Store *store, Digest *digest, uint64_t *size, GError **error)
{
    return blob_sink_new(store, true, digest, size, error);
}

/* `disk_failed` tells a fault of this host from one of the source. */
static bool copy_in(const Store *store, BlobSource *from, const Descriptor *blob, Meter *meter,
                    bool *disk_failed, GError **error)
{
    Digest digest = blob->digest;
    g_autoptr(Sink) file = blob_sink_new(store, false, &digest, NULL, error);
    g_autoptr(Sink) counted = sink_meter_new(file, meter);
    *disk_failed = !file;
    if (!file)
        return false;
    g_autoptr(GError) failure = NULL;
    if (blob_source_read(from, blob, counted, &failure))
        return true;
    *disk_failed = ((BlobSink *)file)->has_failed;
    if (blob_source_recover(from, blob, failure)) {
        g_clear_pointer(&counted, sink_free);
        g_clear_pointer(&file, sink_free);
        return copy_in(store, from, blob, meter, disk_failed, error);
    }
    return error_take(error, &failure);
}

bool store_fetch_blob(const Store *store, BlobSource *from, const Descriptor *blob, Meter *meter,
                      GError **error)
{
    auto_fd int lock = store_lock_key(store, &blob->digest, error);
    if (lock < 0)
        return false;
    if (store_has_intact_blob(store, blob))
        return true;

    bool disk_failed;
    for (BlobSource *offer; (offer = remote_find_offer(store, blob));) {
        g_autoptr(GError) failure = NULL;
        if (copy_in(store, offer, blob, meter, &disk_failed, &failure))
            return true;
        if (disk_failed)
            return error_take(error, &failure);
        remote_withdraw_offer(store, offer, failure);
    }
    return from ? copy_in(store, from, blob, meter, &disk_failed, error)
                : error_set(error, ERROR_NOT_FOUND, "the store lacks %s", blob->digest.text);
}

typedef struct {
    BlobSource source;
    const Store *store;
} StoreSource;

static bool store_source_read(BlobSource *source, const Descriptor *blob, Sink *sink,
                              GError **error)
{
    const Store *store = ((StoreSource *)source)->store;
    if (!store_verify_blob(store, blob))
        return remote_read_blob(store, blob, sink, error);
    g_autofree char *path = store_dup_blob_path(store, &blob->digest);
    auto_fd int fd = file_open(AT_FDCWD, path, O_RDONLY, error);
    return fd >= 0 && sink_write_fd(sink, fd, path, error);
}

static bool drop_origin_server(BlobSource *source, const Descriptor *blob, const GError *damage)
{
    return remote_recover(((StoreSource *)source)->store, blob, damage);
}

BlobSource *store_blob_source_new(const Store *store)
{
    StoreSource *self = g_new0(StoreSource, 1);
    *self = (StoreSource){ { store_source_read, .drop_server = drop_origin_server }, store };
    return &self->source;
}

bool store_add_bytes(const Store *store, GBytes *bytes, GError **error)
{
    Digest digest = digest_of_bytes(bytes);
    Descriptor blob = { .digest = digest, .size = g_bytes_get_size(bytes) };
    if (store_has_intact_blob(store, &blob))
        return true;
    g_autoptr(Sink) sink = store_blob_sink_new(store, &digest, NULL, error);
    return sink &&
           sink_write(sink, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), error) &&
           sink_finish(sink, error);
}

typedef struct {
    const Store *store;
    const Image *image;
    GArray *wanted; /* of guint: the layers */
    Meter *meter;
} Download;

static bool download_layer(size_t index, void *context, GError **error)
{
    const Download *download = context;
    const Image *image = download->image;
    guint layer = g_array_index(download->wanted, guint, index);
    return store_fetch_blob(download->store, image->blobs, image->layers->pdata[layer],
                            download->meter, error) ||
           error_wrap(error, "layer %u", layer + 1);
}

static bool download_layers(const Store *store, const Image *image, GArray *wanted, GError **error)
{
    uint64_t size = 0;
    for (guint i = 0; i < wanted->len; i++)
        size += ((Descriptor *)image->layers->pdata[g_array_index(wanted, guint, i)])->size;
    g_autoptr(Meter) meter = meter_new("fetched", size);
    Download download = { store, image, wanted, meter };
    return disk_check_layers(store, size, 0, error) &&
           parallel_for(wanted->len, STORE_PARALLEL_DOWNLOADS, download_layer, &download, error);
}

static bool add_missing_layers(const Store *store, const Image *image, GError **error)
{
    g_autoptr(GArray) wanted = g_array_new(FALSE, FALSE, sizeof(guint));
    for (guint i = 0; i < image->layers->len; i++) {
        if (!store_has_blob(store, image->layers->pdata[i]))
            g_array_append_val(wanted, i);
    }
    return download_layers(store, image, wanted, error);
}

/* Empty for a layer that is read from files, which the user may delete at any time. */
static GStrv list_origins(const Store *store, const BlobSource *source, const Descriptor *layer)
{
    bool is_stored = source->read == store_source_read;
    const BlobSource *supplier = is_stored ? remote_find_offer(store, layer) : source;
    GStrv origins = NULL;
    strv_append(&origins, supplier ? supplier->repository : NULL);
    g_auto(GStrv) known = !supplier || *origins ? remote_list_repositories(store, layer) : NULL;
    strv_extend(&origins, (const char *const *)known);
    return origins;
}

bool store_keep_layers(const Store *store, const Image *image, const char *const *pushed_to,
                       GError **error)
{
    g_autoptr(GArray) wanted = g_array_new(FALSE, FALSE, sizeof(guint));
    for (guint i = 0; i < image->layers->len; i++) {
        const Descriptor *layer = image->layers->pdata[i];
        if (store_has_blob(store, layer))
            continue;
        g_auto(GStrv) origins = list_origins(store, image->blobs, layer);
        if (!*origins) {
            g_array_append_val(wanted, i);
            continue;
        }
        strv_extend(&origins, pushed_to);
        if (!remote_write_origins(store, layer, (const char *const *)origins, error))
            return false;
    }
    return download_layers(store, image, wanted, error);
}

bool store_add_image(const Store *store, const Image *image, GError **error)
{
    if (!store_require_writable(store, error) || !add_missing_layers(store, image, error) ||
        !store_add_bytes(store, image->config_bytes, error) ||
        !store_add_bytes(store, image->manifest_bytes, error))
        return false;
    if (image->blobs->repository)
        remote_add_origin(store, image, image->blobs->repository);
    return true;
}

Image *store_load_image(const Store *store, const Digest *manifest, const Platform *platform,
                        GError **error)
{
    g_autofree char *path = store_dup_blob_path(store, manifest);
    g_autoptr(GBytes) bytes = file_read(AT_FDCWD, path, 4 * MIB, error);
    if (!bytes)
        return NULL;
    Digest actual = digest_of_bytes(bytes);
    if (!digest_equal(&actual, manifest)) {
        error_set(error, ERROR_FAILED, "the manifest '%s' is damaged", path);
        error_hint(error, "pull or build the image again");
        return NULL;
    }
    return image_load(bytes, store_blob_source_new(store), platform, error);
}

bool store_read_layer(const Store *store, const Digest *blob, const Digest *diff_id, Meter *meter,
                      EntryVisitor visit, void *context, GError **error)
{
    g_autofree char *path = store_dup_blob_path(store, blob);
    auto_fd int fd = file_open(AT_FDCWD, path, O_RDONLY, error);
    if (fd < 0)
        return false;
    g_autoptr(Source) file = source_fd_new(fd, path);
    g_autoptr(Sink) counter = sink_meter_new(NULL, meter);
    g_autoptr(Source) counted = source_tee_new(file, counter);
    return layer_read(counted, diff_id, visit, context, error);
}
