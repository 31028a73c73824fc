#include "builder/pull/locate.h"

#include "builder/pull/import.h"
#include "builder/pull/names.h"
#include "builder/store/remote.h"
#include "builder/store/verify.h"
#include "image/bundle.h"
#include "image/docker_archive.h"
#include "image/layout.h"
#include "support/file.h"
#include "support/text.h"

/* A repository's blobs, read from the store where it has them. */
typedef struct {
    BlobSource source;
    const Store *store;
    BlobSource *stored;
    BlobSource *remote;
    Repository *repository; /* which `remote` keeps open */
} CachedBlobs;

static bool is_document(const Descriptor *blob)
{
    return media_is_manifest_or_index(blob->media_type) ||
           g_strv_contains(STRINGS(MEDIA_OCI_CONFIG, MEDIA_DOCKER_CONFIG), blob->media_type);
}

static bool read_cached_blob(BlobSource *source, const Descriptor *blob, Sink *sink, GError **error)
{
    const CachedBlobs *self = (CachedBlobs *)source;
    if (!store_has_intact_blob(self->store, blob)) {
        if (!is_document(blob))
            return self->remote->read(self->remote, blob, sink, error);
        g_autoptr(GBytes) document = blob_source_read_document(self->remote, blob, error);
        if (!document || !store_add_bytes(self->store, document, error))
            return false;
    }
    return self->stored->read(self->stored, blob, sink, error);
}

static bool drop_remote_server(BlobSource *source, const Descriptor *blob, const GError *damage)
{
    return blob_source_recover(((CachedBlobs *)source)->remote, blob, damage);
}

static void clear_cached_blobs(BlobSource *source)
{
    blob_source_free(((CachedBlobs *)source)->stored);
    blob_source_free(((CachedBlobs *)source)->remote);
}

static BlobSource *cached_blobs_new(const Store *store, Repository *repository)
{
    BlobSource *remote = repository_blob_source_new(repository);
    CachedBlobs *self = g_new0(CachedBlobs, 1);
    *self = (CachedBlobs){ .source = { read_cached_blob, clear_cached_blobs, drop_remote_server,
                                       g_strdup(remote->repository) },
                           .store = store,
                           .stored = store_blob_source_new(store),
                           .remote = remote,
                           .repository = repository };
    return &self->source;
}

Repository *locate_get_repository(const Image *image)
{
    return image->blobs->read == read_cached_blob ? ((CachedBlobs *)image->blobs)->repository
                                                  : NULL;
}

static GBytes *read_cached_manifest(const Store *store, Repository *repository,
                                    const Digest *digest, GError **error)
{
    g_autofree char *path = store_dup_blob_path(store, digest);
    g_autoptr(GBytes) cached = file_read(AT_FDCWD, path, LARGEST_DOCUMENT, NULL);
    if (cached) {
        Digest actual = digest_of_bytes(cached);
        if (digest_equal(&actual, digest))
            return g_steal_pointer(&cached);
        unlink(path);
    }
    g_autoptr(GBytes) fetched = repository_read_manifest(repository, digest->text, error);
    return fetched && store_add_bytes(store, fetched, error) ? g_steal_pointer(&fetched) : NULL;
}

Image *locate_in_repository(const Host *host, Repository *repository, const char *version,
                            const Platform *platform, GError **error)
{
    Digest digest;
    if (!digest_parse(version, &digest, NULL)) {
        g_autoptr(Descriptor) named = repository_resolve(repository, version, error);
        if (!named)
            return NULL;
        digest = named->digest;
    }
    g_autoptr(GBytes) manifest = read_cached_manifest(host->store, repository, &digest, error);
    if (!manifest)
        return NULL;
    return image_load(manifest, cached_blobs_new(host->store, repository), platform, error);
}

static Image *locate_in_registry(const Host *host, const Reference *reference,
                                 const Platform *platform, GError **error)
{
    g_autoptr(Repository) repository = repository_open(reference, host->network, error);
    if (!repository)
        return NULL;
    Image *image =
        locate_in_repository(host, repository, reference_get_version(reference), platform, error);
    if (image)
        name_remember(host->store, reference, &image->pin);
    return image;
}

