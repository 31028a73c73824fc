/* What `build` says of its result: as JSON, as a summary, and in the files that CI reads. */
#pragma once

#include "builder/build.h"

/* The result for --json, as far as the build got. */
json_t *build_report_new(const BuildRequest *request, const BuildResult *result,
                         bool has_succeeded);
/* These three take that. */
void build_report_summarise(const json_t *report, const BuildRequest *request,
                            const BuildResult *result, double seconds);
/* As `docker buildx build --metadata-file` writes it. */
char *build_report_to_metadata(const json_t *report, const BuildResult *result);
/* `failure` may be NULL. */
char *build_report_to_markdown(const json_t *report, const GError *failure);
