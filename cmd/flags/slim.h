/* --slim and --slim-keep, which override and add to a recipe's `slim`. */
#pragma once

#include "builder/slim/options.h"
#include "cmd/cli.h"

typedef struct {
    char *mode;
    GStrv keep;
} SlimFlags;

void slim_flags_add(SlimFlags *flags, Cli *cli);
bool slim_flags_apply(const SlimFlags *flags, SlimOptions *options, const Target *target,
                      GError **error);
