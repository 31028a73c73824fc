/*
 * What GOption would get wrong in silence: it ignores the value in --push=false, and keeps only the
 * last of several values for one flag.
 */
#pragma once

#include "support/error.h"

/* Takes true, false, 1 or 0, in any case. `name` serves the message. */
bool switch_parse(const char *name, const char *text, gboolean *value, GError **error);

/*
 * Comes before GOption, which gets what is left of `arguments`. Sets each switch,
 * and takes it out. Refuses a flag that takes one value and was given two. `flags` holds
 * GOptionEntry.
 */
bool arguments_settle(GStrv arguments, const GArray *flags, GError **error);

/* Whether the switch is on, for when the arguments cannot be parsed. */
bool arguments_have_switch(char *const *arguments, const char *name);
