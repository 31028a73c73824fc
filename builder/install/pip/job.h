/*
 * One pip step in progress: its Python, its requirements and settings, and a folder lent to it.
 *
 * The work is uv's, which uv.h runs. resolve.h turns the requirements into pins, cuda.h
 * fits that to the target, and pip.c installs pins, whether they are fresh or from a lock file.
 */
#pragma once

#include "builder/install/pip/pyproject.h"
#include "builder/install/pip/python_env.h"
#include "support/file.h"

/* The lent folder, as the sandbox sees it, and its copy of what is needed from the context. */
#define PIP_DIR SANDBOX_MOUNT_DIR "/pip"
#define PIP_CONTEXT_DIR PIP_DIR "/context"

typedef struct {
    const InstallContext *context;
    PythonEnv *python;
    Sandbox sandbox; /* as the environment's owner */
    Requirements *asked;
    PyProject *project; /* may be NULL */
    TempDir *private_dir;
    char *dir; /* the lent folder, on the host */
    /*
     * What is installed or planned: name -> {version, planned, label, wheel, conda_needs}. Each has
     * a wheel of metadata alone in PIP_DIR/present, whose version is `label`. For one that conda
     * installed, `conda_needs` maps the packages that it requires to their versions.
     */
    json_t *present;
    json_t *identities; /* as in PackageOrder, while the step installs */
    json_t *versions;   /* likewise: name -> its line in PYTHON_PINS_FILE, or null for none */
    json_t *compiled;   /* name -> true, for what was resolved to a wheel with extension modules */
    char *python_version;
    char *platform;     /* all else that decides which of a release's wheels is taken */
    char *prefix;       /* the environment's folder for data */
    char *cache_dir;    /* uv's: in the draft, so that installing links files and copies none */
    GStrv env;          /* for every command */
    char *uv;           /* on the host; NULL until it is needed */
    bool shows_scripts; /* their output, as progress */
    bool all_hashed;    /* of the pins being installed, so no index can supply another file */
    unsigned mirror;    /* how many of the site's pip mirrors have failed */
    bool is_fork;
} PipJob;

PipJob *pip_job_open(const InstallRequest *request, const InstallContext *context, bool solving,
                     GError **error);
/* Borrows from `parent`, but has its own folder and draft, so another thread may install with it.
 */
PipJob *pip_job_fork(const PipJob *parent, Tree *draft, GError **error);
void pip_job_free(PipJob *job);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PipJob, pip_job_free)

/* NULL if that package is neither installed nor planned. */
const char *pip_job_get_present_version(const PipJob *job, const char *name);

/* Files in the lent folder. Commands may have left links there, which must not lead out of it. */
char *pip_job_dup_host_path(const PipJob *job, const char *path, GError **error);
bool pip_job_write(const PipJob *job, const char *name, const char *text, GError **error);
bool pip_job_write_json(const PipJob *job, const char *name, const json_t *value, GError **error);

/* Lends the project's manifests again: as they are, or as uv needs them at this site. */
bool pip_job_lend_manifests(const PipJob *job, bool as_written, GError **error);

/* Runs the environment's Python, quietly. `capture` may be NULL. */
bool pip_job_run_python(const PipJob *job, const char *const *arguments, GString *capture,
                        GError **error);
/* The same for a script that prints its answer as one line of JSON. */
json_t *pip_job_ask_python(const PipJob *job, const char *const *arguments, GError **error);
