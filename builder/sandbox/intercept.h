/*
 * Lets the reaper answer some of the command's system calls, through seccomp's notifications.
 *
 * The command's process starts this and hands over the listener. For each call, the reaper asks its
 * handlers in turn, and the kernel carries out whatever none of them answers. That makes this a way
 * to be helpful, and never a way to forbid. Only calls of the host's own word size are seen.
 */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <sys/types.h>

#include "support/error.h"

typedef enum {
    INTERCEPT_OWNERS = 1 << 0, /* see ownership.h */
    INTERCEPT_RELAY = 1 << 1,  /* see relay.h */
} Interception;

/* Each stands for a family, such as chown, lchown, fchown and fchownat. Then come `arguments`. */
typedef enum {
    CALL_STAT,     /* buffer */
    CALL_STATX,    /* mask, buffer */
    CALL_ACCESS,   /* mode */
    CALL_READLINK, /* buffer, size */
    CALL_OPEN,     /* flags, mode */
    CALL_MKDIR,    /* mode */
    CALL_MKNOD,    /* mode, device */
    CALL_SYMLINK,  /* target */
    CALL_CHOWN,    /* user, group */
    CALL_CHMOD,    /* mode */
    CALL_EXEC,
    CALL_UNAME, /* buffer */
    CALL_GET_REAL_ID,
    CALL_GET_EFFECTIVE_ID,
    CALL_GET_THREE_IDS, /* three pointers */
    CALL_SET_ONE_ID,    /* ID */
    CALL_SET_TWO_IDS,   /* real, effective */
    CALL_SET_THREE_IDS, /* real, effective, saved */
    CALL_GET_GROUPS,    /* count, buffer */
    CALL_SET_GROUPS,    /* count, buffer */
} CallKind;

typedef struct {
    CallKind kind;
    bool is_for_group; /* as setgid is, and setuid is not */
    pid_t pid;
    int dir;             /* in the caller, or AT_FDCWD */
    char path[PATH_MAX]; /* empty for `dir` itself */
    int flags;           /* AT_* */
    uint64_t arguments[3];
    /* Private. */
    int listener, memory;
    uint64_t id;
} Call;

/* Gives the listener. From here on, these calls of this process wait for whoever reads it. */
int intercept_start(Interception purposes, GError **error);

/* Returns whether it has answered the call. */
typedef bool (*CallHandler)(Call *call, void *context);
/* Takes one call from a listener that is ready. */
void intercept_serve(int listener, CallHandler handler, void *context);

/* The answers. Each returns true, for the handler to pass on. */
bool call_return(const Call *call, int64_t value);
bool call_fail(const Call *call, int number);
/* Returns `value`, once `data` is at `address` in the caller. */
bool call_return_data(const Call *call, uint64_t address, const void *data, size_t size,
                      int64_t value);
/* To a CALL_OPEN: gives the caller a copy of `fd`. */
bool call_return_fd(const Call *call, int fd);

/* The caller's memory. */
bool call_read(const Call *call, uint64_t address, void *data, size_t size);
bool call_read_path(const Call *call, uint64_t address, char path[PATH_MAX]);
bool call_write(const Call *call, uint64_t address, const void *data, size_t size);
