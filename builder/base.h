/* Starts a stage from whatever its recipe names as the base, unless that is another stage. */
#pragma once

#include "builder/steps/step.h"

/*
 * `pins` are the stage's own. The image's base, which is opened first, sets `*cuda`. Where a
 * later one leaves a choice among tags, it gets that CUDA version.
 */
WorkingImage *base_open(const BuildOptions *options, const Stage *stage, StagePins *pins,
                        Version *cuda, GError **error);
