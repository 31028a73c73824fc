/* Prepares, from outside the sandbox, the stack of trees that its root is made of. */
#pragma once

#include "builder/sandbox/launch.h"

/*
 * Resolves the targets of the launch's mounts. Gives `below` with the mount points that it lacks on
 * top, in a tree of their own that keeps them out of the draft.
 */
Rootfs *stack_add_mount_points(const Store *store, const Rootfs *below, Tree *draft, Launch *launch,
                               GError **error);

/* Stacks `draft` on `below`, as the launch's `root` and `overlay`. */
bool stack_prepare_overlay(const Rootfs *below, const Tree *draft, Launch *launch, GError **error);
