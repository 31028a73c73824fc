#include "support/file.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "support/file_draft.h"
#include "support/size.h"
#include "support/text.h"

void fd_clear(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(fd_steal(fd));
    errno = saved;
}

bool fd_finish(int *fd, const char *name, GError **error)
{
    return close(fd_steal(fd)) == 0 || error_errno(error, "cannot write '%s'", name);
}

bool fd_write_all(int fd, const void *data, size_t length, const char *name, GError **error)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, length - done));
        if (count < 0)
            return error_errno(error, "cannot write '%s'", name);
        done += (size_t)count;
    }
    return true;
}

/* How many bytes at the start can be holes or, without `holes`, cannot. */
static size_t measure_run(uint64_t offset, const char *data, size_t length, bool holes)
{
    static const char zeros[4096];
    size_t run = 0;
    while (run < length) {
        size_t block = MIN(sizeof zeros - (offset + run) % sizeof zeros, length - run);
        if ((block == sizeof zeros && memcmp(data + run, zeros, block) == 0) != holes)
            break;
        run += block;
    }
    return run;
}

bool fd_write_sparse(int fd, uint64_t offset, const void *data, size_t length, const char *name,
                     GError **error)
{
    const char *bytes = data;
    for (size_t done = 0;
         (done += measure_run(offset + done, bytes + done, length - done, true)) < length;) {
        size_t run = measure_run(offset + done, bytes + done, length - done, false);
        ssize_t count = TEMP_FAILURE_RETRY(pwrite(fd, bytes + done, run, (off_t)(offset + done)));
        if (count < 0)
            return error_errno(error, "cannot write '%s'", name);
        done += (size_t)count;
    }
    return true;
}

bool fd_copy(int from, int to, const char *name, GError **error)
{
    ssize_t count;
    while ((count = copy_file_range(from, NULL, to, NULL, GIB, 0)) > 0)
        continue;
    /* copy_file_range works only within one kind of filesystem. */
    while (count != 0) {
        count = TEMP_FAILURE_RETRY(sendfile(to, from, NULL, GIB));
        if (count < 0)
            return error_errno(error, "cannot copy '%s'", name);
    }
    return true;
}

GBytes *fd_read_all(int fd, uint64_t limit, const char *name, GError **error)
{
    g_autoptr(GString) content = g_string_new(NULL);
    char buffer[64 * 1024];
    ssize_t count;
    while ((count = TEMP_FAILURE_RETRY(read(fd, buffer, sizeof buffer))) > 0) {
        g_string_append_len(content, buffer, count);
        if (content->len > limit) {
            error_set(error, ERROR_FAILED, "'%s' is larger than the limit of %s", name,
                      size_format(limit).text);
            return NULL;
        }
    }
    if (count < 0) {
        error_errno(error, "cannot read '%s'", name);
        return NULL;
    }
    return g_string_free_to_bytes(g_steal_pointer(&content));
}

int file_open(int dir, const char *path, int flags, GError **error)
{
    int fd = openat(dir, path, flags | O_CLOEXEC, 0666);
    if (fd < 0)
        error_errno(error, "cannot %s '%s'", flags & O_CREAT ? "create" : "open", path);
    return fd;
}

GBytes *file_read(int dir, const char *path, uint64_t limit, GError **error)
{
    auto_fd int fd = file_open(dir, path, O_RDONLY, error);
    return fd < 0 ? NULL : fd_read_all(fd, limit, path, error);
}

char *fd_read_text(int fd, uint64_t limit, const char *name, GError **error)
{
    g_autoptr(GBytes) content = fd_read_all(fd, limit, name, error);
    return content ? text_decode(content, name, error) : NULL;
}

char *file_read_text(int dir, const char *path, uint64_t limit, GError **error)
{
    auto_fd int fd = file_open(dir, path, O_RDONLY, error);
    return fd < 0 ? NULL : fd_read_text(fd, limit, path, error);
}

bool file_write(int dir, const char *path, const void *data, size_t length, mode_t mode,
                GError **error)
{
    auto_fd int fd = file_open(dir, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, error);
    if (fd < 0)
        return false;
    if (fchmod(fd, mode) < 0)
        return error_errno(error, "cannot set the mode of '%s'", path);
    return fd_write_all(fd, data, length, path, error) && fd_finish(&fd, path, error);
}

