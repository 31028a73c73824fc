#include <stdio.h>

#include "builder/store/tags.h"
#include "cmd/commands.h"
#include "cmd/transfer.h"
#include "image/index.h"

/* One row for each platform. */
static bool add_rows(json_t *rows, const Store *store, const char *name, GError **error)
{
    g_autoptr(Image) image = tag_load_image(store, name, error);
    g_autoptr(GPtrArray) images = image ? index_list_images(image, error) : NULL;
    for (guint i = 0; images && i < images->len; i++)
        json_array_append_new(rows, image_summary_new(name, images->pdata[i]));
    return images != NULL;
}

static void print_images(const json_t *images)
{
    int width = (int)strlen("NAME");
    size_t i;
    json_t *image;
    json_array_foreach (images, i, image)
        width = MAX(width, (int)strlen(json_get_text(image, "name")));

    const char *row = "%-*s  %-19.19s  %-13s  %7s\n";
    printf(row, width, "NAME", "DIGEST", "PLATFORM", "SIZE");
    json_array_foreach (images, i, image) {
        printf(row, width, json_get_text(image, "name"), json_get_text(image, "digest"),
               json_get_text(image, "platform"),
               size_format((uint64_t)json_get_integer(image, "size")).text);
    }
}

bool cmd_images(Cli *cli, GError **error)
{
    if (!cli_parse(cli, 0, 0, error) || !cli_open_host(cli, HOST_BLOBS, error))
        return false;
    g_autoptr(GPtrArray) names = tag_list(cli->host.store, error);
    if (!names)
        return false;

    json_t *images = json_array();
    cli->result = json_pack("{s:o}", "images", images);
    for (guint i = 0; i < names->len; i++) {
        g_autoptr(GError) damage = NULL;
        if (!add_rows(images, cli->host.store, names->pdata[i], &damage))
            progress_warn("cannot read '%s': %s", (char *)names->pdata[i], damage->message);
    }
    if (cli_prints_text(cli))
        print_images(images);
    return true;
}
