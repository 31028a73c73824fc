/* The manifest beside a pixi.lock or a conda-lock.yml: whether they match, and what it activates.
 */
#pragma once

#include "builder/install/conda/session.h"

/* Adds the files that the others read to a step's description. */
bool conda_manifest_describe(const CondaInput *input, Inputs *inputs, json_t *description,
                             GError **error);

/*
 * Refuses a lock that is stale, or that cannot suit the target. Gives the script that sets the
 * manifest's variables, which may be empty.
 */
char *conda_manifest_check(const CondaSession *session, GError **error);
