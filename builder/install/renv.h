/* renv.lock, which pins R packages by version and names the repository of each. */
#pragma once

#include "builder/cuda/version.h"
#include "support/json.h"

typedef struct {
    Version r;
    json_t *pins;
} RenvLock;

/* Mistakes are ERROR_USAGE. `path` serves their messages. */
bool renv_lock_parse(RenvLock *lock, const char *path, const char *text, GError **error);
void renv_lock_clear(RenvLock *lock);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RenvLock, renv_lock_clear)

/*
 * For install.R: lines of NAME, KIND and URL. The kind is "repository", "cran" for one that the
 * site may mirror, or "commit" for an archive, whose fragment is the package's folder in it.
 */
char *renv_lock_dup_places(const RenvLock *lock);
