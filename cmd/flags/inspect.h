/* What `inspect` and `diff` share. */
#pragma once

#include "builder/inspect/inspect.h"
#include "cmd/cli.h"

typedef struct {
    char *platform;
    char *format;
    gboolean quick;
} InspectFlags;

/* In place of cli_parse(), for a command that takes this many images. */
bool inspect_flags_parse(InspectFlags *flags, Cli *cli, guint images, GError **error);
/* inspect_image(), after reading the layers unless that is not wanted. */
json_t *inspect_flags_describe(const InspectFlags *flags, const Host *host, const char *name,
                               const Image *image, GError **error);
/* Prints cli->result as a page, unless JSON is wanted. */
void inspect_flags_print(const InspectFlags *flags, const Cli *cli,
                         char *(*lay_out)(const json_t *result, PageStyle style));
