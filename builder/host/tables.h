/* A site's own rows for the tables of builder/cuda. */
#pragma once

#include "support/error.h"

/* Reads each file of the folder, which need not exist. Must come before any thread starts. */
bool host_tables_load(const char *folder, GError **error);
