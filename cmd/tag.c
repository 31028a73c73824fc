#include "builder/store/tags.h"
#include "cmd/commands.h"
#include "cmd/flags/outputs.h"
#include "cmd/transfer.h"
#include "image/manifest.h"

static bool find_tag(const Store *store, const char *text, Tag *tag, GError **error)
{
    *tag = (Tag){ 0 };
    g_autoptr(Reference) source = reference_parse(text, error);
    if (!source || digest_parse(text, &tag->manifest, NULL))
        return source != NULL;
    g_autofree char *name = reference_to_text(source);
    g_autoptr(GError) absence = NULL;
    if (tag_load(store, name, tag, &absence))
        return true;
    /* As `build` prints it. */
    tag->manifest = source->digest;
    return *source->digest.text || error_take(error, &absence);
}

bool cmd_tag(Cli *cli, GError **error)
{
    Tag tag;
    g_autoptr(Address) target = NULL;
    if (!cli_parse(cli, 2, 2, error) || !(target = name_parse(cli->arguments[1], error)) ||
        !cli_open_host(cli, HOST_BLOBS, error) ||
        !find_tag(cli->host.store, cli->arguments[0], &tag, error))
        return false;
    const Store *store = cli->host.store;
    g_autoptr(Image) image = store_load_image(store, &tag.manifest, PLATFORM_ANY, error);
    if (!image)
        return error_wrap(error, "the store has no image '%s'", cli->arguments[0]);
    g_autofree char *name = reference_to_text(target->reference);
    cli->result = image_summary_new(name, image);
    return store_require_writable(store, error) &&
           tag_write(store, name, &(Tag){ tag.manifest, TAG_LOCAL, .is_partial = tag.is_partial },
                     error);
}
