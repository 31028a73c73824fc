/* The probe and the framework scripts, which cukiln carries and mounts in an image. */
#pragma once

#include "builder/sandbox/sandbox.h"
#include "support/file.h"

/* Where a sandbox should mount them. */
#define PROBE_FILES_DIR SANDBOX_MOUNT_DIR "/smoke"

#define PROBE_PROGRAM "probe"
#define PROBE_PYTHON_SCRIPT "frameworks.py"
#define PROBE_PACKAGES_SCRIPT "packages.py"
#define PROBE_COMPILERS_SCRIPT "compilers.py"
#define PROBE_R_SCRIPT "frameworks.R"

/* A scratch folder that holds them, and that any user may read. */
TempDir *probe_files_write(const Store *store, GError **error);
/* Changes with any of them. */
Digest probe_files_digest(void);
