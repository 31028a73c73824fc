/* Whether the kernel reports the files that commands open, which placeholders depend on. */
#pragma once

#include "builder/sandbox/sandbox.h"

/* False unless the build wants placeholders. The first call tries a command in this image. */
bool sandbox_allows_placeholders(const Sandbox *sandbox);
