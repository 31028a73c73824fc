/* Finds the files in a folder that say what a project needs. Paths are the host's. */
#pragma once

#include "support/error.h"

/* Those to install, in order. The folder itself stands for a project with only a setup.py. */
GStrv init_find_sources(const char *folder, GError **error);

/* A manifest or lock file that a step follows, as opposed to an environment under such a name. */
bool init_is_project_file(const char *path);
/* Whether the folder has programs of its own, at its top or in a package. */
bool init_has_code(const char *folder);
/* What `conda list` has written, whatever its name. */
bool init_is_conda_list(const char *path);
