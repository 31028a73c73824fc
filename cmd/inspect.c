#include <stdio.h>

#include "builder/check/report.h"
#include "builder/inspect/inspect.h"
#include "builder/publish/sbom.h"
#include "builder/pull/locate.h"
#include "cmd/commands.h"
#include "cmd/transfer.h"
#include "image/index.h"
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

/* Says which other platforms there are, since only one is shown. */
static void describe_index(Image *image, json_t *result)
{
    g_autoptr(GPtrArray) images = index_list_images(image, NULL);
    if (!images || images->len < 2)
        return;
    json_t *platforms = images_list_platforms(images);
    json_object_set_new(result, "index",
                        json_pack("{s:s, s:o}", "digest", image->pin.text, "platforms", platforms));
    g_autofree char *names = report_join_some(platforms, 8, ", ");
    progress_note("its index has %s; --platform chooses", names);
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
    describe_index(image, cli->result);
    inspect_flags_print(&flags, cli, inspect_lay_out_image);
    return true;
}

/* An index beside a single image offers the one of the same platform. */
static bool match_platforms(const Host *host, const Address *from, const Address *to, Image **old,
                            Image **new, GError **error)
{
    if (!(*old)->index_bytes == !(*new)->index_bytes)
        return true;
    Image **chosen = (*old)->index_bytes ? old : new;
    Platform platform = platform_from_json((chosen == old ? *new : *old)->config);
    Image *same = locate_image(host, chosen == old ? from : to, &platform, error);
    image_free(*chosen);
    return (*chosen = same) != NULL;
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
    if (new && !flags.platform && !match_platforms(host, from, to, &old, &new, error))
        return false;
    json_auto_t *after = new ? inspect_flags_describe(&flags, host, to->text, new, error) : NULL;
    json_auto_t *before =
        after ? inspect_flags_describe(&flags, host, from->text, old, error) : NULL;
    if (!before)
        return false;
    cli->result = inspect_compare(before, after);
    inspect_flags_print(&flags, cli, inspect_lay_out_difference);
    return true;
}
