/* An apt, conda, pip or R step: its cache key, and its pins from the lock file. */
#pragma once

#include "builder/steps/step.h"

/* All borrowed. */
typedef struct {
    const BuildOptions *options;
    WorkingImage *working;
    const Operation *operation;
    Sandbox sandbox; /* with no files yet */
    StepPins *locked;
    const json_t *planned;        /* as in InstallContext */
    const GArray *unpinned_trees; /* as in InputSources */
} InstallStep;

/* `key` has what every kind of step puts in its cache key. */
bool install_step_apply(const InstallStep *step, const json_t *key, GError **error);
/* Solves the step for the lock file, unless its pins hold. */
bool install_step_renew_pins(const InstallStep *step, GError **error);
