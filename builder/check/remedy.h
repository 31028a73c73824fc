/*
 * The fixes that several rules share. Each is advice and, where cukiln knows what will work, a
 * colon, a newline and something to paste.
 */
#pragma once

#include "builder/check/judge.h"

/* remedy.c */

/* Consumes `snippet`, which may be NULL. */
char *remedy_join(const char *advice, char *snippet);
/* A command for the user's own shell, with one argument, which is quoted. */
char *remedy_command(const char *advice, const char *command, const char *argument);
/* The same as a step of the build. */
char *remedy_step(const Check *check, const char *advice, const char *command,
                  const char *argument);
char *remedy_set_variable(const Check *check, const char *advice, const char *name,
                          const char *value);
/* Takes the folder that holds `path` off LD_LIBRARY_PATH. */
char *remedy_leave_library_path(const Check *check, const char *path);
/* The line that puts `folders`, with colons between them, first on it. */
char *remedy_prepend_library_path(const Check *check, const char *folders);
/* The same as a fix. */
char *remedy_enter_library_path(const Check *check, const char *folders);
/* Of the file, which may be NULL; ORIGIN_OTHER if no package owns it. */
PackageOrigin remedy_get_installer(const InventoryFile *file);

/* remedy_builds.c */

/*
 * Gets a build of the workload, with the installer that it came from, that suits the whole target
 * or failing that `node`, which may be NULL.
 */
char *remedy_reinstall(const Check *check, const Workload *workload, const CheckedNode *node);
/* The same for a CUDA version in the policy's range. */
char *remedy_reinstall_in_range(const Check *check, const Workload *workload);
/* Gets a file that is not a framework's with kernels for the target's GPUs. */
char *remedy_recompile(const Check *check, const InventoryFile *file);

/* remedy_libraries.c */

/* Installs the toolkit's library with this SONAME for a workload. Either limit may be unknown. */
char *remedy_install_library(const Check *check, const Workload *workload, const char *soname,
                             Version from, Version until);
/* The same for several, in one command, and each in any release that the workload accepts. */
char *remedy_install_libraries(const Check *check, const Workload *workload,
                               const GPtrArray *sonames);
bool remedy_knows_system_library(const char *soname);
/* Installs the distribution's packages with these libraries. */
char *remedy_install_system_libraries(const BuildFile *file, const GPtrArray *sonames);
/* Installs a C compiler, the headers of the Python that reads `site` (may be NULL), or both. */
char *remedy_install_c_compiler(const BuildFile *file, const InventoryFile *site, bool compiler,
                                bool headers);