bool file_publish(const char *path, GBytes *content, GError **error)
{
    gsize length;
    const char *data = g_bytes_get_data(content, &length);
    g_autoptr(FileDraft) draft = file_draft_new(path, error);
    return draft && fd_write_all(draft->fd, data, length, path, error) &&
           file_draft_commit(draft, error);
}

bool directory_make(const char *path, GError **error)
{
    if (g_mkdir_with_parents(path, 0777) < 0)
        return error_errno(error, "cannot create '%s'", path);
    return true;
}

GPtrArray *directory_list(int dir, const char *path, GError **error)
{
    struct dirent **entries;
    int count = scandirat(dir, path, &entries, NULL, NULL);
    if (count < 0) {
        error_errno(error, "cannot list '%s'", path);
        return NULL;
    }
    GPtrArray *names = text_array_new();
    for (int i = 0; i < count; i++) {
        if (!g_str_equal(entries[i]->d_name, ".") && !g_str_equal(entries[i]->d_name, ".."))
            g_ptr_array_add(names, g_strdup(entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    text_array_sort(names);
    return names;
}

/* Each level holds a descriptor, so what lies deeper is moved to the top and removed from there. */
#define DEEPEST_REMOVAL 64

typedef struct {
    int top;
    bool has_moved;
} Removal;

/* Outside a user namespace, a closed or read-only directory would keep its owner out. */
static int open_for_emptying(int dir, const char *path, GError **error)
{
    const int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;
    int fd = file_open(dir, path, flags, NULL);
    if (fd >= 0) {
        (void)fchmod(fd, 0700);
        return fd;
    }
    if (errno == EACCES)
        (void)fchmodat(dir, path, 0700, 0);
    return file_open(dir, path, flags, error);
}

static bool remove_at_depth(Removal *removal, unsigned depth, int dir, const char *path,
                            GError **error)
{
    if (unlinkat(dir, path, 0) == 0 || errno == ENOENT)
        return true;
    if (errno != EISDIR)
        return error_errno(error, "cannot remove '%s'", path);
    if (unlinkat(dir, path, AT_REMOVEDIR) == 0)
        return true;
    if (errno == EBUSY)
        return error_set(error, ERROR_FAILED, "cannot remove '%s': it is a mount point", path);
    auto_fd int inner = open_for_emptying(dir, path, error);
    if (inner < 0)
        return false;
    if (depth == DEEPEST_REMOVAL) {
        g_autofree char *name = g_uuid_string_random();
        removal->has_moved = renameat(dir, path, removal->top, name) == 0;
        return removal->has_moved || error_errno(error, "cannot remove '%s'", path);
    }

    removal->top = depth ? removal->top : inner;
    g_autoptr(GPtrArray) names = directory_list(inner, ".", error);
    if (!names)
        return false;
    for (guint i = 0; i < names->len; i++) {
        if (!remove_at_depth(removal, depth + 1, inner, names->pdata[i], error))
            return false;
    }
    return (!depth && removal->has_moved) || unlinkat(dir, path, AT_REMOVEDIR) == 0 ||
           error_errno(error, "cannot remove '%s'", path);
}

bool path_remove(int dir, const char *path, GError **error)
{
    Removal removal;
    do {
        removal = (Removal){ .top = -1 };
        if (!remove_at_depth(&removal, 0, dir, path, error))
            return false;
    } while (removal.has_moved);
    return true;
}

void path_touch(const char *path)
{
    (void)utimensat(AT_FDCWD, path, NULL, 0);
}

TempDir *temp_dir_new(const char *parent, GError **error)
{
    g_autofree char *path = g_build_filename(parent, "cukiln-XXXXXX", NULL);
    if (!g_mkdtemp(path)) {
        error_errno(error, "cannot create a folder in '%s'", parent);
        return NULL;
    }
    return g_steal_pointer(&path);
}

void temp_dir_free(TempDir *path)
{
    if (path)
        path_remove(AT_FDCWD, path, NULL);
    g_free(path);
}
