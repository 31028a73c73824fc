/* What an image must pass before it gets a name: the check, tests, and a rehearsal or smoke test.
 */
#pragma once

#include "builder/check/check.h"
#include "builder/smoke/smoke.h"
#include "builder/steps/step.h"

typedef struct {
    bool check;
    SmokeOptions smoke;
    bool rehearses;   /* if the smoke test cannot run */
    bool feeds_cache; /* one that travels */
} GateOptions;

/* Starts as { 0 }, and is filled in as far as the build gets. */
typedef struct {
    Report *check;
    SmokeReport test;
    SmokeReport rehearsal;
    SmokeReport smoke;
} GateResults;

void gate_results_clear(GateResults *result);
/* {check, test, rehearsal, smoke} */
json_t *gate_results_to_json(const GateResults *result);

/* In this order. The first looks for credentials; the steps' files were searched as they were
 * written. */
bool gate_config(const Plan *plan, const WorkingImage *working, GError **error);
bool gate_trees(const GateOptions *gates, const BuildOptions *options, WorkingImage *working,
                GateResults *result, GError **error);
/* Only after a check. */
bool gate_sizes(const Plan *plan, const Image *image, GateResults *result, GError **error);
