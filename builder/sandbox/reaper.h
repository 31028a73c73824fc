/*
 * The command's parent. It reaps orphans, answers intercepted calls, and leaves no process behind.
 *
 * With namespaces it is their PID 1, whose end is every other process's. Without, it is a subreaper
 * and kills them itself.
 */
#pragma once

#include "builder/sandbox/launch.h"

typedef struct Reaper Reaper;

/* Forks. In both processes, gives NULL only on failure. */
Reaper *reaper_fork(const Launch *launch, GError **error);
bool reaper_is_in_child(const Reaper *reaper);

/* In the child: has its calls sent to the parent, if the launch asks for that. */
bool reaper_submit(Reaper *reaper, GError **error);

/*
 * In the parent: returns the command's wait status, once it has ended or `lifeline` has closed.
 * Sets `*inexact_link` as owner_table_close() gives it.
 */
int reaper_watch(Reaper *reaper, int lifeline, char **inexact_link);
