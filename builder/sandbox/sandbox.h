/*
 * Runs one command in an image's root filesystem, as isolated as the host allows; see runtime.h.
 *
 * A Sandbox says where and as whom; a Command says what. Both only borrow, and are meant to be
 * filled in with designated initialisers. Commands that run one after another on the same draft
 * see each other's changes. Neither mounts nor their mount points reach the draft.
 */
#pragma once

#include "builder/sandbox/runtime.h"
#include "builder/sandbox/settings.h"
#include "support/network.h"

/* Inside the sandbox, the folder for what cukiln mounts. Any user may enter it. */
#define SANDBOX_MOUNT_DIR "/.cukiln"
/* Where a sandbox with a `network` finds the host's certificates and those of --ca-file. */
#define SANDBOX_CA_BUNDLE SANDBOX_MOUNT_DIR "/ca-bundle.pem"
#define SANDBOX_SECRETS_DIR "/run/secrets"

typedef struct {
    const char *source; /* a file, folder or device on the host; NULL for an empty tmpfs */
    const char *target; /* in the image; made if missing */
    bool writable;
    uint64_t size; /* of a tmpfs; 0 for the kernel's default */
    /* In place of `writable`: they succeed and are lost or, where the host cannot do that, fail. */
    bool discards_writes;
} Mount;

typedef struct {
    char *id;
    GBytes *value;
} Secret;

typedef struct {
    SandboxRuntime *runtime;
    const Store *store;
    const Rootfs *rootfs;
    Tree *draft;            /* receives the changes; NULL discards them after each command */
    const char *const *env; /* NAME=VALUE; PATH and HOME have defaults */
    const char *user;       /* USER[:GROUP]; NULL for root */
    const char *workdir;    /* NULL for the root; made if missing */
    /* Gives it the host's proxy variables and certificates. It always has the resolver. */
    const Network *network;
    /* Of Secret; may be NULL. Each is a file in SANDBOX_SECRETS_DIR, and is masked in output. */
    const GPtrArray *secrets;
    bool only_masks_secrets;         /* since the command has mounts of its own for them */
    const SandboxSettings *settings; /* may be NULL */
} Sandbox;

typedef enum {
    OUTPUT_PROGRESS, /* shown as progress */
    OUTPUT_QUIET,    /* shown only if the command fails */
    OUTPUT_DIRECT,   /* the command has cukiln's own standard streams, and takes over Ctrl-C */
} OutputMode;

typedef struct {
    const char *const *argv; /* argv[0] is looked up on the image's PATH */
    const char *const *env;  /* NAME=VALUE, over the sandbox's; may be NULL */
    const Mount *mounts;     /* ends with a NULL target; may be NULL */
    OutputMode output;
    GString *capture;   /* if set, receives standard output, which is then not shown or masked */
    unsigned timeout_s; /* 0 for none */
    bool offline;       /* sees only its own loopback interface */
} Command;

typedef struct {
    int status; /* as a shell gives it: 128 + N after signal N, 127 if there is no such program */
    bool timed_out;
    char *tail; /* the last lines of output */
} Outcome;

/* That `status`, from the one that waitpid() gives. */
int outcome_status_of(int wait_status);
void outcome_clear(Outcome *outcome);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Outcome, outcome_clear)

/* Fails only if the sandbox cannot be set up: with ERROR_DENIED where the host forbids it. */
bool sandbox_try(const Sandbox *sandbox, const Command *command, Outcome *outcome, GError **error);
/* Also fails if the command does, with the end of its output in the message. */
bool sandbox_run(const Sandbox *sandbox, const Command *command, GError **error);

/*
 * Runs a trusted program of the host as root, with the host's files and variables. The sandbox
 * only sees to it that its processes and mounts end with cukiln. `secrets` are masked in its
 * output.
 */
bool sandbox_run_host_program(SandboxRuntime *runtime, const Command *command,
                              const GPtrArray *secrets, GError **error);
