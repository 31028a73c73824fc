/* The archives that ADD unpacks. It knows them by their content, never by their name. */
#include <archive.h>

#include "builder/steps/copy_parts.h"

typedef struct {
    Source source;
    struct archive *archive;
} Unpacked;

/* NULL unless the file, once decompressed, starts with an entry of that format. */
static struct archive *open_as(int fd, int format)
{
    struct archive *archive = archive_read_new();
    struct archive_entry *first;
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_by_code(archive, format);
    if (lseek(fd, 0, SEEK_SET) == 0 && archive_read_open_fd(archive, fd, 1 << 18) == ARCHIVE_OK) {
        int result = archive_read_next_header(archive, &first);
        if (result == ARCHIVE_OK || result == ARCHIVE_WARN)
            return archive;
    }
    archive_read_free(archive);
    return NULL;
}

bool tarball_is_one(int fd)
{
    struct archive *archive = open_as(fd, ARCHIVE_FORMAT_TAR);
    bool is_one = archive != NULL;
    archive_read_free(archive);
    return is_one;
}

bool tarball_rule_out(int fd, const char *name, GError **error)
{
    if (lseek(fd, 0, SEEK_SET) < 0)
        return error_errno(error, "cannot read '%s'", name);
    g_autoptr(Source) file = source_fd_new(fd, name);
    g_autoptr(Source) content = source_decompress_new(file);
    g_autoptr(GError) failure = NULL;
    char first;
    if (source_read(content, &first, 1, &failure) >= 0 || error_is(failure, ERROR_DAMAGED))
        return true;
    error_take(error, &failure);
    return error_wrap(error, "cannot tell whether to unpack '%s', which COPY would take as it is",
                      name);
}

static ssize_t read_unpacked(Source *source, void *buffer, size_t length, GError **error)
{
    struct archive *archive = ((Unpacked *)source)->archive;
    la_ssize_t count = archive_read_data(archive, buffer, length);
    if (count < 0)
        error_set(error, ERROR_FAILED, "it is damaged: %s", archive_error_string(archive) ?: "?");
    return MAX(count, -1);
}

bool tarball_read(int fd, EntryVisitor visit, void *context, GError **error)
{
    off_t size = lseek(fd, 0, SEEK_END);
    Unpacked tar = { { read_unpacked, .size = (uint64_t)MAX(size, 0) },
                     open_as(fd, ARCHIVE_FORMAT_RAW) };
    bool read = tar.archive ? layer_read(&tar.source, NULL, visit, context, error)
                            : error_set(error, ERROR_FAILED, "it is unreadable");
    archive_read_free(tar.archive);
    return read;
}
