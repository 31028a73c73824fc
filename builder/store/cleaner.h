/*
 * A process that removes cukiln's scratch folders if cukiln dies without doing so.
 *
 * Those hold copies of secrets, and gigabytes of drafts. A signal handler could not see to them
 * after SIGKILL, nor safely while other threads write. If the janitor is killed too, the next
 * command removes them.
 */
#pragma once

#include "builder/store/scratch.h"

typedef struct Janitor Janitor;

/* Forks, so no thread may exist yet. It shares the caller's locks. NULL if it cannot start. */
Janitor *janitor_start(const Scratch *first, const Scratch *second);
/* Ends it, with nothing removed. */
void janitor_free(Janitor *janitor);
