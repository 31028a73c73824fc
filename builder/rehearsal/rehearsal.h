/*
 * Runs a command in an image as each GPU of a target, with no GPU. docs/rehearsal.md has the rules.
 *
 * Each call announces itself as a step of progress, and fills in its report whether it succeeds or
 * fails. It fails with ERROR_VERDICT only if a real node would. Nothing that runs changes the
 * image.
 */
#pragma once

#include "builder/sandbox/sandbox.h"
#include "builder/smoke/smoke.h"

/* All borrowed, and all but `target` may be NULL or 0. */
typedef struct {
    const Target *target;
    const CheckPolicy *policy; /* for its waivers */
    unsigned timeout_s;        /* for each command on each node */
    /* Without it, each framework computes, and then the commands in SMOKE_LABEL run. */
    const char *const *argv;
    const char *const *env;
    const Mount *volumes;
    const char *user, *workdir;
} RehearsalOptions;

/* In a build, whose config is final. Unpacks the image only if something has to run. */
bool rehearse_build(WorkingImage *working, const RehearsalOptions *options, SmokeReport *report,
                    GError **error);
bool rehearse_image(const Host *host, const Image *image, const RehearsalOptions *options,
                    SmokeReport *report, GError **error);
