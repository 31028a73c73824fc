#include "builder/smoke/smoke.h"
#include "builder/pull/locate.h"
#include "cmd/commands.h"

static bool smoke_address(Cli *cli, const Address *address, const CheckPolicy *policy,
                          SmokeOptions options, SmokeReport *report, GError **error)
{
    if (address->kind == ADDRESS_ROOTFS && g_str_equal(address->path, "/"))
        return cli_open_host(cli, HOST_BLOBS, error) &&
               smoke_run_in_place(&cli->host, policy, options, report, error);
    if (!cli_open_host(cli, HOST_TREES, error))
        return false;
    g_autoptr(Image) image = locate_image(&cli->host, address, NULL, error);
    return image && smoke_run_image(&cli->host, image, policy, options, report, error);
}

bool cmd_smoke(Cli *cli, GError **error)
{
    char *mode = NULL, *timeout = NULL;
    GStrv ignored = NULL, commands = NULL;
    cli_add_flags(
        cli,
        FLAGS(
            FLAG_VALUE("smoke", 0, &mode, "MODE", "With no GPU: auto (skips) or require (exits 4)"),
            FLAG_VALUE("smoke-timeout", 0, &timeout, "SECONDS", "Time limit of each probe"),
            FLAG_LIST("command", 0, &commands, "COMMAND", "Also run this shell command"),
            FLAG_LIST("ignore", 0, &ignored, "RULE", "With cpu-build, allow CPU frameworks")));
    cli_add_sandbox_flags(cli);
    SmokeOptions options;
    if (!cli_parse(cli, 1, 1, error) || !smoke_options_parse(mode, timeout, &options, error))
        return false;
    g_autoptr(CheckPolicy) policy = check_policy_new();
    for (char **rule = ignored; rule && *rule; rule++) {
        if (!check_policy_add_waiver(policy, *rule, error))
            return false;
    }

    g_autoptr(Address) address = address_parse(cli->arguments[0], NULL, error);
    if (!address)
        return false;
    options.commands = (const char *const *)commands;
    g_auto(SmokeReport) report = { 0 };
    bool succeeded = smoke_address(cli, address, policy, options, &report, error);
    if (!succeeded && !report.reason && !report.probes)
        return false;
    cli->result = smoke_report_to_json(&report);
    if (cli_prints_text(cli))
        smoke_report_print(&report, "smoke test", stdout);
    return succeeded;
}
