/* The helper's side of emulation.h. */
#pragma once

#include "support/error.h"

/*
 * Enters a user namespace with the same IDs, in which `emulator` runs the other CPU's programs for
 * as long as this process lives. Even root needs that namespace, or the handler would be the
 * host's.
 */
bool binfmt_enter(const char *emulator, GError **error);
