/* The events of a rehearsal, which the command itself can write, and what it said as it died. */
#include "tests/fuzz/fuzz.h"

#include "builder/rehearsal/verdict.h"
#include "builder/smoke/probe_output.h"

void fuzz_rehearsal(const char *data, size_t size)
{
    json_auto_t *output = probe_output_parse(data);
    bool has_ended = probe_output_get(output, "exited") || probe_output_get(output, "killed") ||
                     probe_output_get(output, "problem");
    verdict_record_outcome(output, &(Outcome){ (int)(size % 2), .tail = (char *)data });
    g_autoptr(ProbeResult) result = probe_result_new(PROBE_COMMAND, "command", NULL);
    verdict_judge(output, &(NodeModel){ .memory = 1 }, result);

    PROPERTY(result->reason && result->status != SMOKE_PASSED);
    PROPERTY(result->status != SMOKE_FAILED || size % 2 || has_ended);
    /* After what is not modelled, only an error of the stand-ins' own is certain. */
    if (result->status == SMOKE_FAILED && probe_output_get(output, "unmodelled"))
        PROPERTY(result->cuda_error);
}
