/* Finds the conda environment that an image activates. */
#pragma once

#include "builder/store/rootfs.h"

#define CONDA_DEFAULT_PREFIX "/opt/conda"

typedef struct {
    char *path;  /* as the image spells it, which is what its scripts and libraries hold */
    char *root;  /* the installation that `path` is an environment of, else `path` again */
    bool exists; /* it has a conda-meta folder */
    char *owner; /* UID:GID of that folder, for Sandbox.user; NULL for root or a new prefix */
} CondaPrefix;

/*
 * `env` holds a step's variables. `wanted` is a path or an environment's name; if it is NULL, the
 * first of these that exists is taken, and failing that a new CONDA_DEFAULT_PREFIX:
 *
 *   - $CONDA_PREFIX, unless another environment was put ahead of it on PATH after activation
 *   - the environment named by $CONDA_DEFAULT_ENV, $CONDA_ENV or $ENV_NAME
 *   - the first environment on $PATH, else an installation in one of the usual places; but its
 *     "rapids" or "notebook" environment if it has one, since an entrypoint activates those
 */
CondaPrefix *conda_prefix_find(const Rootfs *rootfs, const char *const *env, const char *wanted);
void conda_prefix_free(CondaPrefix *prefix);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CondaPrefix, conda_prefix_free)

bool conda_prefix_is_on_path(const CondaPrefix *prefix, const json_t *config);
/* Whether the image's variables hold an activation of it, even under that of another. */
bool conda_prefix_was_activated(const CondaPrefix *prefix, const json_t *config);

/*
 * Sets the variables by which conda knows its active environment, as `conda activate --stack` does.
 * With `first` its programs go to the front of PATH. Else they stay where they are, or go last.
 */
void conda_prefix_select(const CondaPrefix *prefix, const Rootfs *rootfs, bool first, GStrv *env);