/* A cached manifest alone does not make an image the store's. */
static Image *load_if_whole(const Store *store, const Digest *manifest, const Platform *platform)
{
    g_autoptr(Image) image = store_load_image(store, manifest, platform, NULL);
    for (guint i = 0; image && i < image->layers->len; i++) {
        g_auto(GStrv) origins = remote_list_repositories(store, image->layers->pdata[i]);
        if (!*origins && !store_has_blob(store, image->layers->pdata[i]))
            return NULL;
    }
    return g_steal_pointer(&image);
}

/* Reading an image from a registry puts its manifest and config back into the store. */
static bool restore_documents(const Host *host, const Digest *manifest)
{
    g_auto(GStrv) origins =
        remote_list_repositories(host->store, &(Descriptor){ .digest = *manifest });
    for (char **origin = origins; *origin; origin++) {
        g_autofree char *text = g_strconcat(*origin, "@", manifest->text, NULL);
        g_autoptr(Reference) reference = reference_parse(text, NULL);
        g_autoptr(Image) image = reference ? locate_in_registry(host, reference, NULL, NULL) : NULL;
        if (image) {
            progress_warn("the store's copy of %s was damaged, and was fetched again", text);
            return true;
        }
    }
    return false;
}

static Image *load_tagged(const Host *host, const Digest *manifest, const Platform *platform,
                          GError **error)
{
    Image *image = store_load_image(host->store, manifest, platform, error);
    if (image || !restore_documents(host, manifest))
        return image;
    g_clear_error(error);
    return store_load_image(host->store, manifest, platform, error);
}

/* Consumes `stored`, which may be NULL. `pin` may be empty. */
static Image *take_stored(const Address *address, Image *stored, const Digest *pin)
{
    if (!stored)
        return NULL;
    progress_note("found %s in the store", address->text);
    if (*pin->text)
        stored->pin = *pin;
    stored->blobs->repository = reference_dup_repository(address->reference);
    return stored;
}

/* Whether the index that `pin` names may have more to offer than the store's one image of it. */
static bool index_may_serve_better(const Host *host, const Image *stored, const Digest *pin,
                                   const Platform *platform)
{
    if (!platform || digest_equal(pin, &stored->manifest->digest))
        return false;
    Platform stored_platform = platform_from_json(stored->config);
    return *platform->os ? !platform_equal(platform, &stored_platform) : !host->offline;
}

/* `tag` is the store's, for the image that `pin` leads to; it may be NULL. */
static Image *locate_pinned(const Host *host, const Address *address, const Digest *pin,
                            const Tag *tag, const Platform *platform, GError **error)
{
    g_autoptr(Image) stored = tag ? load_tagged(host, &tag->manifest, platform, error)
                                  : load_if_whole(host->store, pin, platform);
    if (tag && !stored)
        return NULL;
    Reference pinned = *address->reference;
    pinned.digest = *pin;
    /* With no tag, the store holds such an image only as a cache, and may lack the rest. */
    if (!stored || (!tag && stored->index_bytes && platform && !*platform->os))
        return locate_in_registry(host, &pinned, platform, error);

    /* If the registry has nothing better, the caller can say what is wrong with the platform. */
    Image *better =
        !(tag && stored->index_bytes) && index_may_serve_better(host, stored, pin, platform)
            ? locate_in_registry(host, &pinned, platform, NULL)
            : NULL;
    return better ?: take_stored(address, g_steal_pointer(&stored), pin);
}

static void offer_offline_use(GError *failure, const Digest *known, GError **error)
{
    const char *hint = error_get_hint(failure);
    error_set(error, error_is(failure, ERROR_NOT_FOUND) ? ERROR_NOT_FOUND : ERROR_FAILED, "%s",
              failure->message);
    error_hint(error, "%s%s--offline, or CUKILN_OFFLINE=1, takes what the name meant before: %s",
               hint ?: "", hint ? "; " : "", known->text);
}

