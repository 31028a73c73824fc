/* One conda step at work: its environment, its settings, and a micromamba in the image. */
#pragma once

#include "builder/install/conda/channels.h"
#include "builder/install/conda/input.h"
#include "builder/install/conda/prefix.h"
#include "support/file.h"

/* The session's folder on the host, as commands see it. It also keeps the channels' indexes. */
#define CONDA_LENT_DIR SANDBOX_MOUNT_DIR "/conda"
/* A prefix in it that holds records only, for the solver to look at. */
#define CONDA_SCRATCH_PREFIX CONDA_LENT_DIR "/scratch"

typedef struct {
    const InstallRequest *request;
    const InstallContext *context;
    CondaInput *input;
    Rootfs *rootfs; /* with the draft on top */
    CondaPrefix *prefix;
    Sandbox sandbox;      /* as the step's user, else the prefix's owner */
    const char *platform; /* as conda names it */
    json_t *settings;     /* see condarc.h */
    CondaChannels *channels;
    GStrv search;               /* the channels to search, in order, with variables expanded */
    TempDir *folder;            /* keeps other users of the host out of `lent` */
    char *lent;                 /* CONDA_LENT_DIR on the host */
    char *micromamba;           /* in the sandbox */
    const char *host_libraries; /* the folder of its C library; NULL unless the image is emulated */
    bool is_fork;
} CondaSession;

CondaSession *conda_session_open(const InstallRequest *request, const InstallContext *context,
                                 GError **error);
/* Borrows the parent's settings, but has its own folder and draft, so another thread may use it. */
CondaSession *conda_session_fork(const CondaSession *parent, Tree *draft, GError **error);
void conda_session_free(CondaSession *session);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CondaSession, conda_session_free)

/* Puts the draft on other trees, which the session borrows. */
void conda_session_restack(CondaSession *session, const Rootfs *below);

/* Writes a file under CONDA_LENT_DIR. */
bool conda_session_write(const CondaSession *session, const char *name, const char *text,
                         GError **error);
bool conda_session_write_json(const CondaSession *session, const char *name, const json_t *value,
                              GError **error);
/* Writes one into the image. It gets the owner of its folder, and is as widely writable. */
bool conda_session_add_file(const CondaSession *session, const char *path, const char *text,
                            mode_t mode, GError **error);
/* Makes CONDA_SCRATCH_PREFIX hold just these records (may be NULL). */
bool conda_session_set_scratch(const CondaSession *session, const json_t *records, GError **error);

/* Runs any command with CONDA_LENT_DIR in place. */
bool conda_session_run(const CondaSession *session, const char *const *argv, const char *const *env,
                       GError **error);

/* The same for its output, changing nothing in the image. If it fails, that is ERROR_NOT_FOUND. */
char *conda_session_ask(const CondaSession *session, const char *const *argv, GError **error);

typedef struct {
    const char *const *args;
    const char *const *channels; /* may be NULL */
    const char *const *env;      /* may be NULL */
    const char *cache;           /* for packages; NULL where only indexes are needed */
    bool skip_scripts;
} MicromambaCall;

bool micromamba_run(const CondaSession *session, const MicromambaCall *call, GError **error);
/* Changes nothing in the image, and gives the JSON answer. No solution is ERROR_NOT_FOUND. */
json_t *micromamba_ask(const CondaSession *session, const MicromambaCall *call, GError **error);
