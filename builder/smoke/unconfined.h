/*
 * The kernel launch for hosts that allow no sandbox, not even a chroot with /proc.
 *
 * The probe runs on the host, but through the image's own loader, over links to the image's own
 * libraries. The image's LD_LIBRARY_PATH still comes before the driver. Its ld.so.conf and its user
 * do not apply, and nothing confines its libraries.
 */
#pragma once

#include "builder/smoke/host_gpu.h"
#include "builder/smoke/report.h"

/* As probe_runner_launch_kernel(). */
bool unconfined_launch_kernel(const Store *store, const Rootfs *rootfs, const json_t *config,
                              const HostGpu *gpu, ProbeResult *result, GError **error);
