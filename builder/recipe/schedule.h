/* Which of a plan's stages a build needs, and in what order. */
#pragma once

#include "builder/recipe/plan.h"

/* Lends the config of the base of a stage that does not start from another. */
typedef const json_t *(*BaseOpener)(const Stage *stage, void *context, GError **error);

/*
 * Gives the stages that lead to the goal, each after those it needs, and completes their
 * operations. The image's own base is the first to be opened. With no `open_base`, it works from
 * the file alone. Call it after plan_bind().
 */
GPtrArray *plan_schedule(const Plan *plan, BaseOpener open_base, void *context, GError **error);

/* The stages whose files an operation reads. */
GPtrArray *operation_list_stages(const Operation *operation);
/* The lowest of the stages that `stage` starts from: itself, if it has a base of its own. */
const Stage *stage_get_root(const Stage *stage);
/* "FROM ..." or "base ...", for progress and errors. */
char *stage_dup_title(const Plan *plan, const Stage *stage);
