/* An archive is written in one go at the end, so that its bytes depend on the image alone. */
#include "image/destination.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <sys/stat.h>

#include "image/bundle.h"
#include "image/docker_archive.h"
#include "image/layout.h"
#include "support/file_draft.h"

/* As a sink, it takes the content of the member begun last. */
typedef struct {
    Sink sink;
    struct archive *tar;
    const char *path;
} ArchiveWriter;

static bool check_tar_call(const ArchiveWriter *writer, ssize_t result, GError **error)
{
    if (result >= 0)
        return true;
    errno = archive_errno(writer->tar);
    return error_errno(error, "cannot write '%s'", writer->path);
}

static bool write_member_content(Sink *sink, const void *data, size_t length, GError **error)
{
    const ArchiveWriter *writer = (ArchiveWriter *)sink;
    return check_tar_call(writer, archive_write_data(writer->tar, data, length), error);
}

static bool begin_member(const ArchiveWriter *writer, const char *name, uint64_t size,
                         GError **error)
{
    struct archive_entry *header = archive_entry_new();
    archive_entry_set_pathname(header, name);
    archive_entry_set_mode(header, g_str_has_suffix(name, "/") ? S_IFDIR | 0755 : S_IFREG | 0644);
    archive_entry_set_size(header, (int64_t)size);
    int status = archive_write_header(writer->tar, header);
    archive_entry_free(header);
    return check_tar_call(writer, status, error);
}

static bool write_document(ArchiveWriter *writer, const char *name, GBytes *content, GError **error)
{
    gsize length;
    const void *data = g_bytes_get_data(content, &length);
    return begin_member(writer, name, length, error) &&
           sink_write(&writer->sink, data, length, error);
}

static bool write_document_blob(ArchiveWriter *writer, GBytes *content, GError **error)
{
    Digest digest = digest_of_bytes(content);
    g_autofree char *name = g_strconcat(BUNDLE_BLOBS, digest_get_hex(&digest), NULL);
    return write_document(writer, name, content, error);
}

static bool write_graph(ArchiveWriter *writer, const Graph *graph, BlobSource *blobs,
                        GError **error)
{
    for (guint i = 0; i < graph->manifests->len; i++) {
        if (!write_document_blob(writer, ((GraphManifest *)graph->manifests->pdata[i])->bytes,
                                 error))
            return false;
    }
    g_autoptr(Meter) meter = meter_new("archived", 0);
    for (guint i = 0; i < graph->blobs->len; i++)
        meter_grow(meter, ((Descriptor *)graph->blobs->pdata[i])->size);
    g_autoptr(Sink) counted = sink_meter_new(&writer->sink, meter);
    for (guint i = 0; i < graph->blobs->len; i++) {
        const Descriptor *blob = graph->blobs->pdata[i];
        g_autofree char *name = g_strconcat(BUNDLE_BLOBS, digest_get_hex(&blob->digest), NULL);
        if (!begin_member(writer, name, blob->size, error) ||
            !blob_source_read(blobs, blob, counted, error))
            return error_wrap(error, "%s", blob->digest.text);
    }
    return true;
}

static bool write_layout(ArchiveWriter *writer, const Graph *graph, BlobSource *blobs,
                         const char *tag, GError **error)
{
    json_auto_t *index = layout_index_new();
    layout_index_add(index, graph_get_root(graph)->descriptor, tag);
    g_autoptr(GBytes) index_bytes = json_to_bytes(index);
    g_autoptr(GBytes) marker = g_bytes_new_static(LAYOUT_MARKER_TEXT, strlen(LAYOUT_MARKER_TEXT));
    return write_document(writer, LAYOUT_MARKER, marker, error) &&
           write_document(writer, LAYOUT_INDEX, index_bytes, error) &&
           begin_member(writer, "blobs/", 0, error) &&
           begin_member(writer, BUNDLE_BLOBS, 0, error) && write_graph(writer, graph, blobs, error);
}

/* As from Docker 25 on, a Docker archive is a layout with one more file. */
static bool write_members(ArchiveWriter *writer, const Address *address, const Graph *graph,
                          const Image *image, BlobSource *blobs, const Reference *default_name,
                          GError **error)
{
    bool is_docker = address->kind == ADDRESS_DOCKER_ARCHIVE;
    g_autoptr(Reference) given_name =
        is_docker && address->tag ? reference_parse(address->tag, NULL) : NULL;
    const Reference *name = address->tag ? given_name : default_name;
    /* Podman, and Docker on containerd, name what they load after the layout's tag. */
    g_autofree char *tag = name ? reference_to_text(name) : g_strdup(address->tag);
    if (is_docker) {
        g_autoptr(GBytes) list = docker_archive_list_new(image, name);
        if (!write_document(writer, DOCKER_ARCHIVE_LIST, list, error))
            return false;
    }
    return write_layout(writer, graph, blobs, tag, error);
}

static bool write_archive(Destination *archive, const Graph *graph, const Image *image,
                          BlobSource *blobs, const Reference *name, GError **error)
{
    const Address *address = archive->address;
    g_autoptr(FileDraft) draft = file_draft_new(address->path, error);
    if (!draft)
        return false;
    ArchiveWriter writer = { { write_member_content }, archive_write_new(), address->path };
    archive_write_set_format_pax_restricted(writer.tar);
    archive_write_set_bytes_per_block(writer.tar, 0);
    bool is_whole = check_tar_call(&writer, archive_write_open_fd(writer.tar, draft->fd), error) &&
                    write_members(&writer, address, graph, image, blobs, name, error) &&
                    check_tar_call(&writer, archive_write_close(writer.tar), error);
    /* Freeing would otherwise pad an unfinished member to its full size. */
    if (!is_whole)
        archive_write_fail(writer.tar);
    archive_write_free(writer.tar);
    return is_whole && file_draft_commit(draft, error);
}

static bool holds_images(const char *path)
{
    g_autoptr(BlobSource) bundle = bundle_open_tar(path, NULL);
    g_autoptr(GBytes) marker = bundle ? bundle_read_document(bundle, LAYOUT_MARKER, NULL) : NULL;
    g_autoptr(GBytes) listed =
        bundle ? bundle_read_document(bundle, DOCKER_ARCHIVE_LIST, NULL) : NULL;
    json_auto_t *list = listed ? json_parse_bytes(listed, NULL) : NULL;
    return marker || json_get_text(json_array_get(list, 0), "Config");
}

Destination *archive_destination_new(const Address *address, GError **error)
{
    if (address->kind == ADDRESS_DOCKER_ARCHIVE && address->tag) {
        g_autoptr(Reference) name = reference_parse(address->tag, error);
        if (!name)
            return NULL;
    }
    /* Renaming would replace a device or a link, such as /dev/stdout, and not write through it. */
    struct stat status;
    bool exists = lstat(address->path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode)) {
        error_set(error, ERROR_USAGE, "'%s' is not a regular file", address->path);
        error_hint(error, "name the archive itself, not a folder, link, pipe or device");
        return NULL;
    }
    if (exists && status.st_size && !holds_images(address->path)) {
        error_set(error, ERROR_USAGE, "'%s' exists, and is not an archive of images",
                  address->path);
        error_hint(error, "name another file, or delete this one first");
        return NULL;
    }
    g_autoptr(FileDraft) probe = file_draft_new(address->path, error);
    Destination archive = { .commit = write_archive, .address = address };
    return probe ? g_memdup2(&archive, sizeof archive) : NULL;
}
