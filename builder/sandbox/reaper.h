/*
 * The command's parent. It reaps orphans, answers intercepted calls, and leaves no process behind.
 *
 * With namespaces it is their PID 1, whose end is every other process's. Without, it is a subreaper
 * and kills them itself.
 */
#pragma once

#include "builder/sandbox/launch.h"

typedef struct Warden Warden;

/* Forks. In both processes, gives NULL only on failure. */
Warden *warden_fork(const Launch *launch, GError **error);
bool warden_is_in_child(const Warden *warden);

/* In the child: has its calls sent to the parent, if the launch asks for that. */
bool warden_submit(Warden *warden, GError **error);

/*
 * In the parent: returns the command's wait status, once it has ended or `lifeline` has closed.
 * Sets `*inexact_link` as ledger_close() gives it.
 */
int warden_watch(Warden *warden, int lifeline, char **inexact_link);
