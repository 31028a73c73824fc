/* A Rig: an image made ready for probes, which run as its user and with its variables. */
#pragma once

#include "builder/smoke/host_gpu.h"
#include "builder/smoke/report.h"
#include "support/file.h"

typedef struct {
    Sandbox sandbox; /* with no draft, so nothing is kept */
    Command command; /* a template: the mounts, the driver's variables and the time limit */
    bool in_place;   /* there is no sandbox: see in_place.h */

    /* The rest is private. */
    TempDir *files;
    GpuLoan *loan;
    GArray *mounts;
    GStrv env;
} Rig;

/* Lends the probe's files, and the driver unless `gpu` is NULL. Fails as gpu_loan_new() does. */
Rig *rig_new(const Store *store, const Rootfs *rootfs, const json_t *config, const HostGpu *gpu,
             GError **error);
/* For the container that cukiln itself is in, which has its driver already. */
Rig *rig_new_in_place(const Store *store, GError **error);
void rig_free(Rig *rig);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rig, rig_free)

/* Where the rig's commands find one of probe_files.h. */
char *rig_dup_file_path(const Rig *rig, const char *name);
/* Runs the command with its standard output captured, and parses that. Fails as sandbox_try(). */
json_t *rig_collect(const Rig *rig, Command command, Outcome *outcome, GError **error);

/* These two fill in `result`, and fail only if the sandbox does. */

/* Through the CUDA Runtime at `result->path`, or the driver API alone if that is NULL. */
bool rig_launch_kernel(const Rig *rig, ProbeResult *result, GError **error);
/* Runs `result->name` with the image's shell. */
bool rig_run_command(const Rig *rig, const Network *network, ProbeResult *result, GError **error);
