/*
 * A summary: what slimming did to some trees, as a JSON object. It is cached with them, so that a
 * build whose steps are all cached records and reports the same.
 */
#pragma once

#include "builder/slim/options.h"

json_t *slim_summary_new(void);
/* Paths are a tree's. `forms` has their names as keys. */
void slim_summary_add_rewritten(json_t *summary, const char *path, json_int_t removed,
                                json_t *forms);
void slim_summary_add_spared(json_t *summary, const char *path, const char *reason);
/* `more` may be NULL. */
void slim_summary_merge(json_t *summary, const json_t *more);
bool slim_summary_is_empty(const json_t *summary);

/* The reason for a file that one of the user's patterns names. */
#define SPARED_BY_PATTERN "it matches a pattern to keep"

/* Sets the label of `config` to the base's with the summary added, unless nothing was removed. */
void slim_summary_record(const json_t *summary, const SlimOptions *options,
                         const json_t *base_config, json_t *config);
/* Tells the user, and gives `slim` as docs/slim.md has it for `build --json`. */
json_t *slim_summary_report(const json_t *summary, const SlimOptions *options);
