#include "builder/sandbox/sandbox.h"

#include <sys/wait.h>

#include "builder/sandbox/chroot_mounts.h"
#include "builder/sandbox/host_files.h"
#include "builder/sandbox/launch.h"
#include "builder/sandbox/stack.h"
#include "builder/store/account.h"
#include "builder/store/disk.h"
#include "builder/store/tree_normalise.h"
#include "image/config.h"
#include "support/file.h"
#include "support/idmap.h"
#include "support/text.h"

int outcome_status_of(int wait_status)
{
    return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

void outcome_clear(Outcome *outcome)
{
    g_clear_pointer(&outcome->tail, g_free);
}

static Launch *launch_for(SandboxRuntime *runtime, const SandboxMode *mode, const Command *command,
                          const char *const *env)
{
    Launch *launch = launch_new();
    launch->has_namespaces = mode->isolation == ISOLATION_USERNS;
    if (mode->can_intercept && idmap_is_single())
        launch->interception = INTERCEPT_OWNERS;
    launch->emulator = g_strdup(sandbox_runtime_get_emulator(runtime));
    launch->offline = command->offline;
    launch->keep_terminal = command->output == OUTPUT_DIRECT;
    strv_extend(&launch->argv, command->argv);
    strv_extend(&launch->env, NULL);
    env_overlay(&launch->env, env);
    env_overlay(&launch->env, command->env);
    return launch;
}

static bool choose_user(const Sandbox *sandbox, Tree *draft, Launch *launch, GError **error)
{
    g_autoptr(Rootfs) merged = rootfs_extend(sandbox->rootfs, draft);
    g_autoptr(Account) account = account_lookup(merged, sandbox->user, error);
    if (!account)
        return false;
    launch->env = g_environ_setenv(launch->env, "HOME", account->home, FALSE);
    if (!idmap_is_single() || launch->interception & INTERCEPT_OWNERS) {
        launch->uid = account->uid;
        launch->gid = account->gid;
        g_array_append_vals(launch->groups, account->groups->data, account->groups->len);
    } else if (account->uid && sandbox->draft) {
        error_set(error, ERROR_FAILED,
                  "cannot run as '%s': you have no subordinate IDs, and this host cannot emulate "
                  "them, so that user's files would be root's",
                  sandbox->user);
        return error_hint(error, "'cukiln doctor' says how to get them; or run the step as root");
    } else if (account->uid) {
        progress_warn("running as root, not '%s': you have no subordinate IDs", sandbox->user);
    }
    return true;
}

/* A command that is ready to start. */
typedef struct {
    const Sandbox *sandbox;
    const Command *command;
    Launch *launch;
    const Rootfs *below; /* with the mount points */
    Tree *draft;
    Outcome *outcome;
} Run;

static bool start(const Run *run, GError **error)
{
    if (!supervise(run->launch, run->command, run->sandbox->secrets, run->outcome, error))
        return false;
    /* A test that a full disk has failed says nothing of the image. */
    bool is_judged = run->outcome->status && run->command->output != OUTPUT_DIRECT;
    /* At once, since removing the mounts makes room. */
    return !(run->sandbox->draft || is_judged) || disk_check_not_filled(run->sandbox->store, error);
}

static bool run_on_overlay(const Run *run, GError **error)
{
    return stack_prepare_overlay(run->below, run->draft, run->launch, error) && start(run, error) &&
           (!run->sandbox->draft || tree_prune_untouched(run->draft, run->below, 1, error));
}

static bool run_in_workspace(const Run *run, Workspace *workspace, GError **error)
{
    Launch *launch = run->launch;
    if (!workspace_update(workspace, run->below, run->draft, error))
        return false;
    launch->root = g_strdup(workspace_get_path(workspace));
    g_autoptr(ChrootMounts) mounts = NULL;
    if (!launch->has_namespaces &&
        !(mounts = chroot_mounts_place(run->sandbox->store, launch, error)))
        return false;
    const GPtrArray *mounted = mounts ? chroot_mounts_get_targets(mounts) : NULL;
    workspace_watch(workspace, mounted);
    if (!start(run, error) || (mounts && !chroot_mounts_check(mounts, error)))
        return false;
    /* Each of the draft's files has a second name, in the workspace. */
    if (run->sandbox->draft &&
        (!workspace_collect(workspace, run->below, run->draft, mounted, error) ||
         !tree_prune_untouched(run->draft, run->below, 2, error)))
        return false;
    return !mounts || chroot_mounts_return(mounts, error);
}

static bool run_on_copy(const Run *run, GError **error)
{
    SandboxRuntime *runtime = run->sandbox->runtime;
    Workspace *workspace = sandbox_runtime_acquire_workspace(runtime, run->sandbox->store, error);
    if (!workspace)
        return false;
    bool ran = run_in_workspace(run, workspace, error);
    sandbox_runtime_release_workspace(runtime);
    return ran;
}

static bool add_mounts(const SandboxMode *mode, const Command *command, Launch *launch,
                       GError **error)
{
    for (const Mount *mount = command->mounts; mount && mount->target; mount++) {
        g_autofree char *source =
            mount->source ? g_canonicalize_filename(mount->source, NULL) : NULL;
        LaunchMount *added = launch_add_mount(launch, source, mount->target, mount->writable);
        added->size = mount->size;
        added->discards_writes = mount->discards_writes;
        /* NVIDIA's driver does not start without /proc. */
        if (!launch->has_namespaces && !mode->can_intercept && launch_mount_is_device(added))
            return error_set(error, ERROR_DENIED, "on this kernel, a chroot cannot be lent '%s'",
                             source);
    }
    return true;
}

static void apply_settings(const SandboxSettings *settings, Launch *launch)
{
    launch->hostname = g_strdup(settings->hostname);
    if (settings->limits)
        g_array_append_vals(launch->limits, settings->limits->data, settings->limits->len);
    if (settings->shm_size && launch->has_namespaces)
        launch_add_mount(launch, NULL, "/dev/shm", true)->size = settings->shm_size;
}

bool sandbox_try(const Sandbox *sandbox, const Command *command, Outcome *outcome, GError **error)
{
    SandboxMode mode;
    if (!sandbox_runtime_settle(sandbox->runtime, sandbox->store, &mode, error))
        return false;
    g_autoptr(TempDir) folder = temp_dir_new(store_get_temp_dir(sandbox->store), error);
    if (!folder)
        return false;
    g_autoptr(Tree) draft =
        sandbox->draft ? tree_ref(sandbox->draft) : tree_draft_new(sandbox->store, error);
    if (!draft)
        return false;

    g_autoptr(Launch) launch = launch_for(sandbox->runtime, &mode, command, sandbox->env);
    if (mode.can_intercept && !launch->has_namespaces)
        launch->interception |= INTERCEPT_RELAY;
    launch->folder = g_strdup(folder);
    launch->workdir = g_canonicalize_filename(sandbox->workdir ?: "/", "/");
    launch->env = g_environ_setenv(launch->env, "PATH", DEFAULT_PATH, FALSE);
    if (sandbox->settings)
        apply_settings(sandbox->settings, launch);
    if (!choose_user(sandbox, draft, launch, error) || !host_files_mount(sandbox, launch, error) ||
        !add_mounts(&mode, command, launch, error))
        return false;

    g_autoptr(Rootfs) below =
        stack_add_mount_points(sandbox->store, sandbox->rootfs, draft, launch, error);
    if (!below)
        return false;
    Run run = { .sandbox = sandbox,
                .command = command,
                .launch = launch,
                .below = below,
                .draft = draft,
                .outcome = outcome };
    return mode.snapshotter == SNAPSHOTTER_OVERLAY ? run_on_overlay(&run, error)
                                                   : run_on_copy(&run, error);
}

static bool require_success(const Command *command, const Outcome *outcome, GError **error)
{
    if (outcome->status == 0)
        return true;
    g_autofree char *program = g_path_get_basename(command->argv[0]);
    g_autoptr(GString) message = g_string_new(NULL);
    if (outcome->timed_out)
        g_string_printf(message, "'%s' was stopped after %u s", program, command->timeout_s);
    else
        g_string_printf(message, "'%s' exited with status %d", program, outcome->status);
    if (*outcome->tail)
        g_string_append_printf(message, "; its output ended with:\n%s", outcome->tail);
    g_string_replace(message, "\n", "\n    ", 0);
    error_set(error, ERROR_FAILED, "%s", message->str);
    if (idmap_is_single() && strstr(outcome->tail, "Invalid argument"))
        error_hint(error, "this may need subordinate IDs; 'cukiln doctor' says how to get them");
    return false;
}

bool sandbox_run(const Sandbox *sandbox, const Command *command, GError **error)
{
    g_auto(Outcome) outcome = { 0 };
    return sandbox_try(sandbox, command, &outcome, error) &&
           require_success(command, &outcome, error);
}

bool sandbox_run_host_program(SandboxRuntime *runtime, const Command *command,
                              const GPtrArray *secrets, GError **error)
{
    SandboxMode mode;
    if (!sandbox_runtime_settle(runtime, NULL, &mode, error))
        return false;
    g_auto(GStrv) env = g_get_environ();
    g_autoptr(Launch) launch = launch_for(runtime, &mode, command, (const char *const *)env);
    g_auto(Outcome) outcome = { 0 };
    return supervise(launch, command, secrets, &outcome, error) &&
           require_success(command, &outcome, error);
}
