/* What RUN --mount gives to one command. None of it reaches the layer. */
#pragma once

#include "builder/sandbox/sandbox.h"
#include "builder/steps/copy.h"

/* What the command line offers. Both are borrowed. */
typedef struct {
    const GPtrArray *secrets; /* of Secret */
    GStrv ssh_agents;         /* ID or ID=SOCKET; may be NULL */
} StepSecrets;

typedef struct RunMounts RunMounts;

/* Fails, with ERROR_USAGE, if a secret or an agent is required and was not given. */
bool run_mounts_check(const GPtrArray *wanted, StepSecrets credentials, GError **error);

/* `wanted` is of RunMount, and is borrowed. Adds to `inputs` what the step's cache key needs. */
RunMounts *run_mounts_gather(const GPtrArray *wanted, const Supply *supply, StepSecrets credentials,
                             json_t *inputs, GError **error);
void run_mounts_free(RunMounts *mounts);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RunMounts, run_mounts_free)

/* Makes the mounts, and runs the command with them. */
bool run_mounts_run(RunMounts *mounts, Sandbox sandbox, Command command, GError **error);
