/* Carries out a Plan. Every base that it needs is opened and judged before the first step runs. */
#pragma once

#include "builder/steps/step.h"

/*
 * Gives the goal's evaluation. If a step fails, `*wreck` receives its stage as that step found it,
 * with the step's variables, user and folder in the config.
 */
Evaluation *stages_build(const Evaluator *evaluator, Evaluation **wreck, GError **error);
/* Solves the steps whose pins do not hold, into the pinning. Carries out only what that needs. */
bool stages_pin(const Evaluator *evaluator, GError **error);
