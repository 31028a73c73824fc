/*
 * How this process's sandboxes are made. What the user leaves to "auto" is settled by probing the
 * host, once, when the first command is about to run. A step gives the same files in every mode.
 */
#pragma once

#include "builder/store/store.h"

typedef enum {
    ISOLATION_AUTO,
    ISOLATION_USERNS, /* namespaces and mounts */
    ISOLATION_CHROOT, /* neither; see relay.h and mounts.h */
} Isolation;

typedef enum {
    SNAPSHOTTER_AUTO,
    SNAPSHOTTER_OVERLAY,
    SNAPSHOTTER_COPY, /* see workspace.h */
} Snapshotter;

typedef struct {
    Isolation isolation;
    Snapshotter snapshotter;
    bool can_intercept; /* false too where nothing needs it */
} SandboxMode;

/* Takes the values of --isolation and --snapshotter, each of which may be NULL. */
bool sandbox_mode_request(const char *isolation, const char *snapshotter, GError **error);

/*
 * Tells the user of any fallback. Without a store, leaves the snapshotter open. Fails with
 * ERROR_DENIED only if the isolation was left to "auto", and none is possible. Thread-safe.
 */
bool sandbox_mode_settle(const Store *store, SandboxMode *mode, GError **error);

/* {isolation, snapshotter}, or JSON null if no command has run in an image. */
json_t *sandbox_mode_describe(void);
/* The same as the flags that ask for it, or NULL. */
char *sandbox_mode_dup_flags(void);
