/* The site's settings for slow links and strict registries. */
#pragma once

#include "support/network.h"

/* Reads `retries`, `retry-delay`, `stall-timeout` and `registries` from the file's top map. */
bool host_transfers_read(Network *network, const YamlNode *settings, GError **error);
