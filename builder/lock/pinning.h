/*
 * Where a recipe meets its lock file: which pins still hold, and which steps must be solved again.
 *
 * Open it, ask it for the base's pin, let it survey the steps once the base is known, and then ask
 * it about each. `cukiln lock` hands back what it solves, and saves the result.
 */
#pragma once

#include "builder/lock/lock.h"
#include "builder/pull/resolve.h"

typedef enum {
    PINNING_PREFER,  /* build: a stale lock earns a warning, and what still holds is kept */
    PINNING_REQUIRE, /* build --locked: a stale or missing lock is ERROR_USAGE */
    PINNING_RENEW,   /* lock */
} PinningMode;

typedef struct Pinning Pinning;

typedef struct {
    json_t *pins;    /* NULL if the lock has none to offer */
    bool holds;      /* they are the step's solution as it stands, not only a start for one */
    json_t *reads;   /* what else they were solved for, as in inputs.h */
    bool in_doubt;   /* its reads may have changed, which only solving or installing it will show */
    bool retargeted; /* as in InstallContext */
} StepPins;

/*
 * Borrows the plan and the target. `update` names the pins to let go of: "base" or
 * packages. An empty list means all, and NULL none.
 */
Pinning *pinning_open(const Plan *plan, const Target *target, PinningMode mode,
                      const char *const *update, GError **error);
void pinning_free(Pinning *pinning);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pinning, pinning_free)

/*
 * What pinning_open() gives is for the file's last stage. This lends the pinning of any stage, for
 * the calls that follow, up to pinning_save().
 */
Pinning *pinning_enter_stage(Pinning *pinning, const Stage *stage, GError **error);

bool pinning_is_required(const Pinning *pinning);

/* The registry's image that the lock names for the base, or NULL. */
const BasePin *pinning_get_base(const Pinning *pinning);
/* For a base that has a lasting digest. `tag` may be NULL. */
void pinning_set_base(Pinning *pinning, const char *tag, const Digest *digest);

/* Compares the steps with the lock. `config` is the base's. Uses no network. May be repeated. */
bool pinning_survey(Pinning *pinning, const Store *store, const json_t *config, GError **error);
/* PINNING_RENEW: whether solving a later step needs the files of this one. */
bool pinning_must_run(const Pinning *pinning, guint index);
/* Call it for each of the stage's operations in turn. Whoever solves one replaces its pins. */
StepPins *pinning_reach_step(Pinning *pinning, guint index);

/* For a step whose read of this name differs from the lock's. Fails with PINNING_REQUIRE. */
bool pinning_find_stale(Pinning *pinning, guint index, const char *read, GError **error);

/* Writes the lock file unless it is the same already. Gives lock_list_changes(). */
json_t *pinning_save(const Pinning *pinning, GError **error);
const char *pinning_get_path(const Pinning *pinning);
