/*
 * Resolves a pip step so that its packages suit the target, and says what it chose.
 *
 * A framework that the image has stays if it can. One that the user chose by build, index or hash
 * is only judged. Fails with ERROR_VERDICT if PyTorch was left to cukiln and no build suits.
 */
#pragma once

#include "builder/install/pip/job.h"

json_t *pip_cuda_resolve(PipJob *job, GError **error);
