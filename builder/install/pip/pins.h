/* Between pip's pins, uv's solutions and requirements files. */
#pragma once

#include "builder/install/pip/job.h"

/* The version in the pin of a project's folder. */
#define PIP_LOCAL_VERSION "local"

/* Reads the pylock.toml that uv wrote, less the packages that are present already. */
json_t *pip_pins_from_pylock(const PipJob *job, const char *pylock, GError **error);

/* What precedes the packages of a pylock file, and then the text of each. */
GStrv pip_pylock_split(const char *pylock);
/* A pin with all its files for each of those, in their order. The file lies in `folder`. */
json_t *pip_pins_from_lock(const PipJob *job, GStrv parts, const char *folder, GError **error);

/* A path in the sandbox, which starts at `folder` if it is relative, as a pin has it. */
char *pip_path_in_context(const char *path, const char *folder);

/* The line of a requirements file that installs exactly this pin. */
char *pip_pin_format(const PipJob *job, Pin pin);
/* Where an editable project from the context stays in the image; NULL for any other pin. */
char *pip_pin_dup_home(const PipJob *job, Pin pin);
