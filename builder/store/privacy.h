/*
 * Closes a store to other users. It holds private images, and login nodes are shared.
 *
 * A folder that was set up for a group, with write access and the setgid bit or an ACL, stays open
 * to that group.
 */
#pragma once

#include "support/error.h"

/* Makes a folder for its owner alone, and its parents as usual. One that exists stays as it is. */
bool private_folder_make(const char *path, GError **error);

/* Closes the store's folders, as far as they are this user's. Says whether all of them were. */
bool privacy_close_store(const char *dir);
