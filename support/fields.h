/* Docker's way to give a flag several values: type=registry,ref=NAME,"name=A,B". */
#pragma once

#include "support/json.h"

/*
 * An object of texts, whose keys are in lowercase up to any dot. A key alone has the value "true".
 * Mistakes are ERROR_USAGE.
 */
json_t *fields_parse(const char *text, GError **error);
/* Takes a field out. NULL if it is not there. */
char *fields_take(json_t *fields, const char *key);
