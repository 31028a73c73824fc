/* What came of running things in an image: of its tests, its smoke test or a rehearsal. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "support/json.h"

typedef enum {
    SMOKE_SKIPPED,
    SMOKE_PASSED,
    SMOKE_CLEAR, /* these two are a rehearsal's, which never passes */
    SMOKE_INCONCLUSIVE,
    SMOKE_WARNED, /* of a probe only: it failed, but the image can do its job without */
    SMOKE_FAILED,
} SmokeStatus;

#define PROBE_KERNEL "kernel"
#define PROBE_FRAMEWORK "framework"
#define PROBE_PACKAGE "package"
#define PROBE_COMPILER "compiler"
#define PROBE_COMMAND "command"

/* One kernel launch, framework, package, compiler or command. Strings may be NULL, except `name`.
 */
typedef struct {
    const char *kind; /* one of those */
    char *name;
    char *path; /* of the runtime or framework, in the image */
    SmokeStatus status;
    char *reason; /* what was verified, or what went wrong */
    char *hint;   /* in a test, as a Finding's fix */
    int cuda_error;
    char *driver;  /* the libcuda that was loaded */
    GStrv devices; /* the GPUs that gave the right result */
    bool cached;
    bool unfound; /* skipped, because the interpreter does not import the framework at `path` */

    /* Of a rehearsal only. */
    char *node;
    char *error;            /* the program's own words */
    char *library, *kernel; /* at fault */
    uint64_t peak_bytes;
} ProbeResult;

ProbeResult *probe_result_new(const char *kind, const char *name, const char *path);
void probe_result_set(ProbeResult *result, SmokeStatus status, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
void probe_result_free(ProbeResult *result);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProbeResult, probe_result_free)

/* Starts as { 0 }. */
typedef struct {
    SmokeStatus status;
    char *reason;      /* why it failed or was skipped, or what a pass leaves out; may be NULL */
    GPtrArray *probes; /* of ProbeResult; may be NULL */
} SmokeReport;

void smoke_report_clear(SmokeReport *report);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SmokeReport, smoke_report_clear)

/* Consumes `result`, and shows it as progress. */
void smoke_report_take(SmokeReport *report, ProbeResult *result);
/* The first probe of this kind (NULL: of any) with this status, or NULL. */
const ProbeResult *smoke_report_find(const SmokeReport *report, const char *kind,
                                     SmokeStatus status);
/* Sets the status from the probes'. If one failed, so does this, with ERROR_VERDICT. */
bool smoke_report_conclude(SmokeReport *report, const char *title, GError **error);

/* "passed", "failed" and so on. */
const char *smoke_status_name(SmokeStatus status);
/* {status, reason, probes[]} */
json_t *smoke_report_to_json(const SmokeReport *report);
/* Takes back what this program's smoke_report_to_json() gave, with every probe as cached. */
void smoke_report_replay(SmokeReport *report, const json_t *value);
/* "TITLE: STATUS" and a line for each probe. */
void smoke_report_print(const SmokeReport *report, const char *title, FILE *to);
