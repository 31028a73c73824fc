/* What a sandbox gets from the host, as mounts and variables that no layer keeps. */
#pragma once

#include "builder/sandbox/launch.h"

/* The resolver always; proxies, certificates and secrets if the sandbox has them. */
bool host_files_mount(const Sandbox *sandbox, Launch *launch, GError **error);
