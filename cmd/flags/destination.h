/* Keeps a path that lacks its prefix from being taken for a name in a registry. */
#pragma once

#include "image/reference.h"

/*
 * Refuses a plain reference that looks like a path, or that names no host. If `allows_hub`,
 * USER/NAME:TAG may still mean Docker Hub.
 */
bool destination_check(const Address *address, bool allows_hub, GError **error);
