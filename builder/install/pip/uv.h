/*
 * uv, which resolves and installs for pip steps. It is lent to the sandbox, never installed.
 *
 * It is $CUKILN_UV, or else one pinned release, which pip downloads once into the store. So it
 * comes through the site's index like any other package.
 */
#pragma once

#include "builder/install/pip/job.h"

#define PIP_UV_VERSION "0.13.15"
#define PIP_ASIDE_CACHE PIP_DIR "/cache" /* of the calls that leave nothing */
/* Holds a call's indexes and requirements. Its arguments say what to do with it. */
extern const char pip_requirements_file[];

typedef struct {
    const char *const *arguments; /* after "uv" */
    const char
        *requirements; /* lines of a requirements file, in which ${ID} is expanded; may be NULL */
    bool as_project;   /* with the sources and settings of the job's project, if any */
    const char *settings;    /* a uv.toml that ranks below those; NULL for the step's indexes */
    bool leaves_nothing;     /* in the image */
    const char *torch_index; /* one more index; may be NULL */
    const char *only_index;  /* in place of all others; may be NULL */
    OutputMode output;
    GString *capture;  /* as in a Command */
    GString *messages; /* if set, receives the end of the output */
} UvCall;

/* Fails with ERROR_NOT_FOUND if the requirements cannot be met. */
bool pip_uv_run(PipJob *job, const UvCall *call, GError **error);

/* Appends the options for the extras and groups of the job's project. */
void pip_uv_add_choices(const PipJob *job, GStrv *arguments);

/*
 * Fails if an extra index refuses the step's login. uv takes that for "no such package", and goes
 * on to a package of the same name on another index. `name` is one that the step has asked for.
 */
bool pip_uv_check_logins(PipJob *job, const char *name, GError **error);

/* The program's path on the host. */
char *pip_uv_fetch(const PipJob *job, GError **error);
