/* Which stand-in serves each of NVIDIA's functions, as data/functions.txt lists them. */
#pragma once

#include <glib.h>

#include "support/digest.h"

#define STAND_IN_PREFIX "stand_in_"
#define STAND_IN_UNMODELLED "call_unmodelled"

/* The stand-in's name without its prefix. `major` is the version of the function's library. */
const char *function_find_stand_in(const char *function, unsigned major);
/* Adds the functions that the table names in full and that match a regular expression. */
void functions_list(const char *pattern, GPtrArray *names);

/* Changes with the table. */
Digest functions_digest(void);
