#include "builder/credentials/git_index.h"

#include <limits.h>
#include <stdbool.h>
#include <string.h>

enum {
    HEADER_SIZE = 12,
    ID_OFFSET = 40,
    ID_SIZE = 20,
    FLAGS_OFFSET = 60,
    FLAG_EXTENDED = 0x40, /* in the first byte of the flags: two more follow them */
};

/* Version 4 starts a path with the number of bytes to drop from the one before. */
static bool drop_suffix(GString *path, const guint8 *data, size_t size, size_t *at)
{
    size_t count = 0;
    for (; *at < size && count <= path->len; count++) {
        count = count << 7 | (data[*at] & 0x7f);
        if (!(data[(*at)++] & 0x80))
            return count <= path->len && g_string_truncate(path, path->len - count);
    }
    return false;
}

GHashTable *git_index_parse(GBytes *index)
{
    GHashTable *files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    gsize size;
    const guint8 *data = g_bytes_get_data(index, &size);
    if (size < HEADER_SIZE || memcmp(data, "DIRC\0\0\0", 7) != 0)
        return files;
    bool is_compressed = data[7] == 4;
    guint32 count;
    memcpy(&count, data + 8, sizeof count);
    g_autoptr(GString) path = g_string_new(NULL);
    size_t start = HEADER_SIZE;
    for (count = GUINT32_FROM_BE(count); count && start + FLAGS_OFFSET + 4 <= size; count--) {
        size_t at = start + FLAGS_OFFSET + (data[start + FLAGS_OFFSET] & FLAG_EXTENDED ? 4 : 2);
        if (!is_compressed)
            g_string_truncate(path, 0);
        else if (!drop_suffix(path, data, size, &at))
            break;
        const guint8 *nul = memchr(data + at, '\0', size - at);
        if (!nul || g_string_append(path, (const char *)data + at)->len > PATH_MAX)
            break;
        GString *id = g_string_new(NULL);
        for (size_t i = 0; i < ID_SIZE; i++)
            g_string_append_printf(id, "%02x", data[start + ID_OFFSET + i]);
        g_hash_table_insert(files, g_strdup(path->str), g_string_free(id, FALSE));
        size_t length = (size_t)(nul - data) + 1 - start;
        start += is_compressed ? length : (length + 7) / 8 * 8;
    }
    return files;
}

char *git_dup_blob_id(GBytes *content)
{
    gsize size;
    const guchar *data = g_bytes_get_data(content, &size);
    g_autofree char *header = g_strdup_printf("blob %zu", size);
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA1);
    g_checksum_update(sum, (const guchar *)header, (gssize)strlen(header) + 1);
    g_checksum_update(sum, data, (gssize)size);
    return g_strdup(g_checksum_get_string(sum));
}
