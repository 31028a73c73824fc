/*
 * Root's powers over an image's files, for an ordinary user.
 *
 * The process enters a user namespace in which it is root and its subordinate IDs are the image's
 * other users. The kernel refuses that once a thread exists, so it happens at start-up.
 */
#pragma once

#include <sys/types.h>

#include "support/error.h"

/* Root stays where it is. Never fails: what it could not get, idmap_require() explains. */
void idmap_enter(void);
/* For a program that was started by one that has a single ID, and so has too. */
void idmap_inherit_single(void);

/* Whether this process is root, really or in its namespace. If not, says why and what to do. */
bool idmap_require(GError **error);
/* Fails, with the remedy, if the cause is Ubuntu's restriction of user namespaces. */
bool idmap_check_apparmor(GError **error);
/* Whether every usual owner has an ID. If not, says why and what to do. */
bool idmap_check_ranges(GError **error);
/* Whether the user has no subordinate IDs, so that root is the only owner a file can have. */
bool idmap_is_single(void);
/* Whether `uid` is what the kernel shows for an owner from outside the namespace. */
bool idmap_is_unmapped(uid_t uid);
