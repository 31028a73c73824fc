/*
 * The whole pipeline: carry out the plan, gate the trees, stream the layers, and name the image.
 *
 * A name appears in the store or at a destination only after every gate has passed.
 */
#pragma once

#include "builder/check/check.h"
#include "builder/smoke/smoke.h"
#include "builder/stages.h"

/* All borrowed. */
typedef struct {
    BuildOptions options;
    const GPtrArray *names;        /* of Address: the image's tags in the store; at least one */
    const GPtrArray *destinations; /* of Address */
    const GPtrArray *caches_from;  /* of Address */
    Address *cache_to;             /* may be NULL */
    GStrv labels;                  /* NAME=VALUE; may be NULL */
    GStrv annotations;             /* likewise */
    json_t *from_git;              /* more annotations; may be NULL */
    Compression compression;
    int64_t date;        /* of the image, in seconds since 1970 */
    bool replaces_cache; /* where a destination's tag holds one */
    bool sbom;
    bool check;
    SmokeOptions smoke;
    bool rehearses;              /* if the smoke test cannot run */
    const Address *failure_name; /* for what a failed build leaves; may be NULL */
} BuildRequest;

/* Filled in as far as the build gets. */
typedef struct {
    Report *check;
    SmokeReport test;
    SmokeReport rehearsal;
    SmokeReport smoke;
    json_t *slim; /* NULL without --slim */
    Image *image;
    GBytes *sbom;
    uint64_t pushed_bytes;
    json_t *replaced_layers; /* of the manifest that had the name before; may be NULL */
} BuildResult;

void build_result_clear(BuildResult *result);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BuildResult, build_result_clear)

/* Tries the layouts and archives that the build would write, and changes none. */
bool build_check_files(const BuildRequest *request, GError **error);

bool build_image(const BuildRequest *request, BuildResult *result, GError **error);
