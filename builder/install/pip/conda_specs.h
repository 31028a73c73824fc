/* The versions that conda steps asked for, or that conda's packages need, which a pip step must
 * keep to. */
#pragma once

#include "builder/install/pip/job.h"

/*
 * Name -> versions as pip writes them, for packages that are present. They come from planned pins,
 * conda-meta/pinned, and the entries that cukiln made in conda-meta/history. The other entries do
 * not count, since installers of conda list every package there at its exact version.
 */
json_t *pip_read_conda_specs(const PipJob *job);

/* The versions in a conda spec as pip writes them. NULL if it has none, or pip cannot say them. */
char *pip_translate_conda_spec(const char *spec);

/* If a failure to resolve names one of those packages, says where its version came from. */
void pip_explain_conda_specs(const PipJob *job, GError **error);

/*
 * The needs of conda's packages that these pins would break, as lines of a constraints file. Fills
 * in `victim`, if given, with one such package. NULL if there are none, or under --no-deps.
 */
char *pip_list_broken_needs(const PipJob *job, const json_t *pins, const char **victim);

/* Fails if a pin, as from a lock file, goes against either. */
bool pip_check_conda_specs(const PipJob *job, const json_t *pins, GError **error);
