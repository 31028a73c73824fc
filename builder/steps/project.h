/* A project's own code, which follows the step that has installed what it depends on. */
#pragma once

#include "builder/steps/copy.h"
#include "builder/steps/install_step.h"

/* Installs the local packages that the step before has left, and copies a project that is none. */
bool project_step_apply(const InstallStep *step, const Supply *supply, const json_t *key,
                        GError **error);
