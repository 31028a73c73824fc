#include "builder/sandbox/opens.h"

#include <sys/inotify.h>

#include "builder/store/placeholders.h"
#include "support/file.h"
#include "support/text.h"

#define TEST_NAME ".cukiln-opened"

/*
 * overlayfs passes such events down from Linux 6.5 on. Writing to the file tries the less obvious
 * one, of its being copied up. The other snapshotter works on copies.
 */
static bool reports_opens(const Sandbox *sandbox)
{
    SandboxMode mode;
    g_autoptr(Tree) watched = tree_draft_new(sandbox->store, NULL);
    if (!watched || !sandbox_runtime_settle(sandbox->runtime, sandbox->store, &mode, NULL) ||
        mode.snapshotter != SNAPSHOTTER_OVERLAY ||
        !file_write(watched->fd, TEST_NAME, "x", 1, 0644, NULL))
        return false;
    g_autofree char *path = tree_dup_host_path(watched, TEST_NAME);
    auto_fd int events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    g_autoptr(Rootfs) rootfs = rootfs_extend(sandbox->rootfs, watched);
    Sandbox trial = { .runtime = sandbox->runtime, .store = sandbox->store, .rootfs = rootfs };
    Command command = { STRINGS("/bin/sh", "-c", ": >>/" TEST_NAME), .output = OUTPUT_QUIET };
    struct inotify_event event;
    return events >= 0 && inotify_add_watch(events, path, IN_OPEN) >= 0 &&
           sandbox_run(&trial, &command, NULL) && read(events, &event, sizeof event) > 0;
}

bool sandbox_allows_placeholders(const Sandbox *sandbox)
{
    const Store *store = sandbox->store;
    if (placeholders_get_use(store) == PLACEHOLDERS_UNTRIED && sandbox->rootfs->trees->len)
        placeholders_set_use(store, reports_opens(sandbox) ? PLACEHOLDERS_ON : PLACEHOLDERS_OFF);
    return placeholders_get_use(store) == PLACEHOLDERS_ON;
}
