/*
 * Which sources an apt step can do without.
 *
 * Old CUDA images name a repository whose key has since changed, and a site may mirror only some
 * sources, so most failures are borne. Those that would swap a package for another are not.
 */
#pragma once

#include "builder/install/install.h"

/* `trouble` is the errors of `apt-get update`. */
bool apt_outage_accept(const InstallContext *context, const char *trouble, GError **error);
