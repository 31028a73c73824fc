/* A command's lock file: loads it, lends each stage its part, and saves what `lock` has solved. */
#pragma once

#include "builder/lock/stage_pins.h"

typedef struct {
    PinningPolicy policy;

    /* The rest is private. */
    const Stage *last; /* whose pins stand at the top of the file */
    Lock *file;        /* NULL if there is none */
    const Lock *saved; /* its part for this platform, else `borrowed` */
    Lock *borrowed;    /* another platform's bases and models */
    Target *whole;     /* what it was solved for, if the target is a part of that */
    Lock *current;
    GHashTable *stages; /* Stage -> StagePins */
} Pinning;

/*
 * Borrows the plan and the target. `update` names the pins to let go of: "base" or packages. An
 * empty list means all, and NULL none.
 */
Pinning *pinning_open(const Plan *plan, const Target *target, PinningMode mode,
                      const char *const *update, GError **error);
void pinning_free(Pinning *pinning);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pinning, pinning_free)

/* Borrowed. Fails with PINNING_REQUIRE if the file lacks the stage, or has it on another base. */
StagePins *pinning_get_stage(Pinning *pinning, const Stage *stage, GError **error);

/* After a build: its bases, and the pins that it followed. Borrowed. */
const Lock *pinning_get_used(const Pinning *pinning);

/*
 * Writes the lock file unless it is the same already. Gives lock_list_changes(). Of its other
 * platforms, those of `targets` stay, or all if that is NULL.
 */
json_t *pinning_save(const Pinning *pinning, const GPtrArray *targets, GError **error);
