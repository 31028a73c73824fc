/*
 * Files on the host, named by a directory descriptor (or AT_FDCWD) and a path.
 *
 * These follow symbolic links as the kernel does. Paths that come from an image go through
 * support/root.h instead.
 */
#pragma once

#include <fcntl.h>
#include <stdint.h>
#include <unistd.h>

#include "support/error.h"

/* Closes `*fd` if it is open and sets it to -1. Keeps errno. */
void fd_clear(int *fd);
#define auto_fd __attribute__((cleanup(fd_clear)))

static inline int fd_steal(int *fd)
{
    int stolen = *fd;
    *fd = -1;
    return stolen;
}

/* In these, `name` serves error messages only. */
/* Closes a file that was written. Only now does NFS report a full disk or quota. */
bool fd_finish(int *fd, const char *name, GError **error);
bool fd_write_all(int fd, const void *data, size_t length, const char *name, GError **error);
/* Writes at `offset`, where the file has no data yet, leaving holes for whole blocks of zeros. */
bool fd_write_sparse(int fd, uint64_t offset, const void *data, size_t length, const char *name,
                     GError **error);
/* Copies the rest of `from`, sharing blocks where the filesystem can. */
bool fd_copy(int from, int to, const char *name, GError **error);
/* Reads to the end, refusing more than `limit` bytes. A NUL follows the data. */
GBytes *fd_read_all(int fd, uint64_t limit, const char *name, GError **error);
/* The same, through text_decode(). Every text file of a user's is read this way. */
char *fd_read_text(int fd, uint64_t limit, const char *name, GError **error);

/* open(2) with O_CLOEXEC; files are created 0666 before the umask. Returns -1 on failure. */
int file_open(int dir, const char *path, int flags, GError **error);
GBytes *file_read(int dir, const char *path, uint64_t limit, GError **error);
/* The same, through text_decode(). */
char *file_read_text(int dir, const char *path, uint64_t limit, GError **error);
/* Writes in place, with exactly this mode. For files that nobody is reading yet. */
bool file_write(int dir, const char *path, const void *data, size_t length, mode_t mode,
                GError **error);
/* Replaces the file atomically and durably. */
bool file_publish(const char *path, GBytes *content, GError **error);

/* Makes a directory and its missing parents. */
bool directory_make(const char *path, GError **error);
/* The names in a directory, sorted, without "." and "..". */
GPtrArray *directory_list(int dir, const char *path, GError **error);
/* Removes a file, or a directory with all below it. A missing path is no error; a mount is. */
bool path_remove(int dir, const char *path, GError **error);
/* Sets the time of a file or directory to now, if it exists and that is allowed. */
void path_touch(const char *path);

/* The path of a directory that is removed, with its contents, when the path is freed. */
typedef char TempDir;
TempDir *temp_dir_new(const char *parent, GError **error);
void temp_dir_free(TempDir *path);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TempDir, temp_dir_free)
