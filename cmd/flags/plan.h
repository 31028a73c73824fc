/* The flags that choose a recipe or Dockerfile and its stage, shared by `build` and `lock`. */
#pragma once

#include "builder/recipe/plan.h"
#include "cmd/flags/target.h"

typedef struct {
    char *file;
    PlanOptions options;
    TargetFlags target;
} PlanFlags;

/* Adds -f, --target, --build-arg, --build-context and the flags of the target. */
void plan_flags_add(PlanFlags *flags, Cli *cli);
/* The work for each platform, in the same order. */
typedef struct {
    GPtrArray *targets; /* of Target: the recipe's with the flags applied, split */
    GPtrArray *plans;   /* of Plan, bound */
} Plans;

void plans_clear(Plans *plans);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Plans, plans_clear)

/* Also adds the recipe's mirrors to the open host. `folder` may be NULL. */
bool plan_flags_load(PlanFlags *flags, Cli *cli, const char *folder, Plans *plans, GError **error);

/* What --dry-run does: prints the stages and steps, and leaves the same in cli->result. */
bool plan_print(const Plan *plan, Cli *cli, GError **error);
