/*
 * From requirements to pins, without installing.
 *
 * Versions that the lock file pins, and then those that are present, are kept where they can be.
 */
#pragma once

#include "builder/install/pip/job.h"

/* What is added to the step's own requirements. Any field may be NULL. */
typedef struct {
    const char *requirements; /* lines, without the last line end */
    const char *constraints;
    const char *torch_index;
} PipChoice;

/* Pins, and the choices that have led to them. It is refined one choice at a time. */
typedef struct {
    PipJob *job;
    json_t *pins; /* NULL until some are accepted */
    char *requirements;
    char *constraints;
    char *torch_index;
} PipSolution;

void pip_solution_clear(PipSolution *solution);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PipSolution, pip_solution_clear)

/* The pins that `more` would lead to. Fails with ERROR_NOT_FOUND if there are none. */
json_t *pip_solution_try(const PipSolution *solution, const PipChoice *more, GError **error);
void pip_solution_accept(PipSolution *solution, const PipChoice *more, json_t *pins);
/* Both of those. */
bool pip_solution_require(PipSolution *solution, const PipChoice *more, GError **error);

/* The version that the image would have with these pins, or NULL. */
const char *pip_solution_get_version(const PipSolution *solution, const json_t *pins,
                                     const char *name);
