/* The values of --cache-from and --cache-to. */
#pragma once

#include "builder/build.h"

/* Comes after the names and destinations of `outputs` are known. */
bool cache_flags_read(GStrv from, GStrv to, BuildOutputs *outputs, GError **error);
