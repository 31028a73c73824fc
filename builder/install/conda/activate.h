/*
 * Puts into an image's variables what `conda activate` gives a shell, so that no entrypoint has to.
 *
 * Activation sees the image's variables alone: neither the step's, nor secrets, nor anything that
 * the host lends. What it changed is noted in conda-meta, so that the next step can start from the
 * values before, instead of adding to its own result.
 */
#pragma once

#include "builder/install/conda/session.h"

/* Call it once the packages are linked. With `first`, the prefix goes to the front of PATH. */
bool conda_activate(const CondaSession *session, bool first, json_t *config, GError **error);
