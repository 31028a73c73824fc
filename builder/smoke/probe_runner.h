/* A ProbeRunner: an image made ready for probes, which run as its user and with its variables. */
#pragma once

#include "builder/smoke/host_gpu.h"
#include "builder/smoke/report.h"
#include "support/file.h"

typedef struct {
    Sandbox sandbox; /* with no draft, so nothing is kept */
    Command command; /* a template: the mounts, the driver's variables and the time limit */
    bool in_place;   /* cukiln is in a container of the image, so there is no sandbox */

    /* The rest is private. */
    TempDir *files;
    DriverInjection *injection;
    GArray *mounts;
    GStrv env;
} ProbeRunner;

/* Mounts the probe's files, and the driver unless `gpu` is NULL. May fail with ERROR_DENIED. */
ProbeRunner *probe_runner_new(const Host *host, const Rootfs *rootfs, const json_t *config,
                              const HostGpu *gpu, GError **error);
/* For the container that cukiln itself is in, which has its driver already. */
ProbeRunner *probe_runner_new_in_place(const Host *host, GError **error);
void probe_runner_free(ProbeRunner *runner);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProbeRunner, probe_runner_free)

/* Where the runner's commands find one of probe_files.h. */
char *probe_runner_dup_file_path(const ProbeRunner *runner, const char *name);
/* Runs the command with its standard output captured, and parses that. Fails as sandbox_try(). */
json_t *probe_runner_collect(const ProbeRunner *runner, Command command, Outcome *outcome,
                             GError **error);

/* These fill in `result`, and fail only if the sandbox does. */

/* Through the CUDA Runtime at `result->path`, or the driver API alone if that is NULL. */
bool probe_runner_launch_kernel(const ProbeRunner *runner, ProbeResult *result, GError **error);
/* The same without a sandbox. */
bool unconfined_launch_kernel(const Store *store, const Rootfs *rootfs, const json_t *config,
                              const HostGpu *gpu, ProbeResult *result, GError **error);
/* Runs `result->name` with the image's shell. */
bool probe_runner_run_command(const ProbeRunner *runner, const Network *network,
                              ProbeResult *result, GError **error);
