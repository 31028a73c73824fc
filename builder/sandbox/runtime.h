/*
 * What a host's sandboxes share: how they are made, and the copy of an image that they may need.
 *
 * What the user leaves to "auto" is settled by probing the host, once, when the first command is
 * about to run. A step gives the same files in every mode. All of this is thread-safe.
 */
#pragma once

#include "builder/sandbox/workspace.h"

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
bool sandbox_mode_parse(const char *isolation, const char *snapshotter, SandboxMode *mode,
                        GError **error);

typedef struct SandboxRuntime SandboxRuntime;

SandboxRuntime *sandbox_runtime_new(SandboxMode requested);
void sandbox_runtime_free(SandboxRuntime *runtime);

/*
 * Tells the user of any fallback. Without a store, leaves the snapshotter open. Fails with
 * ERROR_DENIED only if the isolation was left to "auto", and none is possible.
 */
bool sandbox_runtime_settle(SandboxRuntime *runtime, const Store *store, SandboxMode *mode,
                            GError **error);

/*
 * One workspace serves every command of every stage, so that only the first copies the whole image.
 * Waits until it is free. Release it unless this fails.
 */
Workspace *sandbox_runtime_acquire_workspace(SandboxRuntime *runtime, const Store *store,
                                             GError **error);
void sandbox_runtime_release_workspace(SandboxRuntime *runtime);

/* For emulation.h: the QEMU that each sandbox registers, "" for the host's own, or NULL for none.
 */
void sandbox_runtime_set_emulator(SandboxRuntime *runtime, const char *path);
const char *sandbox_runtime_get_emulator(SandboxRuntime *runtime);

/* {isolation, snapshotter}, or JSON null if no command has run in an image. */
json_t *sandbox_runtime_describe(SandboxRuntime *runtime);
/* The same as the flags that ask for it, or NULL. */
char *sandbox_runtime_dup_flags(SandboxRuntime *runtime);
