/*
 * What an unknown user can do in an image: a user ID that owns nothing in it, and so is in group 0,
 * under Docker and OpenShift alike.
 */
#pragma once

#include <unistd.h>

#include "builder/inventory/inventory.h"

/* `access` is made of R_OK, W_OK and X_OK. The folders above the file are not considered. */
bool unknown_uid_may(const InventoryFile *file, int access);
/* The nearest that such a user cannot enter, from `file` (may be NULL) upward; or NULL. */
const InventoryFile *unknown_uid_find_closed_folder(const InventoryFile *file);
/* Whether the folder is writable, or is missing and can be made. */
bool unknown_uid_can_write_in(const Inventory *inventory, const char *path);

/*
 * Of InventoryFile, borrowed: the working directory, the program that a container starts, and each
 * framework's folder, interpreter and native modules.
 */
GPtrArray *unknown_uid_list_needs(const Inventory *inventory, const json_t *config);
