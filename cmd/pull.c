#include "builder/pull/locate.h"
#include "builder/store/tags.h"
#include "cmd/commands.h"
#include "cmd/transfer.h"
#include "image/graph.h"
#include "image/manifest.h"

static char *choose_name(const Address *address, const char *tag, GError **error)
{
    if (!tag && address->reference)
        return reference_to_text(address->reference);
    g_autoptr(Reference) given = tag ? reference_parse(tag, error) : NULL;
    if (tag && !given)
        return NULL;
    if (given && !*given->digest.text)
        return reference_to_text(given);
    error_set(error, ERROR_USAGE, "'%s' needs a name in the store", address->text);
    error_hint(error, "give it one with -t NAME[:TAG]");
    return NULL;
}

static Tag describe_tag(const char *name, const Address *source, const Image *image, bool is_chosen)
{
    g_autofree char *source_name = source->reference ? reference_to_text(source->reference) : NULL;
    bool keeps_name = g_strcmp0(name, source_name) == 0;
    return (Tag){
        .manifest = image->manifest->digest,
        .authority = keeps_name ? TAG_REGISTRY : TAG_LOCAL,
        .index = keeps_name && image->index_bytes ? image->pin : (Digest){ "" },
        .is_partial = !is_chosen && image->index_bytes &&
                      index_has_several_images(image->index_bytes, image->blobs),
    };
}

/* With whatever else it lists, such as BuildKit's attestations, so that a push keeps its digest. */
static bool store_index(const Store *store, const Image *image, GError **error)
{
    g_autoptr(Graph) graph = graph_load(image->index_bytes, image->blobs, false, error);
    g_autoptr(Meter) meter = meter_new("downloaded", 0);
    bool ok = graph != NULL;
    for (guint i = 0; ok && i < graph->blobs->len; i++)
        ok = store_fetch_blob(store, image->blobs, graph->blobs->pdata[i], meter, error);
    for (guint i = 0; ok && i < graph->manifests->len; i++)
        ok = store_add_bytes(store, ((GraphManifest *)graph->manifests->pdata[i])->bytes, error);
    return ok;
}

bool cmd_pull(Cli *cli, GError **error)
{
    char *platform = NULL, *tag = NULL;
    gboolean all = false;
    cli_add_flags(cli, FLAGS(PLATFORM_FLAG(&platform),
                             FLAG_SWITCH("all-platforms", 0, &all, "Take every image of an index"),
                             FLAG_VALUE("tag", 't', &tag, "REF", "Store it under this name")));
    if (!cli_parse(cli, 1, 1, error))
        return false;
    if (all && platform)
        return error_set(error, ERROR_USAGE, "--all-platforms and --platform exclude each other");
    g_autoptr(Address) address = address_parse(cli->arguments[0], NULL, error);
    g_autofree char *name = address ? choose_name(address, tag, error) : NULL;
    if (!name || !open_host_for_source(cli, address, error))
        return false;

    if (address->kind == ADDRESS_REFERENCE)
        address->kind = ADDRESS_REGISTRY;
    progress_step("pull %s", address->text);
    g_autoptr(Image) image = all ? locate_image(&cli->host, address, PLATFORM_ANY, error)
                                 : locate_for_platform(&cli->host, address, platform, error);
    if (!image)
        return false;
    Tag stored = describe_tag(name, address, image, platform != NULL);
    if (all && image->index_bytes)
        stored = (Tag){ image->pin, stored.authority };
    if (!store_add_image(cli->host.store, image, error) ||
        (all && image->index_bytes && !store_index(cli->host.store, image, error)) ||
        !tag_write(cli->host.store, name, &stored, error))
        return error_wrap(error, "cannot pull '%s'", address->text);
    report_transfer(cli, name, image, address->reference, &image->pin);
    return true;
}
