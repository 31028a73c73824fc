/* What came of running things in an image: of its tests, or of its smoke test. */
#pragma once

#include <stdio.h>

#include "support/json.h"

typedef enum {
    TRIAL_SKIPPED,
    TRIAL_PASSED,
    TRIAL_WARNED, /* of a probe only: it failed, but the image can do its job without */
    TRIAL_FAILED,
} TrialStatus;

#define PROBE_KERNEL "kernel"
#define PROBE_FRAMEWORK "framework"
#define PROBE_COMMAND "command"

/* One kernel launch, framework or command. Strings may be NULL, except `name`. */
typedef struct {
    const char *kind; /* one of those three */
    char *name;
    char *path; /* of the runtime or framework, in the image */
    TrialStatus status;
    char *reason; /* what was verified, or what went wrong */
    char *hint;
    int cuda_error;
    char *driver;  /* the libcuda that was loaded */
    GStrv devices; /* the GPUs that gave the right result */
    bool cached;
    bool unfound; /* skipped, because the interpreter does not import the framework at `path` */
} ProbeResult;

ProbeResult *probe_result_new(const char *kind, const char *name, const char *path);
void probe_result_set(ProbeResult *result, TrialStatus status, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
void probe_result_free(ProbeResult *result);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProbeResult, probe_result_free)

/* Starts as { 0 }. */
typedef struct {
    TrialStatus status;
    char *reason;      /* why it failed or was skipped, or what a pass leaves out; may be NULL */
    GPtrArray *probes; /* of ProbeResult; may be NULL */
} TrialReport;

void trial_report_clear(TrialReport *report);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TrialReport, trial_report_clear)

/* Consumes `result`, and shows it as progress. */
void trial_report_take(TrialReport *report, ProbeResult *result);
/* The first probe of this kind (NULL: of any) with this status, or NULL. */
const ProbeResult *trial_report_find(const TrialReport *report, const char *kind,
                                     TrialStatus status);
/* Sets the status from the probes'. If one failed, so does this, with ERROR_VERDICT. */
bool trial_report_conclude(TrialReport *report, const char *title, GError **error);

/* "passed", "failed" and so on. */
const char *trial_status_name(TrialStatus status);
/* {status, reason, probes[]} */
json_t *trial_report_to_json(const TrialReport *report);
/* "TITLE: STATUS" and a line for each probe. */
void trial_report_print(const TrialReport *report, const char *title, FILE *to);
