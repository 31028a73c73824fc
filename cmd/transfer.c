#include "cmd/transfer.h"

#include <stdio.h>

#include "builder/pull/locate.h"

static char *dup_platform_of(const Image *image)
{
    Platform platform = platform_from_json(image->config);
    return platform_to_text(&platform);
}

bool open_host_for_source(Cli *cli, const Address *source, GError **error)
{
    return cli_open_host(cli, source->kind == ADDRESS_ROOTFS ? HOST_TREES : HOST_BLOBS, error);
}

Image *locate_for_platform(const Host *host, const Address *source, const char *platform,
                           GError **error)
{
    Platform wanted;
    if (platform && !platform_parse(platform, &wanted, error))
        return NULL;
    g_autoptr(Image) image = locate_image(host, source, platform ? &wanted : NULL, error);
    if (!image || !platform)
        return g_steal_pointer(&image);

    Platform actual = platform_from_json(image->config);
    if (platform_equal(&actual, &wanted))
        return g_steal_pointer(&image);
    g_autofree char *only = dup_platform_of(image);
    error_set(error, ERROR_NOT_FOUND, "'%s' is for %s only", source->text, only);
    return NULL;
}

json_t *image_summary_new(const char *name, const Image *image)
{
    g_autofree char *platform = dup_platform_of(image);
    return json_pack("{s:o, s:s, s:I, s:o}", "name", json_text(name), "digest",
                     image->manifest->digest.text, "size", (json_int_t)image_get_size(image),
                     "platform", json_text(platform));
}

void report_transfer(Cli *cli, const char *name, const Image *image, const Reference *reference,
                     const Digest *digest)
{
    g_autofree char *repository = reference ? reference_dup_repository(reference) : NULL;
    g_autofree char *pinned = reference ? g_strconcat(repository, "@", digest->text, NULL) : NULL;
    cli->result = image_summary_new(name, image);
    json_object_set_new(cli->result, "reference", json_text(pinned));
    if (!cli->json)
        puts(pinned ?: name);
}
