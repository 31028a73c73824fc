/*
 * The reader of Dockerfiles, with BuildKit's meaning. docs/dockerfiles.md is its reference.
 *
 * It works in three passes, as more becomes known. Reading finds the stages. Binding takes in the
 * command line and expands each FROM. Translating turns one stage into operations, once its base's
 * config has given the variables, the user, the shell and the ONBUILD triggers.
 */
#pragma once

#include "builder/recipe/plan.h"

bool dockerfile_read(const char *text, Plan *plan, GError **error);
void dockerfile_free(Dockerfile *dockerfile);

bool dockerfile_bind(Plan *plan, const PlanOptions *options, const Platform *platform,
                     GError **error);

/*
 * A stage that starts from another comes after it. For the rest, a NULL `base_config` means that
 * the base is not known, so that what may depend on its variables is not held against the file.
 */
bool dockerfile_translate(const Plan *plan, Stage *stage, const json_t *base_config,
                          GError **error);
