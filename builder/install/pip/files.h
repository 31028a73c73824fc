/*
 * Installs pins from the very files that a project has locked, or from a mirror's copies of them.
 *
 * Nothing is resolved then, so no setting of the project, such as an override, can move a package.
 */
#pragma once

#include "builder/install/pip/job.h"

/* An index, or "" for the step's own -> the exact PipRequirements to look for on it alone. */
GHashTable *pip_lookups_new(void);
/* Consumes `wanted`. */
void pip_lookups_add(GHashTable *lookups, const char *index, PipRequirement *wanted);
/* The pins of those whose markers apply, each with the files that its hashes allow. */
json_t *pip_look_up(PipJob *job, GHashTable *lookups, GError **error);

/* Whether pip_files_install() takes this pin. */
bool pip_files_suit(const PipJob *job, Pin pin);
/* Installs those of the pins. `options` follow "uv pip install". */
bool pip_files_install(PipJob *job, const json_t *pins, const char *const *options, GError **error);
