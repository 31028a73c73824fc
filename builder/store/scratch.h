/* A process's own folder for unfinished files, among those of other processes in `parent`. */
#pragma once

#include "support/file.h"

typedef struct {
    TempDir *path;
    int lock; /* held for as long as the folder is in use */
} Scratch;

Scratch *scratch_new(const char *parent, GError **error);
void scratch_free(Scratch *scratch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scratch, scratch_free)

/* Removes the folders whose processes are gone. */
void scratch_remove_abandoned(const char *parent);
bool scratch_is_shared(const Scratch *scratch);

/*
 * A process that removes the folders if cukiln dies without doing so. They hold copies of secrets,
 * and gigabytes of drafts, which a signal handler could not see to after SIGKILL, nor safely while
 * other threads write. If the cleaner is killed too, the next command removes them.
 */
typedef struct Cleaner Cleaner;

/* Forks, so no thread may exist yet. It shares the caller's locks. NULL if it cannot start. */
Cleaner *cleaner_start(const Scratch *first, const Scratch *second);
/* Ends it, with nothing removed. */
void cleaner_free(Cleaner *cleaner);

/* Opens a lock file, making it if need be, and applies flock(2)'s `operation`. */
int lock_file_open(const char *path, int operation, GError **error);
