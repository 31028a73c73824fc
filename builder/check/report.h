/*
 * A Report: what the rules found in one image, as data and in each form that it is printed in.
 *
 * builder/check/check.h makes one. Every printed form is drawn from report_to_json(), so none knows
 * more than --json does. The text in it comes partly from the image, and each form escapes it.
 */
#pragma once

#include "builder/check/policy.h"
#include "support/json.h"
#include "support/page.h"

typedef enum {
    VERDICT_PASS,
    VERDICT_NOTE, /* of a finding only: a healthy image may have it */
    VERDICT_WARN, /* it may not run, or not all of it */
    VERDICT_FAIL, /* it will not run, or breaks a limit */
} Verdict;

typedef struct Report Report;
struct Report {
    json_t *facts;       /* an object: every field of docs/check.md but the verdict and findings */
    GPtrArray *findings; /* private */
};

Report *report_new(void);
void report_free(Report *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Report, report_free)

/* Borrowed for the call. */
typedef struct {
    Rule rule;
    Verdict level;
    const char *path; /* the file or variable at fault; may be NULL */
    const char *node; /* NULL for every node */
    const char *message;
    const char *fix;      /* advice, and after a newline something to paste */
    const Waiver *waiver; /* may be NULL */
} Finding;

/* Findings with one message become one, with all their paths, nodes and fixes, and the worst level.
 */
void report_add(Report *report, const Finding *finding);

/* The worst level among the findings that are not waived. Notes leave it at pass. */
Verdict report_get_verdict(const Report *report);
/* The rules with a finding at `level` or above that is not waived, joined by commas. */
char *report_list_rules(const Report *report, Verdict level);

json_t *report_to_json(const Report *report);
/* Only of what this program's report_to_json() gave. */
Report *report_from_json(json_t *value);
/* The short form, under the current heading of a build's progress: the findings not yet shown. */
void report_show_progress(Report *report);

/* These take the result of report_to_json(). */
char *report_to_text(const json_t *report, bool colour);
char *report_to_markdown(const json_t *report);
/* Workflow commands, which GitHub Actions shows as annotations. */
char *report_to_github(const json_t *report);
/* Takes an array, with one for each platform. Warnings count as failures if `fail_on_warning`. */
char *reports_to_junit(const json_t *reports, bool fail_on_warning);

/* The table of a report's "software", if there is any. */
void report_lay_out_software(Page *page, const json_t *software);

/* For the forms: "IMAGE will not run on 1 of 3 nodes". */
char *report_describe_verdict(const json_t *report);
/* One of "findings" as plain lines: its message, files, nodes and fix. */
char *finding_describe(const json_t *finding);
/* Only the part to paste, if `previous`, which may be NULL, gave the same advice. Else `fix`. */
const char *fix_skip_repeated_advice(const char *fix, const char *previous);
/* The strings of a JSON array, at most `most` of them, and then "and 3 more". */
char *report_join_some(const json_t *strings, size_t most, const char *separator);