/* For a tag that is the registry's to explain. `tag` is the store's, and may be NULL. */
static Image *locate_registry_tag(const Host *host, const Address *address, const Tag *tag,
                                  const Platform *platform, GError **error)
{
    Digest known = { "" };
    if (tag)
        known = *tag->index.text ? tag->index : tag->manifest;
    bool is_known = tag || name_recall(host->store, address->reference, &known);
    if (host->offline && is_known)
        return locate_pinned(host, address, &known, tag, platform, error);
    if (host->offline) {
        error_set(error, ERROR_NOT_FOUND,
                  "the store does not know this name, and cukiln is offline");
        error_hint(error, "get it with 'cukiln pull', or do without --offline and CUKILN_OFFLINE");
        return NULL;
    }
    g_autoptr(GError) failure = NULL;
    if (!is_known && g_str_equal(address->reference->host, "localhost")) {
        Image *served = locate_in_registry(host, address->reference, platform, &failure);
        if (!served) {
            error_set(error, failure->code, "the store has no such image, and %s",
                      failure->message);
            error_hint(error, "build it first; 'cukiln images' lists what the store has");
        }
        return served;
    }
    if (!is_known)
        return locate_in_registry(host, address->reference, platform, error);

    Image *image = locate_in_registry(host, address->reference, platform, &failure);
    if (!image)
        offer_offline_use(failure, &known, error);
    /* The repository had the image, but 0.1.0 did not note under which tag. */
    else if (tag && tag->authority == TAG_UNKNOWN &&
             !digest_equal(&tag->manifest, &image->manifest->digest))
        progress_warn("taking the registry's %s; the store's image of that name is %s",
                      address->text, tag->manifest.text);
    return image;
}

static Image *locate_reference(const Host *host, const Address *address, const Platform *platform,
                               GError **error)
{
    const Reference *reference = address->reference;
    const Digest no_pin = { "" };
    Digest manifest;
    if (digest_parse(address->text, &manifest, NULL)) {
        Image *stored = load_if_whole(host->store, &manifest, platform);
        if (!stored)
            error_set(error, ERROR_NOT_FOUND, "the store has no image of that digest");
        return take_stored(address, stored, &no_pin);
    }

    g_autofree char *name = reference_to_text(reference);
    g_autoptr(GError) absence = NULL;
    Tag loaded;
    const Tag *tag = tag_load(host->store, name, &loaded, &absence) ? &loaded : NULL;
    if (!tag && !error_is(absence, ERROR_NOT_FOUND))
        progress_warn("%s", absence->message);
    if (*reference->digest.text)
        return locate_pinned(host, address, &reference->digest, tag, platform, error);
    if (tag && name_is_local(host->store, reference, tag))
        return take_stored(address, load_tagged(host, &tag->manifest, platform, error), &no_pin);
    return locate_registry_tag(host, address, tag, platform, error);
}

static Image *locate_by_kind(const Host *host, const Address *address, const Platform *platform,
                             GError **error)
{
    BlobSource *bundle;
    switch (address->kind) {
    case ADDRESS_REFERENCE:
        return locate_reference(host, address, platform, error);
    case ADDRESS_REGISTRY:
        return locate_in_registry(host, address->reference, platform, error);
    case ADDRESS_OCI_LAYOUT:
        bundle = bundle_open_folder(address->path, error);
        return bundle ? layout_load(bundle, address->tag, platform, error) : NULL;
    case ADDRESS_OCI_ARCHIVE:
        bundle = bundle_open_tar(address->path, error);
        return bundle ? layout_load(bundle, address->tag, platform, error) : NULL;
    case ADDRESS_DOCKER_ARCHIVE:
        bundle = bundle_open_tar(address->path, error);
        return bundle ? docker_archive_load(bundle, address->tag, error) : NULL;
    case ADDRESS_ROOTFS:
        return import_directory(host, address->path, platform, error);
    }
    g_assert_not_reached();
}

Image *locate_image(const Host *host, const Address *address, const Platform *platform,
                    GError **error)
{
    Image *image = locate_by_kind(host, address, platform, error);
    if (!image)
        error_wrap(error, "cannot read '%s'", address->text);
    return image;
}
