/* Checks out a repository with the host's Git, for ADD or as the context. */
#pragma once

#include "builder/host/host.h"

/* Into an empty folder, with its submodules. `ref` may be NULL or empty. Gives the commit. */
char *git_check_out(const Host *host, const char *remote, const char *ref, bool keeps_git_dir,
                    const char *folder, GError **error);
