/*
 * What the probe and the framework scripts say.
 *
 * Among whatever else a library prints, they write lines of the form "@cukiln KEY VALUE":
 *
 *     driver, nvml    the file that the loader chose for libcuda, and for libnvidia-ml
 *     supports        the newest CUDA version that this driver runs
 *     device          a GPU, once it has given the right result; may repeat
 *     build           "cpu", if a framework was built without CUDA
 *     uncompiled      why a framework that imports cannot compile a kernel
 *     nvrtc           the version of its compiler, then
 *     cc, xla, ...    for each compiler that is there: done or unfit, and then the reason
 *     package-N       for each package: done, skip, broken, unfit or doubt, and then the reason
 *     skip            why a framework cannot be tried
 *     unfound         the framework's folder, if this interpreter does not import from there
 *     watch           a file or folder on which an import depended; this and the next three repeat
 *     libraries       a folder in which it depended only on the shared libraries
 *     search          one in which it depended only on some modules, whose names are under:
 *     modules         those that it imported or looked for, with spaces between
 *     problem, code   what went wrong, and CUDA's number for it
 *     done            what was verified, after a success
 */
#pragma once

#include "builder/sandbox/sandbox.h"
#include "builder/smoke/report.h"

/* An object with an array of values for each key. */
json_t *probe_output_parse(const char *text);
/* The last value of `key`, or NULL. */
const char *probe_output_get(const json_t *output, const char *key);

/* What follows the first word of a value. */
const char *probe_output_skip_word(const char *value);

/* Runs a program of the host, and parses its output. A NULL `env` or `directory` is cukiln's. */
json_t *probe_output_collect_on_host(const char *const *argv, const char *const *env,
                                     const char *directory, Outcome *outcome, GError **error);

/* "exited with status 1" and the like, followed by the last lines of output. */
char *outcome_describe(const Outcome *outcome);

/* Makes the result `passed` or `skipped` if the output says so, else `failed`, with the cause. */
void probe_output_judge(const json_t *output, const Outcome *outcome, ProbeResult *result);

/* One of CUDA's errors, in words that say what to do. */
typedef struct {
    int code;
    const char *const *signs; /* how the runtime, the driver and frameworks word it */
    const char *meaning;
    const char *remedy;
} CudaError;

/*
 * The error that `message` speaks of, else the one numbered `code`, else NULL. The words come first
 * because frameworks give no number, and CUDA 10.0 gives other numbers.
 */
const CudaError *cuda_error_find(const char *message, int code);
