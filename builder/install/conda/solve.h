/* Solves a conda step into pins (see pins.h), and downloads no package. */
#pragma once

#include "builder/install/conda/existing.h"

/* Keeps as many of `earlier` (may be NULL) as still hold. */
json_t *conda_solve(CondaSession *session, const ExistingPackages *existing, const json_t *earlier,
                    GError **error);
