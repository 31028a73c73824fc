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
/*
 * Gives the plan for the command's folder, bound, and adds its mirrors to the open host. `*target`
 * receives the recipe's target with the flags applied, and is the caller's even after a failure.
 */
Plan *plan_flags_load(PlanFlags *flags, Cli *cli, Target **target, GError **error);

/* What --dry-run does: prints the stages and steps, and leaves the same in cli->result. */
bool plan_print(const Plan *plan, Cli *cli, GError **error);
