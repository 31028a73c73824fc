/*
 * Tries an image out by running things in it: the tests, which need no GPU, and the smoke test.
 *
 * Each call announces itself as a step of progress, and fills in its report whether it succeeds or
 * fails. Nothing that runs changes the image.
 */
#pragma once

#include "builder/check/report.h"
#include "builder/check/snippet.h"
#include "builder/smoke/report.h"
#include "builder/steps/working_image.h"

/* The recipe's `smoke` commands, as a JSON array of strings. */
#define SMOKE_LABEL "io.cukiln.smoke"

typedef struct {
    const CheckPolicy *policy;    /* for its waivers; may be NULL */
    const char *const *commands;  /* the recipe's `test`; may be NULL */
    Syntax syntax;                /* of the hints */
    const SmokeReport *rehearsal; /* which spares the imports that it did; may be NULL */
} TestOptions;

/*
 * Imports each framework and each package that the image is for, runs their compilers, and then the
 * commands. Fails with ERROR_VERDICT if any of that does. Unpacks the image only if something has
 * to run.
 *
 * The working image's config is final: with the user, TARGET_LABEL and SMOKE_LABEL.
 */
bool smoke_run_tests(WorkingImage *working, const TestOptions *options, SmokeReport *report,
                     GError **error);
/* The same for a finished image, whose failures become findings of `check` instead of an error. */
bool smoke_test_image(const Host *host, const Image *image, const Inventory *inventory,
                      const Target *target, const CheckPolicy *policy, Report *check,
                      GError **error);

typedef enum {
    SMOKE_AUTO,
    SMOKE_REQUIRE,
    SMOKE_OFF,
} SmokeMode;

typedef struct {
    SmokeMode mode;
    unsigned timeout_s;          /* for each framework and command */
    const char *const *commands; /* run after those in SMOKE_LABEL; may be NULL */
} SmokeOptions;

/* Reads --smoke and --smoke-timeout. Either may be NULL, for its default. */
bool smoke_options_parse(const char *mode, const char *timeout, SmokeOptions *options,
                         GError **error);

/* Sets SMOKE_LABEL, or removes the base's if there are no commands. */
void smoke_record_commands(json_t *config, const char *const *commands);
/* Empty without the label. Fails with ERROR_USAGE if it is malformed. */
GStrv smoke_read_commands(const json_t *config, GError **error);

/*
 * Launches a kernel, computes with each framework, then runs the commands in SMOKE_LABEL. Fails
 * with ERROR_VERDICT if any of that does. Without a usable GPU the report says `skipped` and why,
 * which under SMOKE_REQUIRE is ERROR_NO_GPU. The image is unpacked only if there is a GPU.
 */
bool smoke_run(WorkingImage *working, const CheckPolicy *policy, SmokeOptions options,
               SmokeReport *report, GError **error);
/* Whether smoke_run() would find a GPU that the image is for. */
bool smoke_can_run(const WorkingImage *working, SmokeMode mode);
/* As smoke_run(), for a finished image. */
bool smoke_run_image(const Host *host, const Image *image, const CheckPolicy *policy,
                     SmokeOptions options, SmokeReport *report, GError **error);
/* The same for the container that cukiln itself is in, as its user and with its variables. */
bool smoke_run_in_place(const Host *host, const CheckPolicy *policy, SmokeOptions options,
                        SmokeReport *report, GError **error);
