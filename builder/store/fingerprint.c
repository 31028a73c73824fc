#include "builder/store/fingerprint.h"

#include <inttypes.h>

#include "builder/store/watch.h"
#include "support/file.h"
#include "support/size.h"

#define SMALLEST_REMEMBERED (4 * MIB)

static Digest identity_of(const struct stat *status)
{
    json_auto_t *identity =
        json_pack("[IIIIIII]", (json_int_t)status->st_dev, (json_int_t)status->st_ino,
                  (json_int_t)status->st_size, (json_int_t)status->st_mtime,
                  (json_int_t)status->st_mtim.tv_nsec, (json_int_t)status->st_ctim.tv_sec,
                  (json_int_t)status->st_ctim.tv_nsec);
    return digest_of_json(identity);
}

bool fingerprint_content(const Store *store, const Tree *tree, const char *path, Digest *digest,
                         GError **error)
{
    struct stat status;
    auto_fd int fd = file_open(tree->fd, path, O_RDONLY | O_NOFOLLOW, error);
    if (fd < 0)
        return false;
    /* A file that was just written could change again with no new time. FAT's tick is 2 s. */
    bool lasting = fstat(fd, &status) == 0 && (uint64_t)status.st_size >= SMALLEST_REMEMBERED &&
                   status.st_ctime < time(NULL) - 2;
    Digest identity = lasting ? identity_of(&status) : (Digest){ "" };
    json_auto_t *known = lasting ? store_read_record(store, RECORDS_FILES, &identity) : NULL;
    if (digest_parse(json_get_text(known, "digest"), digest, NULL))
        return true;

    /* Writes through mmap() give a file a new time only if the page was clean. */
    if (lasting)
        (void)fdatasync(fd);
    g_autoptr(Sink) hash = sink_sha256_new(NULL, digest, NULL);
    if (!sink_write_fd(hash, fd, path, error) || !sink_finish(hash, error))
        return false;
    struct stat after;
    if (!lasting || fstat(fd, &after) < 0 || !status_is_unchanged(&status, &after))
        return true;
    json_auto_t *record = json_pack("{s:s}", "digest", digest->text);
    return store_write_record(store, RECORDS_FILES, &identity, record, error);
}

static void add_field(Hasher *hasher, const void *data, size_t length)
{
    uint64_t prefix = GUINT64_TO_LE(length);
    hasher_add(hasher, &prefix, sizeof prefix);
    hasher_add(hasher, data, length);
}

void fingerprint_add_metadata(Hasher *hasher, const Entry *entry)
{
    guint xattr_count = entry->xattrs ? entry->xattrs->len : 0;
    g_autofree char *facts = g_strdup_printf(
        "%d %o %u %u %" PRId64 " %" PRIu64 " %u %s", entry->kind, entry->mode, entry->uid,
        entry->gid, entry->mtime, entry->size, xattr_count, entry->link ?: "");
    add_field(hasher, entry->path, strlen(entry->path));
    add_field(hasher, facts, strlen(facts));
    for (guint i = 0; i < xattr_count; i++) {
        const Xattr *xattr = entry->xattrs->pdata[i];
        add_field(hasher, xattr->name, strlen(xattr->name));
        add_field(hasher, g_bytes_get_data(xattr->value, NULL), g_bytes_get_size(xattr->value));
    }
}

bool fingerprint_add_inode(Hasher *hasher, const Tree *tree, const char *path)
{
    struct statx file;
    if (statx(tree->fd, path, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &file) < 0 ||
        !(file.stx_mask & STATX_BTIME))
        return false;
    const uint64_t identity[] = { file.stx_dev_major, file.stx_dev_minor, file.stx_ino,
                                  (uint64_t)file.stx_btime.tv_sec, file.stx_btime.tv_nsec };
    hasher_add(hasher, identity, sizeof identity);
    return true;
}

bool fingerprint_add(Hasher *hasher, const Store *store, const Tree *tree, const char *path,
                     const Entry *entry, GError **error)
{
    Digest content = { "" };
    if (entry->kind == ENTRY_FILE && !fingerprint_content(store, tree, path, &content, error))
        return false;
    fingerprint_add_metadata(hasher, entry);
    add_field(hasher, content.text, strlen(content.text));
    return true;
}
