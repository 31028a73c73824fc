/* Uploads to a registry. Mirrors play no part in it. */
#pragma once

#include "image/destination.h"
#include "support/network.h"

/* Asks the registry whether it would take an upload. Borrows both arguments. */
Destination *registry_destination_new(const Address *address, const Network *network,
                                      GError **error);

/* What `host` is known to refuse, from its maker's documents and from the settings file. */
UploadLimits upload_limits_find(const Network *network, const char *host);
