#include "image/layer_read.h"

#include <archive.h>
#include <archive_entry.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "support/root.h"
#include "support/size.h"

const LayerLimits layer_limits = {
    .entries = 2000000,
    .name_bytes = 256 * MIB,
    .allowance = 16 * GIB,
    .ratio = 100,
};

/* What a blob of unknown size is taken for: the largest that registries commonly accept. */
#define ASSUMED_BLOB_SIZE (10 * GIB)

typedef struct {
    Sink sink;
    uint64_t most, spent;
} Quota;

static bool quota_spend(Quota *quota, uint64_t bytes, GError **error)
{
    if (bytes <= quota->most - quota->spent) {
        quota->spent += bytes;
        return true;
    }
    error_set(error, ERROR_FAILED, "it unpacks to more than %s, the limit for an archive this size",
              size_format(quota->most).text);
    return error_hint(error, "look for a huge file of zeros, such as the /var/log/lastlog that "
                             "useradd leaves without --no-log-init");
}

static bool quota_write(Sink *sink, const void *data, size_t length, GError **error)
{
    return quota_spend((Quota *)sink, length, error) && sink_write(sink->next, data, length, error);
}

typedef struct {
    Source content; /* of the current entry */
    uint64_t content_left;
    struct archive *archive;
    Source *tar;
    GError *input_error;
    const LayerLimits *limits;
    Quota file_bytes; /* as the headers state them; a sparse file is larger than its tar */
    uint64_t entries;
    uint64_t name_bytes;
    char buffer[256 * 1024];
} Reader;

static void reader_free(Reader *reader)
{
    archive_read_free(reader->archive);
    g_clear_error(&reader->input_error);
    g_free(reader);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Reader, reader_free)

static bool reader_fail(Reader *reader, GError **error)
{
    if (reader->input_error)
        return error_take(error, &reader->input_error);
    return error_set(error, ERROR_DAMAGED, "the tar data is damaged: %s",
                     archive_error_string(reader->archive) ?: "unreadable header");
}

static la_ssize_t supply_input(G_GNUC_UNUSED struct archive *archive, void *context,
                               const void **data)
{
    Reader *reader = context;
    *data = reader->buffer;
    if (reader->input_error)
        return -1;
    return source_read(reader->tar, reader->buffer, sizeof reader->buffer, &reader->input_error);
}

/* Gives exactly the stated size, wherever the map of a sparse file ends. */
static ssize_t read_content(Source *source, void *buffer, size_t length, GError **error)
{
    Reader *reader = (Reader *)source;
    length = MIN(length, reader->content_left);
    la_ssize_t count = length ? archive_read_data(reader->archive, buffer, length) : 0;
    if (count < 0) {
        reader_fail(reader, error);
        return -1;
    }
    if (count == 0) {
        memset(buffer, 0, length);
        count = (la_ssize_t)length;
    }
    reader->content_left -= (uint64_t)count;
    return count;
}

static char *clean_name(const char *name, GError **error)
{
    g_autoptr(GString) clean = g_string_new(NULL);
    g_auto(GStrv) components = g_strsplit(name ?: "", "/", -1);
    for (char **component = components; *component; component++) {
        if (g_str_equal(*component, "..")) {
            error_set(error, ERROR_FAILED, "the name '%s' leads out of the image", name);
            return NULL;
        }
        if (**component && !g_str_equal(*component, "."))
            g_string_append_printf(clean, "%s%s", clean->len ? "/" : "", *component);
    }
    return g_strdup(clean->str);
}

static Entry *whiteout_of(const char *path, GError **error)
{
    g_autofree char *parent = root_dup_parent(path);
    if (g_str_equal(root_get_leaf(path), OPAQUE_MARKER))
        return entry_new(ENTRY_OPAQUE, parent);
    const char *name = root_get_leaf(path) + strlen(WHITEOUT_PREFIX);
    if (!*name || g_str_equal(name, ".") || g_str_equal(name, "..")) {
        error_set(error, ERROR_FAILED, "the whiteout '%s' names no file", path);
        return NULL;
    }
    g_autofree char *deleted = root_join(parent, name);
    return entry_new(ENTRY_WHITEOUT, deleted);
}

