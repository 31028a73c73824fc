/* Variables in a recipe's values, as a Dockerfile has them. */
#pragma once

#include "support/error.h"

/*
 * Expands $NAME, ${NAME}, ${NAME:-DEFAULT} and ${NAME:+OTHER} from `env`. What is unset is empty,
 * and \$ is a dollar sign.
 */
char *variables_expand(const char *text, GStrv env, GError **error);

/* Sets each NAME=VALUE in `*env`, in order, expanding the value. `assignments` may be NULL. */
bool variables_assign(GStrv *env, GStrv assignments, GError **error);
