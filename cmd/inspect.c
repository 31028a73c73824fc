#include <stdio.h>

#include "builder/inspect/inspect.h"
#include "builder/publish/sbom.h"
#include "cmd/commands.h"
#include "cmd/transfer.h"
#include "support/text.h"

typedef struct {
    char *platform, *format;
    gboolean quick;
} InspectFlags;

/* In place of cli_parse(), for a command that takes this many images. */
static bool inspect_flags_parse(InspectFlags *flags, Cli *cli, guint images, GError **error)
{
    cli_add_flags(
        cli, FLAGS(FLAG_SWITCH("quick", 0, &flags->quick, "Read only the manifest and the config"),
                   FLAG_VALUE("format", 0, &flags->format, "FORM", "text or markdown"),
                   PLATFORM_FLAG(&flags->platform)));
    if (!cli_parse(cli, images, images, error))
        return false;
    if (flags->format && !g_strv_contains(STRINGS("text", "markdown"), flags->format))
        return error_set(error, ERROR_USAGE, "--format is text or markdown, not '%s'",
                         flags->format);
    return !(flags->format && cli->json) ||
           error_set(error, ERROR_USAGE, "--format and --json exclude each other");
}

static json_t *inspect_flags_describe(const InspectFlags *flags, const Host *host, const char *name,
                                      const Image *image, GError **error)
{
    g_autoptr(Inventory) inventory = NULL;
    if (flags->quick || (inventory = inventory_of_image(host->store, host->jobs, image, error)))
        return inspect_image(name, image, inventory);
    error_wrap(error, "cannot read '%s'", name);
    return NULL;
}

static void inspect_flags_print(const InspectFlags *flags, const Cli *cli,
                                char *(*lay_out)(const json_t *result, PageStyle style))
{
    if (!cli_prints_text(cli))
        return;
    PageStyle style = g_strcmp0(flags->format, "markdown") == 0 ? PAGE_MARKDOWN
                      : cli_prints_colour()                     ? PAGE_COLOUR
                                                                : PAGE_PLAIN;
    g_autofree char *text = lay_out(cli->result, style);
    fputs(text, stdout);
}

/* Byte for byte, so that its digest is the attached one's. */
static bool print_sbom(Cli *cli, const Address *address, const Image *image, GError **error)
{
    g_autoptr(GBytes) sbom = sbom_find_or_make(&cli->host, address, image, error);
    if (!sbom || !(cli->result = json_parse_bytes(sbom, error)))
        return false;
    if (cli_prints_text(cli))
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
