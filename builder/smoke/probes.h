/* What the tests and the smoke test share: trying frameworks and commands in an image. */
#pragma once

#include "builder/smoke/probe_runner.h"
#include "builder/smoke/smoke.h"

typedef struct {
    const Host *host;
    const Rootfs *rootfs; /* an outline, if there are only imports to try */
    const json_t *config;
    const Inventory *inventory;
    const CheckPolicy *policy;
    WorkingImage *working; /* in the tests; NULL in the smoke test */
    bool in_place;         /* `rootfs` is the root that cukiln itself runs in */
} Smoke;

bool smoke_skip(SmokeReport *report, const char *reason);

/* Why the image's programs cannot run on this host, or NULL. */
char *smoke_describe_foreign_platform(const json_t *config);

bool smoke_has_target(const json_t *config);

ProbeResult *smoke_framework_result_new(const Framework *framework);

/* Computes with each framework in the smoke test, and otherwise imports it. */
bool smoke_try_frameworks(const Smoke *smoke, ProbeRunner *runner, bool needs_cuda,
                          SmokeReport *report, GError **error);

bool smoke_run_commands(const Smoke *smoke, const ProbeRunner *runner, const char *const *commands,
                        SmokeReport *report, GError **error);

/* Makes the report say `failed` too, when something else than a probe did. */
bool smoke_abandon(SmokeReport *report, GError **error);
