/* Files that cukiln itself puts into an environment, or takes out of it. */
#pragma once

#include "builder/install/conda/session.h"

/* The file gets the owner of its folder, which must exist, and is as widely writable. */
bool conda_files_write(const CondaSession *session, const char *path, const char *text, mode_t mode,
                       GError **error);
/* `paths` is a JSON array. Folders that end up empty go too. The prefix must have a Python. */
bool conda_files_remove(const CondaSession *session, const json_t *paths, GError **error);
