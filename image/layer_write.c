#include "image/layer_write.h"

#include <archive.h>
#include <archive_entry.h>

#include "support/file.h"
#include "support/root.h"

typedef struct {
    Sink content; /* of the current entry */
    struct archive *archive;
    struct archive_entry *header;
    Sink *output;
    GError *output_error;
    uint64_t content_size;
} Writer;

static void writer_clear(Writer *writer)
{
    /* Freeing pads an unfinished entry and closes the archive; that must go nowhere. */
    writer->output = NULL;
    archive_write_free(writer->archive);
    archive_entry_free(writer->header);
    g_clear_error(&writer->output_error);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Writer, writer_clear)

static bool writer_fail(Writer *writer, GError **error)
{
    if (writer->output_error)
        return error_take(error, &writer->output_error);
    return error_set(error, ERROR_FAILED, "cannot write tar data: %s",
                     archive_error_string(writer->archive));
}

static la_ssize_t pass_output(G_GNUC_UNUSED struct archive *archive, void *context,
                              const void *data, size_t length)
{
    Writer *writer = context;
    if (writer->output_error || !sink_write(writer->output, data, length, &writer->output_error))
        return -1;
    return (la_ssize_t)length;
}

static bool write_content(Sink *sink, const void *data, size_t length, GError **error)
{
    Writer *writer = (Writer *)sink;
    writer->content_size += length;
    return archive_write_data(writer->archive, data, length) >= 0 || writer_fail(writer, error);
}

static char *name_in_tar(const Entry *entry)
{
    if (entry->kind == ENTRY_OPAQUE)
        return root_join(entry->path, OPAQUE_MARKER);
    if (entry->kind != ENTRY_WHITEOUT)
        return g_strdup(entry->path);
    g_autofree char *parent = root_dup_parent(entry->path);
    g_autofree char *leaf = g_strconcat(WHITEOUT_PREFIX, root_get_leaf(entry->path), NULL);
    return root_join(parent, leaf);
}

static void fill_header(struct archive_entry *header, const Entry *entry)
{
    g_autofree char *name = name_in_tar(entry);
    archive_entry_clear(header);
    archive_entry_copy_pathname(header, name);
    archive_entry_set_filetype(header, entry->kind == ENTRY_DIRECTORY ? AE_IFDIR
                                       : entry->kind == ENTRY_SYMLINK ? AE_IFLNK
                                       : entry->kind == ENTRY_FIFO    ? AE_IFIFO
                                                                      : AE_IFREG);
    archive_entry_set_perm(header, entry->mode);
    archive_entry_set_uid(header, entry->uid);
    archive_entry_set_gid(header, entry->gid);
    archive_entry_set_mtime(header, entry->mtime, 0);
    archive_entry_set_size(header, (la_int64_t)entry->size);
    if (entry->kind == ENTRY_SYMLINK)
        archive_entry_copy_symlink(header, entry->link);
    if (entry->kind == ENTRY_HARDLINK)
        archive_entry_copy_hardlink(header, entry->link);
    for (guint i = 0; entry->xattrs && i < entry->xattrs->len; i++) {
        const Xattr *xattr = entry->xattrs->pdata[i];
        archive_entry_xattr_add_entry(header, xattr->name, g_bytes_get_data(xattr->value, NULL),
                                      g_bytes_get_size(xattr->value));
    }
}

static bool write_entry(Writer *writer, const Entry *entry, ContentReader read, void *context,
                        GError **error)
{
    fill_header(writer->header, entry);
    /* A warning is about a name that is not UTF-8, which is kept as it is. */
    if (archive_write_header(writer->archive, writer->header) < ARCHIVE_WARN)
        return writer_fail(writer, error);
    if (entry->kind != ENTRY_FILE || entry->size == 0)
        return true;

    writer->content_size = 0;
    if (!read(entry, &writer->content, context, error))
        return false;
    if (writer->content_size != entry->size)
        return error_set(error, ERROR_FAILED, "'%s' changed while it was read", entry->path);
    return true;
}

bool layer_write_with(const GPtrArray *entries, ContentReader read, void *context, Sink *sink,
                      GError **error)
{
    g_auto(Writer) writer = {
        .content.write = write_content,
        .archive = archive_write_new(),
        .header = archive_entry_new(),
        .output = sink,
    };
    /* With no blocking, content reaches the sink without being copied. */
    if (archive_write_set_format_pax_restricted(writer.archive) != ARCHIVE_OK ||
        archive_write_set_options(writer.archive, "xattrheader=SCHILY") != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(writer.archive, 0) != ARCHIVE_OK ||
        archive_write_open(writer.archive, &writer, NULL, pass_output, NULL) != ARCHIVE_OK)
        return writer_fail(&writer, error);

    for (guint i = 0; i < entries->len; i++) {
        if (!write_entry(&writer, entries->pdata[i], read, context, error))
            return false;
    }
    return archive_write_close(writer.archive) == ARCHIVE_OK || writer_fail(&writer, error);
}

static bool read_below(const Entry *entry, Sink *sink, void *root, GError **error)
{
    auto_fd int fd = file_open(*(int *)root, entry->path, O_RDONLY | O_NOFOLLOW, error);
    return fd >= 0 && sink_write_fd(sink, fd, entry->path, error);
}

bool layer_write(const GPtrArray *entries, int root, Sink *sink, GError **error)
{
    return layer_write_with(entries, read_below, &root, sink, error);
}
