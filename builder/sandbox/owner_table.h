/*
 * The recorded owners of files, while a command runs; see support/owner.h.
 *
 * Those of links are held in memory until the end, because they are recorded against their
 * folder's, and chown -R changes that last. So are those on a tmpfs that has no attributes.
 */
#pragma once

#include "support/owner.h"

typedef struct OwnerTable OwnerTable;

OwnerTable *owner_table_new(void);
/* Records the links' owners and frees the table. Gives a link for which it could not, or NULL. */
char *owner_table_close(OwnerTable *owners);

/* fstat(), with the recorded owner. These set errno on failure. */
bool owner_table_stat(const OwnerTable *owners, int fd, struct stat *status);
bool owner_table_assign(OwnerTable *owners, int fd, Owner owner);
