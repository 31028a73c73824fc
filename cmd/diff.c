#include "cmd/commands.h"
#include "cmd/flags/inspect.h"
#include "cmd/transfer.h"

bool cmd_diff(Cli *cli, GError **error)
{
    InspectFlags flags = { 0 };
    if (!inspect_flags_parse(&flags, cli, 2, error))
        return false;
    g_autoptr(Address) from = address_parse(cli->arguments[0], NULL, error);
    g_autoptr(Address) to = from ? address_parse(cli->arguments[1], NULL, error) : NULL;
    if (!to || !open_host_for_source(cli, to->kind == ADDRESS_ROOTFS ? to : from, error))
        return false;

    /* Both are found before either is read, so that a misspelt name costs no download. */
    const Host *host = &cli->host;
    g_autoptr(Image) old = locate_for_platform(host, from, flags.platform, error);
    g_autoptr(Image) new = old ? locate_for_platform(host, to, flags.platform, error) : NULL;
    json_auto_t *after = new ? inspect_flags_describe(&flags, host, to->text, new, error) : NULL;
    json_auto_t *before =
        after ? inspect_flags_describe(&flags, host, from->text, old, error) : NULL;
    if (!before)
        return false;
    cli->result = inspect_compare(before, after);
    inspect_flags_print(&flags, cli, inspect_lay_out_difference);
    return true;
}
