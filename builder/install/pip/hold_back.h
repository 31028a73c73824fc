/*
 * Keeps a pip step's packages to one major version of CUDA, and to one that the target can run.
 *
 * A release shows its CUDA by the wheels of NVIDIA's that it requires, or else by its row in
 * frameworks.txt. Earlier releases are for earlier versions, so packages only ever move back.
 */
#pragma once

#include "builder/cuda/framework.h"
#include "builder/install/pip/resolve.h"

/* The major version of CUDA that a pin's name and version show, or 0. */
unsigned pip_get_needed_major(Pin pin);
/* The row for its release, if it has a single build of each. The newest stands for later ones. */
const FrameworkBuild *pip_find_only_build(Pin pin);

/*
 * The oldest major version that the solution or the image has and that serves the target's GPUs, or
 * else the newest that its drivers run.
 */
unsigned pip_choose_cuda_major(const PipSolution *solution);

/* For the packages that have rows, frameworks with a choice of builds apart. */
void pip_hold_back_listed(PipSolution *solution);
/* For any package. What the user has pinned stays, for the check to judge. */
void pip_hold_back_rest(PipSolution *solution);

/* Says which packages are older than in `first`, the pins before any choice was made. */
void pip_explain_held_back(const PipSolution *solution, const json_t *first);

/* Whether it is a part of CUDA or of PyTorch, and so changes with them as a matter of course. */
bool pip_follows_cuda(const char *name);
