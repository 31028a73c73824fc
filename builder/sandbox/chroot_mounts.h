/*
 * What stands in for mounts in a chroot: files that are put into the root, and taken out again.
 *
 * This process's own scratch files are moved. Anything else is copied, and if it is writable, the
 * command's changes are carried back afterwards. Nothing is read-only to the command, but what it
 * does to a read-only mount from elsewhere is discarded.
 */
#pragma once

#include "builder/sandbox/launch.h"

typedef struct ChrootMounts ChrootMounts;

/* Places /dev, /proc, /sys and the launch's mounts in its `root`. Borrows the launch. */
ChrootMounts *chroot_mounts_place(const Store *store, const Launch *launch, GError **error);
/* Takes out whatever chroot_mounts_return() has not, and carries nothing back. */
void chroot_mounts_free(ChrootMounts *mounts);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ChrootMounts, chroot_mounts_free)

/* As support/root.h spells them. */
const GPtrArray *chroot_mounts_get_targets(const ChrootMounts *mounts);
/* Fails if the command moved one, which would take it into the layer. */
bool chroot_mounts_check(const ChrootMounts *mounts, GError **error);
bool chroot_mounts_return(ChrootMounts *mounts, GError **error);
