#include "cmd/flags/inspect.h"

#include <stdio.h>

#include "cmd/transfer.h"
#include "support/text.h"

bool inspect_flags_parse(InspectFlags *flags, Cli *cli, guint images, GError **error)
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

json_t *inspect_flags_describe(const InspectFlags *flags, const Host *host, const char *name,
                               const Image *image, GError **error)
{
    g_autoptr(Inventory) inventory = NULL;
    if (flags->quick || (inventory = inventory_of_image(host->store, host->jobs, image, error)))
        return inspect_image(name, image, inventory);
    error_wrap(error, "cannot read '%s'", name);
    return NULL;
}

void inspect_flags_print(const InspectFlags *flags, const Cli *cli,
                         char *(*lay_out)(const json_t *result, PageStyle style))
{
    if (cli->json)
        return;
    PageStyle style = g_strcmp0(flags->format, "markdown") == 0 ? PAGE_MARKDOWN
                      : cli_prints_colour()                     ? PAGE_COLOUR
                                                                : PAGE_PLAIN;
    g_autofree char *text = lay_out(cli->result, style);
    progress_clear();
    fputs(text, stdout);
}
