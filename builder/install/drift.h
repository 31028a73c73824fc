/*
 * For apt and R, whose archives drop old versions: where a step departs from its pins.
 *
 * An installer asks for the pinned versions first, and brings what it would then install here.
 */
#pragma once

#include "builder/install/install.h"

/* The pins of which `current` has another version. Either may be NULL. */
json_t *drift_list(const json_t *pins, const json_t *current);

/* Fails with ERROR_USAGE, unless there is no drift or `context->drift` describes just this one. */
bool drift_accept(const InstallContext *context, const json_t *current, GError **error);
