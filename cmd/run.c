#include "builder/pull/locate.h"
#include "builder/pull/unpack.h"
#include "builder/smoke/host_gpu.h"
#include "cmd/commands.h"
#include "image/config.h"
#include "support/text.h"

typedef struct {
    char *gpus, *user, *entrypoint, *workdir;
    GStrv volumes, env;
    gboolean interactive, tty, remove;
} RunFlags;

static bool parse_flags(RunFlags *flags, Cli *cli, GError **error)
{
    const GOptionEntry entries[] = {
        FLAG_SWITCH("interactive", 'i', &flags->interactive, "Accepted; input is always passed on"),
        FLAG_SWITCH("tty", 't', &flags->tty, "Tell the command what kind of terminal this is"),
        FLAG_SWITCH("rm", 0, &flags->remove, "Accepted; changes are always discarded"),
        FLAG_VALUE("gpus", 0, &flags->gpus, "all", "Lend the host's driver and GPUs"),
        FLAG_LIST("volume", 'v', &flags->volumes, "SRC:DST[:ro]", "Mount a path of the host"),
        FLAG_LIST("env", 'e', &flags->env, "NAME[=VALUE]", "Set a variable, or pass it on"),
        FLAG_VALUE("user", 'u', &flags->user, "USER[:GROUP]", "Run as this user"),
        FLAG_VALUE("workdir", 'w', &flags->workdir, "DIR", "Start in this folder"),
        FLAG_VALUE("entrypoint", 0, &flags->entrypoint, "PROGRAM", "Replace the entrypoint"),
        { NULL },
    };
    cli_add_flags(cli, entries);
    cli_add_sandbox_flags(cli);
    flags->interactive = flags->remove = true;
    if (!cli_parse(cli, 1, G_MAXUINT, error))
        return false;
    if (!flags->remove) {
        error_set(error, ERROR_USAGE, "--rm=false cannot be had: changes are always discarded");
        return error_hint(error, "write what must last to a volume, with -v SRC:DST");
    }
    if (!flags->interactive) {
        error_set(error, ERROR_USAGE,
                  "--interactive=false cannot be had: input is always passed on");
        return error_hint(error, "end the command with </dev/null");
    }
    if (flags->gpus && !g_str_equal(flags->gpus, "all")) {
        error_set(error, ERROR_USAGE, "--gpus takes 'all', not '%s'", flags->gpus);
        return error_hint(error, "choose among them with -e CUDA_VISIBLE_DEVICES=0");
    }
    return true;
}

/* The mounts borrow from `volumes`, which are cut into their fields. */
static bool add_volumes(GArray *mounts, GStrv volumes, GError **error)
{
    for (; volumes && *volumes; volumes++) {
        if (!g_regex_match_simple("^[^:]+:/[^:]+(:r[ow])?$", *volumes, G_REGEX_RAW, 0)) {
            error_set(error, ERROR_USAGE, "'%s' is not a volume", *volumes);
            return error_hint(error, "write SOURCE:/TARGET, and :ro after it for read-only");
        }
        char *rest = *volumes;
        Mount mount = { 0 };
        mount.source = strsep(&rest, ":");
        mount.target = strsep(&rest, ":");
        mount.writable = g_strcmp0(rest, "ro") != 0;
        if (access(mount.source, F_OK) < 0) {
            error_errno(error, "cannot mount '%s'", mount.source);
            return error_recode(error, ERROR_USAGE);
        }
        g_array_append_val(mounts, mount);
    }
    return true;
}

/* As in Docker: a command replaces the image's, and an entrypoint drops it. */
static GStrv choose_argv(const RunFlags *flags, const json_t *config, char **command,
                         GError **error)
{
    g_auto(GStrv) argv = json_to_strv(flags->entrypoint ? NULL : config_get(config, "Entrypoint"));
    g_auto(GStrv) usual = json_to_strv(flags->entrypoint ? NULL : config_get(config, "Cmd"));
    if (flags->entrypoint && *flags->entrypoint)
        strv_append(&argv, flags->entrypoint);
    strv_extend(&argv, (const char *const *)(*command ? command : usual));
    if (*argv)
        return g_steal_pointer(&argv);
    error_set(error, ERROR_USAGE, "the image has no command of its own");
    error_hint(error, "give one: cukiln run IMAGE -- COMMAND");
    return NULL;
}

static GStrv choose_env(const RunFlags *flags, const DriverInjection *driver)
{
    GStrv env = driver ? g_strdupv(driver->env) : NULL;
    if (flags->tty)
        env = g_environ_setenv(env, "TERM", g_getenv("TERM") ?: "xterm", TRUE);
    for (char **setting = flags->env; setting && *setting; setting++) {
        if (!strchr(*setting, '=') && g_getenv(*setting))
            env = g_environ_setenv(env, *setting, g_getenv(*setting), TRUE);
        env_overlay(&env, STRINGS(*setting));
    }
    return env;
}

static bool run_image(Cli *cli, const RunFlags *flags, const Image *image, GArray *mounts,
                      GError **error)
{
    const Store *store = cli->host.store;
    g_auto(GStrv) argv = choose_argv(flags, image->config, cli->arguments + 1, error);
    g_autoptr(HostGpu) gpu = NULL;
    if (!argv || (flags->gpus && !(gpu = host_gpu_find(store, error))))
        return false;
    g_autoptr(Rootfs) rootfs = unpack_to_run(&cli->host, image, error);
    g_autoptr(DriverInjection) driver = NULL;
    if (!rootfs || (gpu && !(driver = driver_injection_new(gpu, &cli->host, rootfs, error))))
        return false;
    for (const Mount *mount = driver ? driver->mounts : NULL; mount && mount->target; mount++)
        g_array_append_val(mounts, *mount);

    g_auto(GStrv) image_env = config_dup_env(image->config);
    g_auto(GStrv) env = choose_env(flags, driver);
    g_autoptr(GString) output = cli->json ? g_string_new(NULL) : NULL;
    Sandbox sandbox = {
        .runtime = cli->host.sandboxes,
        .store = store,
        .rootfs = driver ? driver->rootfs : rootfs,
        .env = (const char *const *)image_env,
        .user = flags->user ?: config_get_text(image->config, "User"),
        .workdir = flags->workdir ?: config_get_text(image->config, "WorkingDir"),
    };
    Command command = {
        .argv = (const char *const *)argv,
        .env = (const char *const *)env,
        .mounts = (const Mount *)mounts->data,
        .output = OUTPUT_DIRECT,
        .capture = output,
    };

    progress_clear();
    g_auto(Outcome) outcome = { 0 };
    if (!sandbox_try(&sandbox, &command, &outcome, error))
        return false;
    cli->exit_status = outcome.status;
    cli->result = json_pack("{s:i, s:o}", "status", outcome.status, "stdout",
                            json_text(output ? output->str : NULL));
    return true;
}

bool cmd_run(Cli *cli, GError **error)
{
    RunFlags flags = { 0 };
    g_autoptr(GArray) mounts = g_array_new(TRUE, TRUE, sizeof(Mount));
    if (!parse_flags(&flags, cli, error) || !add_volumes(mounts, flags.volumes, error))
        return false;
    g_autoptr(Address) address = address_parse(cli->arguments[0], NULL, error);
    if (!address || !cli_open_host(cli, HOST_TREES, error))
        return false;
    g_autoptr(Image) image = locate_image(&cli->host, address, NULL, error);
    return image && config_require_native(image->config, error) &&
           run_image(cli, &flags, image, mounts, error);
}
