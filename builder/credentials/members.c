#include "builder/credentials/members.h"

#include <archive.h>
#include <archive_entry.h>

#include "support/size.h"
#include "support/text.h"

#define LARGEST_ARCHIVE (32 * MIB)

bool members_are_worth_reading(const char *path, uint64_t size)
{
    for (const char *const *suffix = STRINGS(".whl", ".zip", ".egg", ".tar", ".tgz", ".tar.gz",
                                             ".tar.bz2", ".tar.xz", ".tar.zst");
         *suffix; suffix++) {
        if (g_str_has_suffix(path, *suffix))
            return size <= LARGEST_ARCHIVE;
    }
    return false;
}

static void visit_member(struct archive *archive, struct archive_entry *member,
                         const MemberVisitor *visitor)
{
    const char *path = archive_entry_pathname(member);
    la_int64_t size = archive_entry_size(member);
    if (!path || archive_entry_filetype(member) != AE_IFREG || size <= 0)
        return;
    path += g_str_has_prefix(path, "./") ? 2 : 0;
    if (!visitor->wants(path, (uint64_t)size, visitor->context))
        return;
    char *data = g_malloc((gsize)size);
    la_ssize_t count = archive_read_data(archive, data, (size_t)size);
    g_autoptr(GBytes) content = g_bytes_new_take(data, (gsize)MAX(count, 0));
    visitor->visit(path, content, visitor->context);
}

void members_visit(int fd, const MemberVisitor *visitor)
{
    struct archive *archive = archive_read_new();
    struct archive_entry *member;
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_tar(archive);
    archive_read_support_format_zip_seekable(archive);
    int result = archive_read_open_fd(archive, fd, 1 << 18);
    while (result == ARCHIVE_OK || result == ARCHIVE_WARN) {
        result = archive_read_next_header(archive, &member);
        if (result == ARCHIVE_OK || result == ARCHIVE_WARN)
            visit_member(archive, member, visitor);
    }
    archive_read_free(archive);
}
