#include "builder/sandbox/runtime.h"

#include "builder/sandbox/host_probe.h"
#include "support/file.h"
#include "support/idmap.h"

static const char *const isolations[] = { "auto", "userns", "chroot", NULL };
static const char *const snapshotters[] = { "auto", "overlay", "copy", NULL };

struct SandboxRuntime {
    GMutex lock;
    SandboxMode requested, settled;
    const char *emulator; /* interned */
    GMutex workspace_lock;
    Workspace *workspace;
};

static int parse_choice(const char *flag, const char *const *names, const char *text,
                        GError **error)
{
    for (int i = 0; names[i]; i++) {
        if (g_ascii_strcasecmp(text ?: names[0], names[i]) == 0)
            return i;
    }
    error_set(error, ERROR_USAGE, "%s is %s, %s or %s, not '%s'", flag, names[0], names[1],
              names[2], text);
    return -1;
}

bool sandbox_mode_parse(const char *isolation, const char *snapshotter, SandboxMode *mode,
                        GError **error)
{
    int first = parse_choice("--isolation", isolations, isolation, error);
    int second = first < 0 ? -1 : parse_choice("--snapshotter", snapshotters, snapshotter, error);
    if (second < 0)
        return false;
    if (first == ISOLATION_CHROOT && second == SNAPSHOTTER_OVERLAY)
        return error_set(error, ERROR_USAGE,
                         "--isolation chroot mounts nothing, so it needs --snapshotter copy");
    *mode = (SandboxMode){ second == SNAPSHOTTER_OVERLAY ? ISOLATION_USERNS : first, second };
    return true;
}

SandboxRuntime *sandbox_runtime_new(SandboxMode requested)
{
    SandboxRuntime *runtime = g_new0(SandboxRuntime, 1);
    g_mutex_init(&runtime->lock);
    g_mutex_init(&runtime->workspace_lock);
    runtime->requested = requested;
    return runtime;
}

void sandbox_runtime_free(SandboxRuntime *runtime)
{
    if (!runtime)
        return;
    workspace_free(runtime->workspace);
    g_mutex_clear(&runtime->lock);
    g_mutex_clear(&runtime->workspace_lock);
    g_free(runtime);
}

static Isolation choose_isolation(Isolation requested, GError **error)
{
    if (requested != ISOLATION_AUTO) {
        if (requested == ISOLATION_USERNS ? host_probe_namespaces(error) : host_probe_chroot(error))
            return requested;
        error_wrap(error, "cannot have --isolation %s", isolations[requested]);
        error_recode(error, ERROR_FAILED);
        return ISOLATION_AUTO;
    }
    g_autoptr(GError) obstacle = NULL;
    if (host_probe_namespaces(&obstacle))
        return ISOLATION_USERNS;
    if (!error_is(obstacle, ERROR_DENIED) || !host_probe_chroot(NULL)) {
        error_take(error, &obstacle);
        return ISOLATION_AUTO;
    }
    progress_warn("chose --isolation chroot and --snapshotter copy (%s): commands share this "
                  "host's processes, and one that tries can reach its files and the store",
                  obstacle->message);
    return ISOLATION_CHROOT;
}

static bool settle_isolation(Isolation wanted, SandboxMode *settled, GError **error)
{
    if (!(settled->isolation = choose_isolation(wanted, error)))
        return false;
    bool in_chroot = settled->isolation == ISOLATION_CHROOT;
    if (!in_chroot && !idmap_is_single())
        return true;

    g_autoptr(GError) obstacle = NULL;
    settled->can_intercept = host_probe_interception(&obstacle);
    if (obstacle && in_chroot)
        progress_warn("%s; so commands have no /proc, which conda's programs need",
                      obstacle->message);
    if (obstacle && idmap_is_single())
        progress_warn(
            "%s; so without subordinate IDs, commands can only run as root, and cannot chown",
            obstacle->message);
    else if (idmap_is_single())
        progress_note("you have no subordinate IDs, so users and owners are emulated; a user other "
                      "than root may read, delete and chmod files that it otherwise could not");
    return true;
}

static Snapshotter choose_snapshotter(const SandboxRuntime *runtime, const Store *store,
                                      GError **error)
{
    Snapshotter requested = runtime->requested.snapshotter;
    if (runtime->settled.isolation == ISOLATION_CHROOT || requested == SNAPSHOTTER_COPY)
        return SNAPSHOTTER_COPY;
    g_autoptr(GError) obstacle = NULL;
    if (host_probe_overlay(store, &obstacle))
        return SNAPSHOTTER_OVERLAY;
    if (requested == SNAPSHOTTER_AUTO && error_is(obstacle, ERROR_DENIED)) {
        progress_warn("chose --snapshotter copy (%s), which is as isolated but slower",
                      obstacle->message);
        return SNAPSHOTTER_COPY;
    }
    error_take(error, &obstacle);
    error_wrap(error, "cannot have --snapshotter overlay");
    error_recode(error, ERROR_FAILED);
    return SNAPSHOTTER_AUTO;
}

static bool settle_snapshotter(SandboxRuntime *runtime, const Store *store, GError **error)
{
    if (idmap_is_single() && !host_probe_owners(store, error))
        return error_recode(error, ERROR_FAILED);
    runtime->settled.snapshotter = choose_snapshotter(runtime, store, error);
    return runtime->settled.snapshotter != SNAPSHOTTER_AUTO;
}

bool sandbox_runtime_settle(SandboxRuntime *runtime, const Store *store, SandboxMode *mode,
                            GError **error)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&runtime->lock);
    SandboxMode *settled = &runtime->settled;
    if ((!settled->isolation && !settle_isolation(runtime->requested.isolation, settled, error)) ||
        (store && !settled->snapshotter && !settle_snapshotter(runtime, store, error)))
        return false;
    *mode = *settled;
    return true;
}

Workspace *sandbox_runtime_acquire_workspace(SandboxRuntime *runtime, const Store *store,
                                             GError **error)
{
    g_mutex_lock(&runtime->workspace_lock);
    if (runtime->workspace)
        return runtime->workspace;
    /* It goes with the store's scratch folder. */
    g_autofree char *folder = temp_dir_new(store_get_temp_dir(store), error);
    Workspace *workspace = runtime->workspace = folder ? workspace_new(folder, error) : NULL;
    if (!workspace)
        g_mutex_unlock(&runtime->workspace_lock);
    return workspace;
}

void sandbox_runtime_release_workspace(SandboxRuntime *runtime)
{
    g_mutex_unlock(&runtime->workspace_lock);
}

void sandbox_runtime_set_emulator(SandboxRuntime *runtime, const char *path)
{
    g_atomic_pointer_set(&runtime->emulator, g_intern_string(path));
}

const char *sandbox_runtime_get_emulator(SandboxRuntime *runtime)
{
    return g_atomic_pointer_get(&runtime->emulator);
}

json_t *sandbox_runtime_describe(SandboxRuntime *runtime)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&runtime->lock);
    SandboxMode mode = runtime->settled;
    return mode.snapshotter ? json_pack("{s:s, s:s}", "isolation", isolations[mode.isolation],
                                        "snapshotter", snapshotters[mode.snapshotter])
                            : json_null();
}

char *sandbox_runtime_dup_flags(SandboxRuntime *runtime)
{
    json_auto_t *mode = sandbox_runtime_describe(runtime);
    return json_is_null(mode) ? NULL
                              : g_strdup_printf("--isolation %s --snapshotter %s",
                                                json_get_text(mode, "isolation"),
                                                json_get_text(mode, "snapshotter"));
}
