#include "cmd/transfer.h"

#include <stdio.h>
#include <string.h>

#include "builder/pull/locate.h"
#include "support/error.h"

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
    g_autofree char *only = image_dup_platform(image);
    error_set(error, ERROR_NOT_FOUND, "'%s' is for %s only", source->text, only);
    return NULL;
}

json_t *images_list_platforms(const GPtrArray *images)
{
    json_t *platforms = json_array();
    for (guint i = 0; i < images->len; i++) {
        g_autofree char *platform = image_dup_platform(images->pdata[i]);
        json_array_append_new(platforms, json_text(platform));
    }
    return platforms;
}

json_t *image_summary_new(const char *name, const Image *image)
{
    g_autofree char *platform = image_dup_platform(image);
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
    if (cli_prints_text(cli))
        puts(pinned ?: name);
}

static bool has_match(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

bool destination_check(const Address *address, bool allows_hub, GError **error)
{
    const char *text = address->text;
    if (!address->reference || g_str_has_prefix(text, "docker://"))
        return true;
    g_autofree char *first = g_strndup(text, strcspn(text, "/"));
    bool has_host = has_match("^(localhost|[^/]*[.:][^/]*)/", text);
    bool is_archive = has_match("^[^@]*\\.(tar(\\.\\w+)?|tgz)$", text);
    bool is_path = is_archive || g_file_test(first, G_FILE_TEST_EXISTS);
    if (!is_path && (has_host || (allows_hub && has_match("/.*[:@]", text))))
        return true;

    error_set(error, ERROR_USAGE, "'%s' may be a path, or a name in the registry %s", text,
              address->reference->host);
    if (is_archive)
        return error_hint(error,
                          "write docker-archive:%s or oci-archive:%s for a file, or docker://%s",
                          text, text, text);
    return error_hint(error, "write oci:%s for a folder, or docker://%s for the registry", text,
                      text);
}
