/*
 * Where one stage meets the lock file: which pins still hold, and which steps must be solved again.
 *
 * Ask for the base's pin, compare the steps once the base is known, and then take each step's pins
 * in turn. Nothing here uses the network.
 */
#pragma once

#include "builder/lock/lock.h"
#include "builder/pull/resolve.h"

typedef enum {
    PINNING_PREFER,  /* build: a stale lock earns a warning, and what still holds is kept */
    PINNING_REQUIRE, /* build --locked: a stale or missing lock is ERROR_USAGE */
    PINNING_RENEW,   /* lock */
} PinningMode;

/* How a command uses the lock file. All its stages share one. */
typedef struct {
    const Plan *plan;
    const Target *target;
    PinningMode mode;
    char *path;
    GStrv update; /* as for pinning_open(), but from python_normalise_name() */
    bool has_file, has_warned;
} PinningPolicy;

typedef struct StagePins StagePins;

typedef struct {
    json_t *pins;    /* NULL if the lock has none to offer */
    bool holds;      /* they are the step's solution as it stands, not only a start for one */
    json_t *reads;   /* what else they were solved for, as in inputs.h */
    bool unverified; /* its reads may have changed, which only solving or installing will show */
    bool retargeted; /* as in InstallContext */
    json_t *model;   /* in place of `pins`, for a model: the pin of its source, or NULL */

    /* The rest is private. */
    PinningPolicy *policy;
    const Operation *operation; /* NULL after the last step */
    const Installer *installer; /* NULL if it installs nothing */
    char *title;                /* without credentials */
    Digest inputs;
    Digest literal_inputs; /* with the tokens in addresses, as 0.1.0's lock files have it */
    bool reads_more;       /* than `inputs` covers: an address, or a project's files */
} StepPins;

/* Borrows all. `saved` is the stage's part of the file, or NULL; `current` is to replace it. */
StagePins *stage_pins_new(PinningPolicy *policy, const Stage *stage, const Lock *saved,
                          Lock *current, GError **error);
void stage_pins_free(StagePins *pins);

/* The registry's image that the lock names for the base, or NULL. */
const BasePin *stage_pins_get_base(const StagePins *pins);
/* For a base that has a lasting digest. `tag` may be NULL. */
void stage_pins_set_base(StagePins *pins, const char *tag, const Digest *digest);

/* Compares the steps with the lock. `config` is the base's. May be repeated. */
bool stage_pins_compare(StagePins *pins, const Store *store, const json_t *config, GError **error);
/* Adds to a set of Operation those that must run so that the others can be solved. */
void stage_pins_add_needed(const StagePins *pins, GHashTable *needed);
/* Call it for each of the stage's operations in turn. */
StepPins *stage_pins_reach_step(StagePins *pins, guint index);
/* Writes the steps' pins into `current`. */
void stage_pins_record(const StagePins *pins);

/* For a step whose read of this name differs from the lock's. Fails with PINNING_REQUIRE. */
bool step_pins_invalidate(StepPins *step, const char *read, GError **error);
/* Takes a new solution, after which those of the later steps no longer hold. */
void step_pins_renew(StepPins *step, json_t *pins, json_t *reads);
