/* Applies one stage's operations in turn. builder/stages.h does that for a whole Plan. */
#pragma once

#include "builder/layers/packer.h"
#include "builder/lock/pinning.h"
#include "builder/steps/working_image.h"

/* All borrowed. */
typedef struct BuildOptions {
    const Host *host;
    const Plan *plan;
    const Target *target;
    const GPtrArray *secrets; /* of Secret: all that the user gave. A step sees those it names. */
    const char *micromamba;   /* may be NULL */
    bool no_cache;
    GStrv uncached_stages;           /* their names; may be NULL */
    const SandboxSettings *settings; /* may be NULL */
    Pinning *pinning;
    Packer *packer; /* may be NULL */
    /* Of Address, or NULL: where earlier builds may have left layers of weights. */
    const GPtrArray *destinations, *caches;
    GStrv ssh_agents;    /* as in StepSecrets */
    bool pull;           /* asks the registry for a tag that the store has too */
    bool refuses_misfit; /* of the image's own base, rather than leave that to the check */
    bool unchecked;      /* the user has turned the check off */
    bool offline;        /* for every command, as if it had --network=none */
} BuildOptions;

typedef struct {
    const Stage *stage;
    StagePins *pins;
    GHashTable *working_images; /* Stage -> WorkingImage: its own, and those that it reads */
    char *label;                /* goes before the number of each step in progress; may be empty */
} StageWork;

/* What would stop a late step is better said before the first has taken an hour. */
bool steps_look_ahead(const BuildOptions *options, const Stage *stage, const WorkingImage *base,
                      GError **error);
bool steps_run_stage(const BuildOptions *options, const StageWork *work, GError **error);
/* Solves the steps whose pins do not hold, and carries out only those in the set `needed`. */
bool steps_lock_stage(const BuildOptions *options, const StageWork *work, GHashTable *needed,
                      GError **error);
