/*
 * What one rehearsed command says of the real node.
 *
 * It has `failed` only if it died of an error that the node would give, or before it had read a
 * computed value or met anything that is not modelled. Any other failure is `inconclusive`.
 */
#pragma once

#include "builder/rehearsal/stand_in/node.h"
#include "builder/sandbox/sandbox.h"
#include "builder/smoke/report.h"

/* Adds how the command ended to its output, which is then all that a verdict needs. */
void verdict_record_outcome(json_t *output, const Outcome *outcome);

/* `output` has the events of stand_in/node.h, and a framework's script's own lines. */
void verdict_judge(const json_t *output, const NodeModel *node, ProbeResult *result);
