/* The model step: puts a model's files in the image as weights, and names it in the config. */
#pragma once

#include "builder/steps/step.h"

/* All borrowed. */
typedef struct {
    const BuildOptions *options;
    WorkingImage *working;
    const Operation *operation;
    Sandbox sandbox; /* for its variables, folder and secrets */
    StepPins *locked;
} ModelStep;

bool model_step_apply(const ModelStep *step, GError **error);
/* For `lock`: pins it, unless its pin still holds. */
bool model_step_renew_pin(const ModelStep *step, GError **error);

/* Once the steps have run: keeps the hub's client from replacing a model that is in its cache. */
void model_step_finish_config(json_t *config, const json_t *base_config);
