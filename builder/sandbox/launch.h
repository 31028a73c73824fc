/*
 * What passes from cukiln to its helper, the copy of itself that sets up the sandbox.
 *
 * cukiln has threads, so a forked child could do little before exec. Instead it starts
 * /proc/self/exe under HELPER_NAME, with a Launch on LAUNCH_FD. If the helper cannot start the
 * command it writes why to REPORT_FD, as JSON. Otherwise it exits with the command's status, and
 * reports there any link whose owner it could not record.
 */
#pragma once

#include "builder/sandbox/intercept.h"
#include "builder/sandbox/sandbox.h"

#define HELPER_NAME "cukiln-sandbox"
enum {
    LAUNCH_FD = 3,
    REPORT_FD = 4
};

#define LAUNCH_NAMESPACES (CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS)
/* The same on every host, and known to every resolver. */
#define LAUNCH_HOSTNAME "localhost"

typedef struct {
    char *source; /* empty for a tmpfs */
    char *target; /* as support/root.h spells it */
    bool writable;
    uint64_t size;
    bool discards_writes;
} LaunchMount;

typedef struct {
    char *folder;  /* scratch space on the host, which `overlay` is relative to */
    char *root;    /* absolute and free of links; empty to stay in the host's root */
    char *overlay; /* options of the mount on `root`; empty if that holds a copy of the image */
    bool has_namespaces; /* without them nothing is mounted, and `root` is entered by chroot */
    Interception interception;
    GPtrArray *mounts;
    GStrv argv;
    GStrv env;
    char *workdir;
    uid_t uid;
    gid_t gid;
    GArray *groups;
    bool offline;
    bool keep_terminal;
    pid_t parent;
    char *emulator; /* as for binfmt_enter(); may be empty */
    char *hostname;
    GArray *limits; /* of ResourceLimit */
} Launch;

Launch *launch_new(void);
void launch_free(Launch *launch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Launch, launch_free)

LaunchMount *launch_add_mount(Launch *launch, const char *source, const char *target,
                              bool writable);
bool launch_mount_is_device(const LaunchMount *mount);

GBytes *launch_encode(const Launch *launch);
Launch *launch_decode(GBytes *bytes);

/* cukiln's side. Starts the helper, and follows the command's output until it ends or times out. */
bool supervise(const Launch *launch, const Command *command, const GPtrArray *secrets,
               Outcome *outcome, GError **error);
/* The helper's side. Call first in main(). Returns only if this process is not the helper. */
void sandbox_helper_intercept(const char *program_name);
