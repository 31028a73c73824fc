/* What the tests and the smoke test share: trying frameworks and commands in an image. */
#pragma once

#include "builder/smoke/framework_probe.h"
#include "builder/smoke/smoke.h"

typedef struct {
    const Site *site;
    const Rootfs *rootfs; /* an outline, if there are only imports to try */
    const json_t *config;
    const Inventory *inventory;
    const CheckPolicy *policy;
    Evaluation *evaluation; /* in the tests; NULL in the smoke test */
    bool in_place;          /* `rootfs` is the root that cukiln itself runs in */
} Trial;

bool trial_skip(TrialReport *report, const char *reason);

/* Why the image's programs cannot run on this host, or NULL. */
char *trial_describe_foreign_platform(const json_t *config);

bool trial_has_target(const json_t *config);

ProbeResult *trial_framework_result_new(const Framework *framework);

/* Computes with each framework in the smoke test, and otherwise imports it. */
bool trial_try_frameworks(const Trial *trial, Rig *rig, bool needs_cuda, TrialReport *report,
                          GError **error);

bool trial_run_commands(const Trial *trial, const Rig *rig, const char *const *commands,
                        TrialReport *report, GError **error);

/* Makes the report say `failed` too, when something else than a probe did. */
bool trial_abandon(TrialReport *report, GError **error);
