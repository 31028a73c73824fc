#include <stdio.h>

#include "builder/publish/sbom.h"
#include "cmd/commands.h"
#include "cmd/flags/inspect.h"
#include "cmd/transfer.h"

/* Byte for byte, so that its digest is the attached one's. */
static bool print_sbom(Cli *cli, const Address *address, const Image *image, GError **error)
{
    g_autoptr(GBytes) sbom = sbom_find_or_make(&cli->host, address, image, error);
    if (!sbom || !(cli->result = json_parse_bytes(sbom, error)))
        return false;
    progress_clear();
    if (!cli->json)
        fwrite(g_bytes_get_data(sbom, NULL), 1, g_bytes_get_size(sbom), stdout);
    return true;
}

bool cmd_inspect(Cli *cli, GError **error)
{
    InspectFlags flags = { 0 };
    gboolean sbom = false;
    cli_add_flags(cli, FLAGS(FLAG_SWITCH("sbom", 0, &sbom, "Print its SBOM, or else a new one")));
    if (!inspect_flags_parse(&flags, cli, 1, error))
        return false;
    if (sbom && (flags.quick || flags.format))
        return error_set(error, ERROR_USAGE, "--sbom and --%s exclude each other",
                         flags.quick ? "quick" : "format");
    g_autoptr(Address) address = address_parse(cli->arguments[0], NULL, error);
    if (!address || !open_host_for_source(cli, address, error))
        return false;
    g_autoptr(Image) image = locate_for_platform(&cli->host, address, flags.platform, error);
    if (!image)
        return false;
    if (sbom)
        return print_sbom(cli, address, image, error);

    if (!(cli->result = inspect_flags_describe(&flags, &cli->host, address->text, image, error)))
        return false;
    inspect_flags_print(&flags, cli, inspect_lay_out_image);
    return true;
}
