/*
 * A process that removes cukiln's scratch folders if cukiln dies without doing so.
 *
 * Those hold copies of secrets, and gigabytes of drafts. A signal handler could not see to them
 * after SIGKILL, nor safely while other threads write. If the cleaner is killed too, the next
 * command removes them.
 */
#pragma once

#include "builder/store/scratch.h"

typedef struct Cleaner Cleaner;

/* Forks, so no thread may exist yet. It shares the caller's locks. NULL if it cannot start. */
Cleaner *cleaner_start(const Scratch *first, const Scratch *second);
/* Ends it, with nothing removed. */
void cleaner_free(Cleaner *cleaner);
