/* The fixes that several rules share. Each is advice, a newline, and something to paste. */
#pragma once

#include "builder/check/judge.h"

/*
 * Gets a build of the workload, with the installer that it came from, that suits the whole target
 * or failing that `node`, which may be NULL.
 */
char *remedy_reinstall(const Check *check, const Workload *workload, const CheckedNode *node);
/* The same for a CUDA version in the policy's range. */
char *remedy_reinstall_in_range(const Check *check, const Workload *workload);
/* Gets a file that is not a framework's with kernels for the target's GPUs. */
char *remedy_recompile(const Check *check, const InventoryFile *file);
/* Installs the toolkit's library with this SONAME for a workload. Either limit may be unknown. */
char *remedy_install_library(const Check *check, const Workload *workload, const char *soname,
                             Version from, Version until);
/* The same for several, in one command, and each in any release that the workload accepts. */
char *remedy_install_libraries(const Check *check, const Workload *workload,
                               const GPtrArray *sonames);

/* Sets a variable: as a recipe does if the image came from one, else as a Dockerfile does. */
char *remedy_set_variable(const Check *check, const char *advice, const char *name,
                          const char *value);
/* Takes the folder that holds `path` off LD_LIBRARY_PATH. */
char *remedy_leave_library_path(const Check *check, const char *path);
/* Puts `folders`, with colons between them, first on it. */
char *remedy_enter_library_path(const Check *check, const char *folders);
/* For the shell, if it needs that. */
char *remedy_quote(const char *word);
/* A command with one argument, which is quoted. */
char *remedy_command(const char *advice, const char *command, const char *argument);
/* The same command once for each argument, on one line. */
char *remedy_command_for_each(const char *advice, const char *command, const GPtrArray *arguments);
