#include "builder/store/tree_index.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "support/file.h"
#include "support/root.h"
#include "support/text.h"

/* The folder's path follows, with its NUL. An index does not outlive the boot that wrote it. */
typedef struct {
    int64_t changed_ns;
    int64_t name_count;
} Folder;

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

static int64_t change_time(const struct stat *status)
{
    return status->st_ctim.tv_sec * INT64_C(1000000000) + status->st_ctim.tv_nsec;
}

static bool is_folder(DIR *parent, const struct dirent *entry)
{
    struct stat status;
    if (entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    return fstatat(dirfd(parent), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(status.st_mode);
}

/* Adds the paths of the folders in it to `children`, if given. Sets errno on failure. */
static bool read_folder(int root, const char *path, Folder *folder, GPtrArray *children)
{
    struct stat status;
    auto_fd int fd = file_open(root, root_at(path), O_RDONLY | O_DIRECTORY | O_NOFOLLOW, NULL);
    g_autoptr(DIR) stream = fd < 0 || fstat(fd, &status) < 0 ? NULL : fdopendir(fd);
    if (!stream)
        return false;
    fd_steal(&fd);
    *folder = (Folder){ change_time(&status) };
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry)
            return errno == 0;
        if (g_str_equal(entry->d_name, ".") || g_str_equal(entry->d_name, ".."))
            continue;
        folder->name_count++;
        if (children && is_folder(stream, entry))
            g_ptr_array_add(children, root_join(path, entry->d_name));
    }
}

GBytes *tree_index_make(int root, GError **error)
{
    g_autoptr(GByteArray) index = g_byte_array_new();
    g_autoptr(GPtrArray) paths = text_array_new();
    g_ptr_array_add(paths, g_strdup(""));
    for (guint i = 0; i < paths->len; i++) {
        const char *path = paths->pdata[i];
        Folder folder;
        if (!read_folder(root, path, &folder, paths)) {
            error_errno(error, "cannot read '/%s'", path);
            return NULL;
        }
        g_byte_array_append(index, (const guint8 *)&folder, sizeof folder);
        g_byte_array_append(index, (const guint8 *)path, (guint)strlen(path) + 1);
    }
    return g_byte_array_free_to_bytes(g_steal_pointer(&index));
}

static bool folder_holds(int root, const char *path, const Folder *then)
{
    struct stat status;
    Folder now;
    if (fstatat(root, root_at(path), &status, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    return change_time(&status) == then->changed_ns ||
           (read_folder(root, path, &now, NULL) && now.name_count == then->name_count);
}

bool tree_index_holds(GBytes *index, int root)
{
    gsize size;
    const char *data = g_bytes_get_data(index, &size);
    for (gsize at = 0; at < size;) {
        Folder then;
        if (size - at <= sizeof then || data[size - 1])
            return false;
        memcpy(&then, data + at, sizeof then);
        const char *path = data + at + sizeof then;
        if (!folder_holds(root, path, &then))
            return false;
        at += sizeof then + strlen(path) + 1;
    }
    return size > 0;
}
