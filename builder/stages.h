/* Carries out a Plan. Every base that it needs is opened and judged before the first step runs. */
#pragma once

#include "builder/steps/step.h"

/*
 * Gives the goal's working image. If a step fails, `*failed` receives its stage as that step found
 * it, with the step's variables, user and folder in the config. `others` receives and owns the
 * working images of the other stages.
 */
WorkingImage *stages_build(const BuildOptions *options, GPtrArray *others, WorkingImage **failed,
                           GError **error);
/* Only opens and judges the bases, and fails for what would stop a step. */
bool stages_look_ahead(const BuildOptions *options, GError **error);
/* Solves the steps whose pins do not hold, into the pinning. Carries out only what that needs. */
bool stages_pin(const BuildOptions *options, GError **error);
