#include "builder/pull/locate.h"
#include "builder/rehearsal/rehearsal.h"
#include "cmd/commands.h"
#include "cmd/flags/check.h"
#include "cmd/flags/container.h"
#include "cmd/flags/target.h"
#include "image/config.h"

typedef struct {
    TargetFlags target;
    ContainerFlags container;
    char *timeout;
    GStrv ignored;
} RehearseFlags;

static Target *choose_target(TargetFlags *flags, const Image *image, GError **error)
{
    g_autoptr(Target) target = target_from_config(image->config);
    if (!target_flags_apply(flags, target, error) || !target_require_one_platform(target, error))
        return NULL;
    g_autoptr(GArray) gpus = target_dup_gpus(target);
    if (gpus->len)
        return g_steal_pointer(&target);
    error_set(error, ERROR_USAGE, "neither the image's target nor the flags name a GPU");
    error_hint(error, "name each node, as in --node T4@535 --node H100@580");
    return NULL;
}

static bool rehearse_and_report(Cli *cli, RehearseFlags *flags, RehearsalOptions options,
                                const Image *image, GError **error)
{
    g_autoptr(Target) target = choose_target(&flags->target, image, error);
    g_auto(GStrv) argv = NULL;
    g_auto(GStrv) env = NULL;
    char **command = cli->arguments + 1;
    if (!target ||
        ((*command || flags->container.entrypoint) &&
         !(argv = container_flags_choose_argv(&flags->container, image->config, command, error))))
        return false;
    container_flags_overlay_env(&flags->container, &env);
    options.target = target;
    options.argv = (const char *const *)argv;
    options.env = (const char *const *)env;

    g_auto(SmokeReport) report = { 0 };
    bool succeeded = rehearse_image(&cli->host, image, &options, &report, error);
    if (!succeeded && !error_is(*error, ERROR_VERDICT))
        return false;
    cli->result = smoke_report_to_json(&report);
    if (cli_prints_text(cli))
        smoke_report_print(&report, "rehearsal", stdout);
    return succeeded;
}

bool cmd_rehearse(Cli *cli, GError **error)
{
    RehearseFlags flags = { 0 };
    target_flags_add(&flags.target, cli);
    container_flags_add(&flags.container, cli);
    cli_add_flags(cli, FLAGS(FLAG_VALUE("smoke-timeout", 0, &flags.timeout, "SECONDS",
                                        "Time limit of the command on each node"),
                             FLAG_LIST("ignore", 0, &flags.ignored, "RULE",
                                       "With rehearsal, report a failure and exit with 0")));
    cli_add_sandbox_flags(cli);
    SmokeOptions limits;
    g_autoptr(CheckPolicy) policy = check_policy_new();
    if (!cli_parse(cli, 1, G_MAXUINT, error) ||
        !smoke_options_parse(NULL, flags.timeout, &limits, error) ||
        !check_flags_apply(&(CheckFlags){ .ignore = flags.ignored }, policy, error))
        return false;
    /* What a rehearsed program saves is all zeros, and must not replace a real checkpoint. */
    g_autoptr(GArray) volumes =
        container_flags_list_volumes(&flags.container, (Mount){ .discards_writes = true }, error);
    g_autoptr(Address) address = volumes ? address_parse(cli->arguments[0], NULL, error) : NULL;
    if (!address || !cli_open_host(cli, HOST_TREES, error))
        return false;
    g_autoptr(Target) given = target_new();
    if (!target_flags_apply(&flags.target, given, error) ||
        !target_require_one_platform(given, error))
        return false;
    g_autoptr(Image) image = locate_image(&cli->host, address, target_get_platform(given), error);
    RehearsalOptions options = { .policy = policy,
                                 .timeout_s = limits.timeout_s,
                                 .volumes = (const Mount *)volumes->data,
                                 .user = flags.container.user,
                                 .workdir = flags.container.workdir };
    return image && rehearse_and_report(cli, &flags, options, image, error);
}
