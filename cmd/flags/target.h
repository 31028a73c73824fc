/* The flags that describe a target, shared by the commands that have one. */
#pragma once

#include "builder/cuda/target.h"
#include "cmd/cli.h"

typedef struct {
    GStrv drivers;
    GStrv gpus;
    GStrv nodes;
    GStrv nvidia_smi_files;
    char *compat;
    GStrv platforms;
    Target *listed; /* by --node and --nvidia-smi; kept, since input can be read only once */
    bool has_read_listed;
} TargetFlags;

/* Adds --driver, --gpu, --node, --nvidia-smi, --compat and --platform. */
void target_flags_add(TargetFlags *flags, Cli *cli);

/*
 * Lays the flags over a recipe's or an image's target, and finishes it. --node and --nvidia-smi
 * replace its nodes; --driver and --gpu replace only that part of them. Call it after
 * cli_open_host(), which loads the settings' own table rows. It may be called for several targets:
 * for an empty one to learn the platform, say, and then for the image's.
 */
bool target_flags_apply(TargetFlags *flags, Target *target, GError **error);
