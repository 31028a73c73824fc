/*
 * Gives a command users and owners, in a namespace where only root has an ID.
 *
 * chown() is recorded, stat() tells what was recorded, and a new file belongs to whom its maker
 * believes itself to be. Creating and writing are refused as the kernel would refuse them, since
 * installers choose their folder that way. To the kernel, every process is still root.
 */
#pragma once

#include "builder/sandbox/intercept.h"
#include "builder/sandbox/owner_table.h"

typedef struct {
    GArray *identities; /* see identity.h */
    OwnerTable *owners;
} Ownership;

/* Returns whether it has answered the call. */
bool ownership_answer(const Ownership *ownership, const Call *call);
