/*
 * Sums up what an import depended on, so that its record holds for as long as that is the same.
 *
 * A file counts by the package that it belongs to, if its step left that package untouched, and
 * otherwise by its tree. So neither another package nor a new run of the same step changes the sum.
 */
#pragma once

#include "builder/smoke/probes.h"

/* `output` is the script's, and `env` the command's. */
Digest smoke_digest_dependencies(const Smoke *smoke, const json_t *output, const char *const *env);
/* The same for one file or folder. */
Digest smoke_digest_path(const Smoke *smoke, const char *path);
