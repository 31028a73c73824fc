#include "builder/publish/attachments.h"

#include "builder/pull/locate.h"
#include "image/layout.h"
#include "image/manifest.h"
#include "registry/referrers.h"

enum {
    MOST_ATTACHMENTS = 1000
};

typedef struct {
    Digest subject;
    Graph *graph;
} Attachment;

struct Attachments {
    const Image *image;
    GPtrArray *list; /* of Attachment, each after its subject */
};

static void attachment_free(void *attachment)
{
    graph_free(((Attachment *)attachment)->graph);
    g_free(attachment);
}

/* What the source has lost or will not show cannot be copied. Any other failure may pass. */
static bool do_without(GError *failure, const Digest *subject, GError **error)
{
    if (!error_is(failure, ERROR_NOT_FOUND) && !error_is(failure, ERROR_DENIED)) {
        g_propagate_error(error, failure);
        return error_wrap(error, "cannot read what is attached to %s", subject->text);
    }
    progress_warn("cannot read what is attached to %s: %s", subject->text, failure->message);
    g_error_free(failure);
    return true;
}

static bool add_referrer(Attachments *attachments, const json_t *entry, const Digest *subject,
                         GError **error)
{
    BlobSource *blobs = attachments->image->blobs;
    g_autoptr(Descriptor) named = descriptor_from_json(entry, error);
    g_autoptr(GBytes) bytes = named ? blob_source_read_document(blobs, named, error) : NULL;
    json_auto_t *manifest = bytes ? manifest_parse(bytes, error) : NULL;
    if (!manifest)
        return false;
    if (g_strcmp0(json_get_text(json_object_get(manifest, "subject"), "digest"), subject->text))
        return true;
    if (attachments->list->len == MOST_ATTACHMENTS)
        return error_set(error, ERROR_FAILED, "it is over the limit of %d files", MOST_ATTACHMENTS);
    Attachment attachment = { *subject, graph_load(bytes, blobs, false, error) };
    if (attachment.graph)
        g_ptr_array_add(attachments->list, g_memdup2(&attachment, sizeof attachment));
    return attachment.graph != NULL;
}

static bool add_referrers(Attachments *attachments, const Digest *subject, GError **error)
{
    const Image *image = attachments->image;
    Repository *repository = locate_get_repository(image);
    g_autoptr(GError) failure = NULL;
    json_auto_t *entries = repository ? referrers_list(repository, subject, NULL, &failure)
                                      : layout_list_referrers(image->blobs, subject, &failure);
    if (!entries)
        return do_without(g_steal_pointer(&failure), subject, error);
    size_t i;
    json_t *entry;
    json_array_foreach (entries, i, entry) {
        /* A layout's list has its images too. */
        if ((repository || json_get_text(entry, "artifactType")) &&
            !add_referrer(attachments, entry, subject, &failure) &&
            !do_without(g_steal_pointer(&failure), subject, error))
            return false;
    }
    return true;
}

Attachments *attachments_find(const Address *source, const Image *image, const Graph *graph,
                              GError **error)
{
    g_autoptr(Attachments) attachments = g_new0(Attachments, 1);
    *attachments = (Attachments){ image, g_ptr_array_new_with_free_func(attachment_free) };
    GPtrArray *list = attachments->list;
    bool may_have_any = locate_get_repository(image) || source->kind == ADDRESS_OCI_LAYOUT ||
                        source->kind == ADDRESS_OCI_ARCHIVE;
    for (guint i = 0; may_have_any && i < graph->manifests->len; i++) {
        const GraphManifest *manifest = graph->manifests->pdata[i];
        guint earlier = list->len;
        if (!add_referrers(attachments, &manifest->original, error))
            return NULL;
        if (list->len > earlier &&
            !digest_equal(&manifest->original, &manifest->descriptor->digest)) {
            progress_warn("what is attached to %s stays behind, since the copy has another digest",
                          manifest->original.text);
            g_ptr_array_set_size(list, (gint)earlier);
        }
    }
    /* The list grows meanwhile: an SBOM may have a signature. */
    for (guint i = 0; i < list->len; i++) {
        const Attachment *attachment = list->pdata[i];
        if (!add_referrers(attachments, &graph_get_root(attachment->graph)->original, error))
            return NULL;
    }
    return g_steal_pointer(&attachments);
}

void attachments_free(Attachments *attachments)
{
    if (!attachments)
        return;
    g_ptr_array_unref(attachments->list);
    g_free(attachments);
}

const Digest *attachments_get_file(const Attachments *attachments, const Digest *subject,
                                   const char *type)
{
    for (guint i = attachments->list->len; i-- > 0;) {
        const Attachment *attachment = attachments->list->pdata[i];
        const GPtrArray *blobs = attachment->graph->blobs;
        const Descriptor *file = blobs->len ? blobs->pdata[blobs->len - 1] : NULL;
        if (file && digest_equal(&attachment->subject, subject) &&
            g_str_equal(file->media_type, type))
            return &file->digest;
    }
    return NULL;
}

bool attachments_publish(const Attachments *attachments, Publisher *publisher, GError **error)
{
    for (guint i = 0; i < attachments->list->len; i++) {
        const Attachment *attachment = attachments->list->pdata[i];
        if (!publisher_attach_graph(publisher, &attachment->subject, attachment->graph,
                                    attachments->image->blobs, error))
            return error_wrap(error, "the image is published, but not all that is attached to it");
    }
    return true;
}
