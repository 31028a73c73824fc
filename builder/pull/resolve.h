/* Finds the image that a base in a registry stands for. */
#pragma once

#include "builder/cuda/resolver.h"
#include "builder/host/host.h"
#include "builder/recipe/plan.h"

typedef struct {
    TagChoice choice; /* the tag, its CUDA version, how that fits, and the tags that lost */
    Digest digest;
    char *reference; /* host/path[:tag]@digest */
    Image *image;    /* borrows from the host; may be stolen */
} ResolvedBase;

void resolved_base_clear(ResolvedBase *base);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ResolvedBase, resolved_base_clear)

/* What an earlier resolution gave, as a lock file keeps it. */
typedef struct {
    const char *tag; /* may be NULL */
    Digest digest;
} BasePin;

/* What a stage with a BASE_REGISTRY base needs of it. Borrows from all three. */
BaseNeeds base_needs_of_stage(const Plan *plan, const Stage *stage, const Target *target);

/*
 * Chooses a tag, and fails with ERROR_VERDICT if none fits. An exact query, or a `pin` (which may
 * be NULL), leaves no choice: that image is taken, as locate_image() finds it, and a misfit
 * only shows in `base->choice.fit`. Clear `base` after a failure too.
 */
bool resolve_base(const Host *host, const BaseNeeds *needs, const BasePin *pin, ResolvedBase *base,
                  GError **error);

/* Turns a misfit into ERROR_VERDICT, and looks for a tag to suggest instead. */
bool resolved_base_require_fit(const Host *host, const BaseNeeds *needs, const ResolvedBase *base,
                               GError **error);

/* Says on the progress stream what was chosen, and warns of a misfit. */
void resolved_base_announce(const ResolvedBase *base);
/* The fields of `cukiln resolve --json`. */
json_t *resolved_base_to_json(const ResolvedBase *base);
