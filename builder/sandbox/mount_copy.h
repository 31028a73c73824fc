/* A copy of a file or folder of the host, which a chroot gets, and the way back for its changes. */
#pragma once

#include "builder/store/store.h"

typedef struct MountCopy MountCopy;

/* Makes the copy at `place`, which must not exist. A socket is linked instead. */
MountCopy *mount_copy_new(const char *source, const char *place, bool writable, GError **error);
void mount_copy_free(MountCopy *copy);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MountCopy, mount_copy_free)

/* If it is writable, does to the source what was done to the copy, and touches nothing else. */
bool mount_copy_carry_back(const MountCopy *copy, const Store *store, GError **error);
