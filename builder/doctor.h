/* What this host lacks for building, and the remedy for each. Nothing here uses the network. */
#pragma once

#include "builder/host/host.h"

/*
 * Gives {verdict, sandbox, checks[] {name, status, message, fix}}. A status is "warn" where cukiln
 * can do without, and "fail" where no step can run. `host` is NULL if `host_error` kept it closed.
 * `registries` are hosts to look for logins to.
 */
json_t *doctor_examine(const Host *host, const GError *host_error, const char *const *registries);
