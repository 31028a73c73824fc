#include "builder/sandbox/mode.h"

#include "builder/sandbox/host_probe.h"
#include "support/idmap.h"
#include "support/text.h"

static const char *const isolations[] = { "auto", "userns", "chroot", NULL };
static const char *const snapshotters[] = { "auto", "overlay", "copy", NULL };

static GMutex lock;
static SandboxMode requested, settled;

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

bool sandbox_mode_request(const char *isolation, const char *snapshotter, GError **error)
{
    int first = parse_choice("--isolation", isolations, isolation, error);
    int second = first < 0 ? -1 : parse_choice("--snapshotter", snapshotters, snapshotter, error);
    if (second < 0)
        return false;
    if (first == ISOLATION_CHROOT && second == SNAPSHOTTER_OVERLAY)
        return error_set(error, ERROR_USAGE,
                         "--isolation chroot mounts nothing, so it needs --snapshotter copy");
    requested = (SandboxMode){ second == SNAPSHOTTER_OVERLAY ? ISOLATION_USERNS : first, second };
    return true;
}

static Isolation choose_isolation(GError **error)
{
    if (requested.isolation != ISOLATION_AUTO) {
        if (requested.isolation == ISOLATION_USERNS ? host_probe_namespaces(error)
                                                    : host_probe_chroot(error))
            return requested.isolation;
        error_wrap(error, "cannot have --isolation %s", isolations[requested.isolation]);
        error_recode(error, ERROR_FAILED);
        return ISOLATION_AUTO;
    }
    g_autoptr(GError) obstacle = NULL;
    if (host_probe_namespaces(&obstacle))
        return ISOLATION_USERNS;
    if (!error_is(obstacle, ERROR_DENIED) || !host_probe_chroot(NULL)) {
        g_propagate_error(error, g_steal_pointer(&obstacle));
        return ISOLATION_AUTO;
    }
    progress_warn("chose --isolation chroot and --snapshotter copy (%s): commands share this "
                  "host's processes, and one that tries can reach its files and the store",
                  obstacle->message);
    return ISOLATION_CHROOT;
}

static bool settle_isolation(GError **error)
{
    if (!(settled.isolation = choose_isolation(error)))
        return false;
    bool in_chroot = settled.isolation == ISOLATION_CHROOT;
    if (!in_chroot && !idmap_is_single())
        return true;

    g_autoptr(GError) obstacle = NULL;
    settled.can_intercept = host_probe_interception(&obstacle);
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

static Snapshotter choose_snapshotter(const Store *store, GError **error)
{
    if (settled.isolation == ISOLATION_CHROOT || requested.snapshotter == SNAPSHOTTER_COPY)
        return SNAPSHOTTER_COPY;
    g_autoptr(GError) obstacle = NULL;
    if (host_probe_overlay(store, &obstacle))
        return SNAPSHOTTER_OVERLAY;
    if (requested.snapshotter == SNAPSHOTTER_AUTO && error_is(obstacle, ERROR_DENIED)) {
        progress_warn("chose --snapshotter copy (%s), which is as isolated but slower",
                      obstacle->message);
        return SNAPSHOTTER_COPY;
    }
    g_propagate_error(error, g_steal_pointer(&obstacle));
    error_wrap(error, "cannot have --snapshotter overlay");
    error_recode(error, ERROR_FAILED);
    return SNAPSHOTTER_AUTO;
}

static bool settle_snapshotter(const Store *store, GError **error)
{
    if (idmap_is_single() && !host_probe_owners(store, error))
        return error_recode(error, ERROR_FAILED);
    return (settled.snapshotter = choose_snapshotter(store, error)) != SNAPSHOTTER_AUTO;
}

bool sandbox_mode_settle(const Store *store, SandboxMode *mode, GError **error)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&lock);
    if ((!settled.isolation && !settle_isolation(error)) ||
        (store && !settled.snapshotter && !settle_snapshotter(store, error)))
        return false;
    *mode = settled;
    return true;
}

json_t *sandbox_mode_describe(void)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&lock);
    return settled.snapshotter ? json_pack("{s:s, s:s}", "isolation", isolations[settled.isolation],
                                           "snapshotter", snapshotters[settled.snapshotter])
                               : json_null();
}

char *sandbox_mode_dup_flags(void)
{
    json_auto_t *mode = sandbox_mode_describe();
    return json_is_null(mode) ? NULL
                              : g_strdup_printf("--isolation %s --snapshotter %s",
                                                json_get_text(mode, "isolation"),
                                                json_get_text(mode, "snapshotter"));
}
