/* What a sandbox borrows from the host, as mounts and variables that no layer keeps. */
#pragma once

#include "builder/sandbox/launch.h"

/* The resolver always; proxies, certificates and secrets if the sandbox has them. */
bool lend_host_settings(const Sandbox *sandbox, Launch *launch, GError **error);
