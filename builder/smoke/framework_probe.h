/* Tries a framework with the scripts in data/. */
#pragma once

#include "builder/cuda/tables.h"
#include "builder/smoke/probe_runner.h"

typedef struct {
    const WorkloadRow *row;
    const char *interpreter; /* python or Rscript, in the image */
    bool needs_cuda;         /* a CPU build fails, rather than warns */
} FrameworkProbe;

/* Fills in `result` from an earlier import, if one still holds. An outline serves as the files. */
bool framework_probe_recall(const FrameworkProbe *probe, const ProbeRunner *runner,
                            ProbeResult *result);

/* These fill in `result`, whose `path` is the framework's folder. They fail if the sandbox does. */

/* Imports it, offline. What was learnt is kept in the store. */
bool framework_probe_import(const FrameworkProbe *probe, const ProbeRunner *runner,
                            ProbeResult *result, GError **error);
/* Computes on each GPU and verifies the numbers. */
bool framework_probe_compute(const FrameworkProbe *probe, const ProbeRunner *runner,
                             ProbeResult *result, GError **error);
