/*
 * Runs an image of the other CPU, x86-64 or Arm, under QEMU's user mode.
 *
 * The host's binfmt_misc serves if it has a handler. Otherwise each sandbox registers one in a user
 * namespace of its own, which changes nothing on the host.
 */
#pragma once

#include "builder/sandbox/runtime.h"
#include "image/cpu.h"

/* The one of the two that this host is not. */
const Cpu *emulation_get_cpu(void);

/*
 * Lets the runtime's sandboxes run the programs of the image with this config, or fails with
 * ERROR_USAGE and the remedy. Costs nothing for the host's own CPU.
 */
bool emulation_prepare(SandboxRuntime *runtime, const Store *store, const json_t *config,
                       GError **error);
