/* Applies an operation's settings to the image's config. */
#pragma once

#include "builder/recipe/plan.h"
#include "builder/steps/working_image.h"

bool configure_apply(WorkingImage *working, const Operation *operation, GError **error);

/* Expands `path`, and makes it absolute from the image's working directory. */
char *configure_resolve_path(const json_t *config, const char *path, GStrv env, GError **error);

/* Sets each NAME=VALUE as a label. `labels` may be NULL. */
void configure_labels(json_t *config, GStrv labels);
