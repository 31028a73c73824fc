/* Makes a base from a distribution's own packages, for sites that reach no public registry. */
#pragma once

#include "builder/recipe/plan.h"
#include "builder/steps/working_image.h"

/* Runs the host's mmdebstrap as the first step of a working image that began from nothing. */
bool bootstrap_apply(WorkingImage *working, const Base *base, const GPtrArray *secrets,
                     GError **error);
