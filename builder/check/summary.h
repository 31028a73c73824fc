/* What a report says besides its findings: the table of nodes, the range served, the software. */
#pragma once

#include "builder/check/judge.h"

/* Call it once the rules have run. Adds to the report's facts. */
void check_summarise(const Check *check);
