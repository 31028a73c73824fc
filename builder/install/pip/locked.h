/* Pins from a project's own lock file, which its tool has found to match the manifest. */
#pragma once

#include "builder/install/pip/job.h"

/* What the image lacks of it, local projects too, once judged. Downloads no package. */
json_t *pip_locked_resolve(PipJob *job, GError **error);
/* Holds a step that names the project as a package to the lock's versions and hashes. */
bool pip_locked_constrain(PipJob *job, GError **error);

/* In poetry.c. A project that has no lock is locked first. */
json_t *pip_poetry_list_pins(PipJob *job, GError **error);
