/*
 * Chooses PyTorch's build.
 *
 * The default index has one build of each release. The others are on PyTorch's own indexes, one for
 * each variant, and carry it as a local label: 2.7.1+cu118.
 */
#pragma once

#include "builder/cuda/compat.h"
#include "builder/install/pip/resolve.h"

/* The pins must have torch. */
Fit pip_torch_judge(const json_t *pins, const Target *target);

/* The index that a requirement such as torch==2.7.1+cu118 implies and nothing names; or NULL. */
char *pip_torch_dup_implied_index(const PipJob *job);

/*
 * Moves the solution to a build that suits the target, or judges one that may not move. It prefers
 * one for `cuda_major`, unless that is 0.
 */
bool pip_torch_choose(PipSolution *solution, unsigned cuda_major, GError **error);

/* Notes in the pins which of them need the index that was chosen. */
void pip_torch_mark_pins(const PipSolution *solution);
