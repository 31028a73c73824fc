#include "builder/publish/sbom.h"

#include "builder/inventory/spdx.h"
#include "builder/pull/names.h"
#include "image/bundle.h"
#include "image/layout.h"
#include "registry/referrers.h"

#define RECORD_FORMAT 1

bool sbom_keep(const Store *store, const Digest *manifest, GBytes *sbom, GError **error)
{
    json_auto_t *record = json_pack("{s:i, s:s%}", "format", RECORD_FORMAT, "text",
                                    g_bytes_get_data(sbom, NULL), g_bytes_get_size(sbom));
    return store_write_record(store, RECORDS_SBOMS, manifest, record, error);
}

static GBytes *read_from_store(const Store *store, const Digest *manifest)
{
    json_auto_t *record = store_read_record(store, RECORDS_SBOMS, manifest);
    const char *text = json_get_text(record, "text");
    return text && json_get_integer(record, "format") == RECORD_FORMAT
               ? g_bytes_new(text, strlen(text))
               : NULL;
}

static GBytes *read_from_layout(const Address *source, const Image *image, GError **error)
{
    const Digest *subject = &image->manifest->digest;
    g_autoptr(BlobSource) bundle = source->kind == ADDRESS_OCI_LAYOUT
                                       ? bundle_open_folder(source->path, error)
                                       : bundle_open_tar(source->path, error);
    json_auto_t *entries = bundle ? layout_list_referrers(bundle, subject, error) : NULL;
    return entries ? referrers_read_content(entries, bundle, subject, MEDIA_SPDX, error) : NULL;
}

static GBytes *read_from_registry(const Host *host, const Reference *reference, const Image *image,
                                  GError **error)
{
    const Digest *subject = &image->manifest->digest;
    g_autoptr(Repository) repository = repository_open(reference, host->network, error);
    json_auto_t *entries =
        repository ? referrers_list(repository, subject, MEDIA_SPDX, error) : NULL;
    g_autoptr(BlobSource) blobs = entries ? repository_blob_source_new(repository) : NULL;
    return blobs ? referrers_read_content(entries, blobs, subject, MEDIA_SPDX, error) : NULL;
}

/* Consumes `sbom`, which anyone may have attached. NULL, with a warning, if it is of no use. */
static GBytes *accept_attached(GBytes *sbom, const GError *failure)
{
    g_autoptr(GBytes) bytes = sbom;
    json_auto_t *document = bytes ? json_parse_bytes(bytes, NULL) : NULL;
    if (json_get_text(document, "spdxVersion")) {
        progress_note("it has an SBOM attached");
        return g_steal_pointer(&bytes);
    }
    if (!error_is(failure, ERROR_NOT_FOUND))
        progress_warn("cannot read an attached SBOM: %s",
                      failure ? failure->message : "it is not SPDX in JSON");
    return NULL;
}

GBytes *sbom_find_nearby(const Host *host, const Address *source, const Image *image)
{
    if (source->kind == ADDRESS_REFERENCE)
        return read_from_store(host->store, &image->manifest->digest);
    if (source->kind != ADDRESS_OCI_LAYOUT && source->kind != ADDRESS_OCI_ARCHIVE)
        return NULL;
    g_autoptr(GError) failure = NULL;
    GBytes *sbom = read_from_layout(source, image, &failure);
    return accept_attached(sbom, failure);
}

static bool is_in_registry(const Host *host, const Address *source)
{
    if (source->kind != ADDRESS_REFERENCE)
        return source->kind == ADDRESS_REGISTRY;
    g_autofree char *name = reference_to_text(source->reference);
    Tag tag;
    if (host->offline || digest_parse(source->text, &tag.manifest, NULL))
        return false;
    return !tag_load(host->store, name, &tag, NULL) ||
           !name_is_local(host->store, source->reference, &tag);
}

GBytes *sbom_find_or_make(const Host *host, const Address *source, const Image *image,
                          GError **error)
{
    GBytes *sbom = sbom_find_nearby(host, source, image);
    if (!sbom && is_in_registry(host, source)) {
        g_autoptr(GError) failure = NULL;
        GBytes *attached = read_from_registry(host, source->reference, image, &failure);
        sbom = accept_attached(attached, failure);
    }
    if (sbom)
        return sbom;
    progress_note("making an SBOM from its layers");
    g_autoptr(Inventory) inventory = inventory_of_image(host->store, host->jobs, image, error);
    return inventory ? spdx_describe(image, inventory) : NULL;
}

bool sbom_publish(Publisher *publisher, const Image *image, GBytes *sbom, GError **error)
{
    g_autoptr(Referrer) referrer = referrer_new(image->manifest, MEDIA_SPDX, sbom, NULL);
    return publisher_attach(publisher, referrer, error) ||
           error_wrap(error, "the image is published, but its SBOM is not");
}
