/*
 * Stands in for the mounts of /proc, /sys and /dev, in a chroot that can have none.
 *
 * The reaper is outside the chroot, and looks such paths up for the command. That must work: glibc
 * finds $ORIGIN through /proc/self/exe, and so every conda program finds its libraries. Other
 * processes stay out of sight, and only the command's own entries and devices can be written.
 */
#pragma once

#include "builder/sandbox/intercept.h"
#include "builder/sandbox/launch.h"

/* Returns whether it has answered the call. */
bool relay_answer(const Launch *launch, const Call *call);
