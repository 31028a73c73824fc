/*
 * What stands in for mounts in a chroot: files that are put into the root, and taken out again.
 *
 * This process's own scratch files are moved. Anything else is copied, and if it is writable, the
 * command's changes are carried back afterwards. Nothing is read-only to the command, but what it
 * does to a read-only loan from elsewhere is discarded.
 */
#pragma once

#include "builder/sandbox/launch.h"

typedef struct Loans Loans;

/* Places /dev, /proc, /sys and the launch's mounts in its `root`. Borrows the launch. */
Loans *loans_place(const Store *store, const Launch *launch, GError **error);
/* Takes out whatever loans_return() has not, and carries nothing back. */
void loans_free(Loans *loans);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Loans, loans_free)

/* As support/root.h spells them. */
const GPtrArray *loans_get_targets(const Loans *loans);
/* Fails if the command moved one, which would take it into the layer. */
bool loans_check(const Loans *loans, GError **error);
bool loans_return(Loans *loans, GError **error);
