/*
 * The recorded owners of files, while a command runs; see support/owner.h.
 *
 * Those of links are held in memory until the end, because they are recorded against their
 * folder's, and chown -R changes that last. So are those on a tmpfs that has no attributes.
 */
#pragma once

#include "support/owner.h"

typedef struct Ledger Ledger;

Ledger *ledger_new(void);
/* Records the links' owners and frees the ledger. Gives a link for which it could not, or NULL. */
char *ledger_close(Ledger *ledger);

/* fstat(), with the recorded owner. These set errno on failure. */
bool ledger_stat(const Ledger *ledger, int fd, struct stat *status);
bool ledger_assign(Ledger *ledger, int fd, Owner owner);
