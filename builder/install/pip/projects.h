/* The wheels and projects that a pip step takes from the build context or the image. */
#pragma once

#include "builder/install/pip/job.h"

/* Adds Requirements.paths to a step's description. */
bool pip_projects_describe(Inputs *inputs, const GPtrArray *paths, json_t *description,
                           GError **error);

/* Moves the local projects from the pins to InstallContext.local_packages. */
void pip_projects_defer(const PipJob *job, json_t *pins);

/*
 * Adds to the step's reads what the pins' local projects depend on. A setup.py or a plug-in may
 * take that from any file, so their build backends are asked.
 */
bool pip_projects_note_needs(PipJob *job, const json_t *pins, GError **error);