static Entry *entry_of(struct archive_entry *header, const char *path, GError **error)
{
    if (g_str_has_prefix(root_get_leaf(path), WHITEOUT_PREFIX))
        return whiteout_of(path, error);

    g_autoptr(Entry) entry = entry_new(ENTRY_FILE, path);
    if (archive_entry_hardlink(header)) {
        entry->kind = ENTRY_HARDLINK;
        if (!(entry->link = clean_name(archive_entry_hardlink(header), error)))
            return NULL;
        if (!*entry->link) {
            error_set(error, ERROR_FAILED, "'%s' is a hard link to the root folder", path);
            return NULL;
        }
    } else if (archive_entry_filetype(header) == AE_IFLNK) {
        entry->kind = ENTRY_SYMLINK;
        entry->link = g_strdup(archive_entry_symlink(header) ?: "");
    } else if (archive_entry_filetype(header) == AE_IFDIR) {
        entry->kind = ENTRY_DIRECTORY;
    } else if (archive_entry_filetype(header) == AE_IFIFO) {
        entry->kind = ENTRY_FIFO;
    } else {
        entry->size = (uint64_t)archive_entry_size(header);
    }
    entry->mode = archive_entry_perm(header) & 07777;
    entry->uid = (uid_t)archive_entry_uid(header);
    entry->gid = (gid_t)archive_entry_gid(header);
    entry->mtime = archive_entry_mtime(header);

    const char *name;
    const void *value;
    size_t length;
    archive_entry_xattr_reset(header);
    while (archive_entry_xattr_next(header, &name, &value, &length) == ARCHIVE_OK)
        entry_add_xattr(entry, name, value, length);
    return g_steal_pointer(&entry);
}

static bool count_header(Reader *reader, struct archive_entry *header, GError **error)
{
    const char *path = archive_entry_pathname(header) ?: "";
    const char *link = archive_entry_hardlink(header) ?: archive_entry_symlink(header) ?: "";
    if (MAX(strlen(path), strlen(link)) >= PATH_MAX)
        return error_set(error, ERROR_FAILED, "the path '%.60s...' is longer than %d bytes",
                         strlen(path) >= PATH_MAX ? path : link, PATH_MAX - 1);
    if (++reader->entries > reader->limits->entries)
        return error_set(error, ERROR_FAILED, "it has more than %" PRIu64 " entries",
                         reader->limits->entries);

    reader->name_bytes += strlen(path) + strlen(link);
    const char *name;
    const void *value;
    size_t length;
    archive_entry_xattr_reset(header);
    while (archive_entry_xattr_next(header, &name, &value, &length) == ARCHIVE_OK)
        reader->name_bytes += strlen(name) + length;
    if (reader->name_bytes > reader->limits->name_bytes)
        return error_set(error, ERROR_FAILED, "its names and attributes are over the limit of %s",
                         size_format(reader->limits->name_bytes).text);

    return quota_spend(&reader->file_bytes, (uint64_t)archive_entry_size(header), error) ||
           error_wrap(error, "at '%.200s'", path);
}

static bool visit_entries(Reader *reader, EntryVisitor visit, void *context, GError **error)
{
    for (;;) {
        struct archive_entry *header;
        int result = archive_read_next_header(reader->archive, &header);
        if (result == ARCHIVE_EOF && !reader->input_error)
            return true;
        /* A warning is about a name that is not UTF-8, which is kept as it is. */
        if (result != ARCHIVE_OK && result != ARCHIVE_WARN)
            return reader_fail(reader, error);
        if (!count_header(reader, header, error))
            return false;

        g_autofree char *path = clean_name(archive_entry_pathname(header), error);
        if (!path)
            return false;
        mode_t type = archive_entry_filetype(header);
        bool whiteout = g_str_has_prefix(root_get_leaf(path), WHITEOUT_PREFIX);
        if (!*path || ((type == AE_IFCHR || type == AE_IFBLK) && !whiteout))
            continue;
        g_autoptr(Entry) entry = entry_of(header, path, error);
        if (!entry)
            return false;
        reader->content_left = entry->size;
        if (!visit(entry, &reader->content, context, error))
            return false;
    }
}

bool layer_read_within(const LayerLimits *limits, Source *blob, const Digest *diff_id,
                       EntryVisitor visit, void *context, GError **error)
{
    Digest actual;
    g_autoptr(Source) plain = source_decompress_new(blob);
    g_autoptr(Sink) hash = diff_id ? sink_sha256_new(NULL, &actual, NULL) : NULL;
    uint64_t most_bytes = limits->allowance + limits->ratio * (blob->size ?: ASSUMED_BLOB_SIZE);
    Quota tar_bytes = { { quota_write, .next = hash }, most_bytes };
    g_autoptr(Source) tar = source_tee_new(plain, &tar_bytes.sink);

    g_autoptr(Reader) reader = g_new0(Reader, 1);
    reader->content.read = read_content;
    reader->tar = tar;
    reader->limits = limits;
    reader->file_bytes.most = most_bytes;
    reader->archive = archive_read_new();
    archive_read_support_format_tar(reader->archive);
    archive_read_support_format_empty(reader->archive);
    if (archive_read_open(reader->archive, reader, NULL, supply_input, NULL) != ARCHIVE_OK)
        return reader_fail(reader, error);

    /* The diff ID covers the padding after the last entry too. */
    if (!visit_entries(reader, visit, context, error) || !source_drain(tar, error))
        return false;
    if (diff_id && !digest_equal(&actual, diff_id))
        return error_set(error, ERROR_FAILED, "it unpacks to %s, but the config says %s",
                         actual.text, diff_id->text);
    return true;
}

bool layer_read(Source *blob, const Digest *diff_id, EntryVisitor visit, void *context,
                GError **error)
{
    return layer_read_within(&layer_limits, blob, diff_id, visit, context, error);
}
