#include "builder/pull/locate.h"
#include "builder/pull/unpack.h"
#include "builder/sandbox/emulation.h"
#include "builder/smoke/host_gpu.h"
#include "cmd/commands.h"
#include "cmd/flags/container.h"
#include "cmd/transfer.h"
#include "image/config.h"
#include "support/text.h"

typedef struct {
    ContainerFlags container;
    char *gpus;
    gboolean interactive, tty, remove;
} RunFlags;

static bool parse_flags(RunFlags *flags, Cli *cli, GError **error)
{
    const GOptionEntry entries[] = {
        FLAG_SWITCH("interactive", 'i', &flags->interactive, "Accepted; input is always passed on"),
        FLAG_SWITCH("tty", 't', &flags->tty, "Tell the command what kind of terminal this is"),
        FLAG_SWITCH("rm", 0, &flags->remove, "Accepted; changes are always discarded"),
        FLAG_VALUE("gpus", 0, &flags->gpus, "all", "Lend the host's driver and GPUs"),
        { NULL },
    };
    cli_add_flags(cli, entries);
    container_flags_add(&flags->container, cli);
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

static GStrv choose_env(const RunFlags *flags, const DriverInjection *driver)
{
    GStrv env = driver ? g_strdupv(driver->env) : NULL;
    if (flags->tty)
        env = g_environ_setenv(env, "TERM", g_getenv("TERM") ?: "xterm", TRUE);
    container_flags_overlay_env(&flags->container, &env);
    return env;
}

static bool run_image(Cli *cli, const RunFlags *flags, const Image *image, GArray *mounts,
                      GError **error)
{
    const Store *store = cli->host.store;
    g_auto(GStrv) argv =
        container_flags_choose_argv(&flags->container, image->config, cli->arguments + 1, error);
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
        .user = flags->container.user ?: config_get_text(image->config, "User"),
        .workdir = flags->container.workdir ?: config_get_text(image->config, "WorkingDir"),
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
    char *platform = NULL;
    cli_add_flags(cli, FLAGS(PLATFORM_FLAG(&platform)));
    if (!parse_flags(&flags, cli, error))
        return false;
    g_autoptr(GArray) mounts =
        container_flags_list_volumes(&flags.container, (Mount){ .writable = true }, error);
    g_autoptr(Address) address = mounts ? address_parse(cli->arguments[0], NULL, error) : NULL;
    if (!address || !cli_open_host(cli, HOST_TREES, error))
        return false;
    g_autoptr(Image) image = locate_for_platform(&cli->host, address, platform, error);
    return image && emulation_prepare(cli->host.sandboxes, cli->host.store, image->config, error) &&
           run_image(cli, &flags, image, mounts, error);
}
