/* What --provenance says of a build. It holds no time and no path, so a repeat says the same. */
#pragma once

#include "builder/build.h"

/* The in-toto statements, as an array: SLSA's provenance, and the verdict. */
json_t *provenance_describe(const BuildRequest *request, const BuildResult *result);
