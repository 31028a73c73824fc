/* What a build would refuse in its context, as far as that shows without its bases. */
#pragma once

#include "builder/recipe/plan.h"
#include "builder/store/store.h"

/* Fails if a step of the stage, which is scheduled, names a file that the context does not give. */
bool dry_run_check_files(const Plan *plan, const Stage *stage, const Store *store, GError **error);
