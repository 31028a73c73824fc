/*
 * --slim=all: gives a working image a slimmed copy of its base.
 *
 * A layer with nothing to remove keeps its blob. The others are packed again in their places, so
 * that the history still fits.
 */
#pragma once

#include "builder/steps/working_image.h"

/* Before any step, and once the working image's `slim` is set. */
bool slim_base(WorkingImage *working, GError **error);
