/*
 * Outlines: stand-ins for trees that were never unpacked here, drawn from their scans.
 *
 * An outline has its tree's ID, names and links, its folders exactly, and /etc/passwd and
 * /etc/group. Other files are empty, and keep only whether they are programs. That is all that a
 * copy step or a cached import needs to know, so they can follow gigabytes of cached steps without
 * downloading them.
 */
#pragma once

#include "builder/host/host.h"
#include "builder/store/rootfs.h"

/* NULL if there is no scan to draw it from, or the drawing fails: the tree itself must serve. */
Tree *outline_open(const Host *host, const Digest *id, const Rootfs *below);
/* False if the account files are links to files that were left empty. */
bool outline_knows_accounts(const Rootfs *outline);
