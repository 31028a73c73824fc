/* The limits and waivers that `build` and `check` share. */
#pragma once

#include "builder/check/policy.h"
#include "cmd/cli.h"

typedef struct {
    char *max_size;
    char *max_layer_size;
    char *cuda;
    char *fail_on;
    GStrv ignore;
    gboolean any_uid;
} CheckFlags;

/* Before cli_parse(). */
void check_flags_add(CheckFlags *flags, Cli *cli);
/* After it: the flags that were given replace the policy's values, and add to its waivers. */
bool check_flags_apply(const CheckFlags *flags, CheckPolicy *policy, GError **error);
