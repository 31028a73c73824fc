#include "builder/inventory/spdx.h"
#include "builder/publish/attachments.h"
#include "builder/publish/attestations.h"
#include "builder/publish/sbom.h"
#include "builder/pull/locate.h"
#include "cmd/commands.h"
#include "cmd/transfer.h"
#include "image/index.h"
#include "image/manifest.h"

typedef struct {
    const Host *host;
    GPtrArray *destinations; /* of Address */
    GPtrArray *images;       /* of Image */
    GPtrArray *sources;      /* of Image, which the attachments borrow */
    GPtrArray *attachments;
    Graph *graph; /* what the destinations get */
    Publisher *publisher;
} Join;

static void join_clear(Join *join)
{
    publisher_free(join->publisher);
    graph_free(join->graph);
    g_ptr_array_unref(join->attachments);
    g_ptr_array_unref(join->images);
    g_ptr_array_unref(join->sources);
    g_ptr_array_unref(join->destinations);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Join, join_clear)

static bool add_destinations(Join *join, GStrv texts, GError **error)
{
    if (!texts)
        return error_set(error, ERROR_USAGE, "the index needs a place: -t REF");
    for (; *texts; texts++) {
        Address *address = address_parse(*texts, NULL, error);
        g_ptr_array_add(join->destinations, address);
        if (!address || !destination_check(address, true, error))
            return false;
        if (!address->reference) {
            error_set(error, ERROR_USAGE, "'%s' is not in a registry", *texts);
            return error_hint(error, "join them there, and copy the index with 'cukiln push'");
        }
    }
    return true;
}

static bool is_stored(const Address *address, const Image *found)
{
    return address->kind == ADDRESS_REFERENCE && !locate_get_repository(found);
}

static void add_stored_attestations(const Join *join, const Descriptor *subject)
{
    json_auto_t *statements = attestations_recall(join->host->store, &subject->digest);
    attestations_add(join->publisher, subject, statements);
}

static void add_stored_referrers(const Join *join, const Address *address, const Image *image)
{
    g_autoptr(GBytes) sbom = sbom_find_nearby(join->host, address, image);
    if (sbom)
        publisher_add_referrer(join->publisher,
                               referrer_new(image->manifest, MEDIA_SPDX, sbom, NULL));
    add_stored_attestations(join, image->manifest);
}

/* One index alone keeps its digest, and so all that is attached to it. */
static bool take_whole(Join *join, const Address *address, Image *found, GError **error)
{
    g_autoptr(GPtrArray) images = index_list_images(found, error);
    join->graph = images ? graph_load(found->index_bytes, found->blobs, false, error) : NULL;
    Attachments *attachments =
        join->graph ? attachments_find(address, found, join->graph, error) : NULL;
    if (!attachments)
        return false;
    g_ptr_array_add(join->attachments, attachments);
    if (is_stored(address, found))
        add_stored_attestations(join, graph_get_root(join->graph)->descriptor);
    for (guint i = 0; i < images->len; i++) {
        g_ptr_array_add(join->images, image_share(images->pdata[i]));
        if (is_stored(address, found))
            add_stored_referrers(join, address, images->pdata[i]);
    }
    return true;
}

static bool add_source(Join *join, const char *text, bool is_alone, GError **error)
{
    g_autoptr(Address) address = address_parse(text, NULL, error);
    /* The store may have the same image, but not what was attached to it elsewhere. */
    if (address && address->reference && *address->reference->digest.text &&
        !g_str_equal(address->reference->host, "localhost"))
        address->kind = ADDRESS_REGISTRY;
    Image *found = address ? locate_image(join->host, address, PLATFORM_ANY, error) : NULL;
    g_ptr_array_add(join->sources, found);
    if (found && json_get_text(found->annotations, CACHE_FORMAT_ANNOTATION))
        return error_set(error, ERROR_USAGE, "'%s' is a cache, and not an image", text);
    if (found && found->index_bytes && is_alone)
        return take_whole(join, address, found, error);
    if (found && found->index_bytes)
        progress_note(
            "%s gives its images, but not what annotates its index or is attached to that", text);
    g_autoptr(GPtrArray) images = found ? index_list_images(found, error) : NULL;
    for (guint i = 0; images && i < images->len; i++) {
        Image *image = images->pdata[i];
        g_ptr_array_add(join->images, image_share(image));
        g_autoptr(Graph) graph = graph_load(image->manifest_bytes, image->blobs, false, error);
        Attachments *attachments = graph ? attachments_find(address, found, graph, error) : NULL;
        if (!attachments)
            return false;
        g_ptr_array_add(join->attachments, attachments);
        if (is_stored(address, found))
            add_stored_referrers(join, address, image);
    }
    return images != NULL;
}

static bool start_sending(const Join *join, const Image *image, GError **error)
{
    const Store *store = join->host->store;
    bool ok = store_add_bytes(store, image->manifest_bytes, error) &&
              store_add_bytes(store, image->config_bytes, error);
    for (guint i = 0; ok && i < image->layers->len; i++)
        ok = publisher_add_blob(join->publisher, image->layers->pdata[i], image->blobs, error);
    return ok;
}

static bool send_index(Join *join, GError **error)
{
    g_autoptr(GBytes) index = join->graph ? NULL : index_assemble(join->images, NULL, error);
    bool ok = (index || join->graph) && publisher_check_tags(join->publisher, false, error);
    for (guint i = 0; ok && i < join->images->len; i++)
        ok = start_sending(join, join->images->pdata[i], error);
    g_autoptr(BlobSource) stored = store_blob_source_new(join->host->store);
    if (ok && index)
        ok = (join->graph = graph_load(index, stored, false, error)) != NULL;
    uint64_t pushed_bytes;
    ok = ok && publisher_finish_graph(join->publisher, join->graph, join->images->pdata[0],
                                      &pushed_bytes, error);
    for (guint i = 0; ok && i < join->attachments->len; i++)
        ok = attachments_publish(join->attachments->pdata[i], join->publisher, error);
    return ok;
}

bool cmd_join(Cli *cli, GError **error)
{
    GStrv tags = NULL;
    cli_add_flags(cli,
                  FLAGS(FLAG_LIST("tag", 't', &tags, "REF", "Push the index under this name")));
    cli_add_upload_flags(cli);
    g_auto(Join) join = { &cli->host, g_ptr_array_new_with_free_func((GDestroyNotify)address_free),
                          g_ptr_array_new_with_free_func((GDestroyNotify)image_free),
                          g_ptr_array_new_with_free_func((GDestroyNotify)image_free),
                          g_ptr_array_new_with_free_func((GDestroyNotify)attachments_free) };
    if (!cli_parse(cli, 1, G_MAXUINT, error) || !add_destinations(&join, tags, error) ||
        !cli_open_host(cli, HOST_BLOBS, error) ||
        !(join.publisher = publisher_new(join.host, join.destinations, error)))
        return false;
    progress_step("join as %s", *tags);
    for (char **text = cli->arguments; *text; text++) {
        if (!add_source(&join, *text, cli->argument_count == 1, error))
            return false;
    }
    if (!send_index(&join, error))
        return false;
    Digest digest = graph_get_root(join.graph)->descriptor->digest;
    report_transfer(cli, *tags, join.images->pdata[0],
                    ((Address *)join.destinations->pdata[0])->reference, &digest);
    json_object_set_new(cli->result, "digest", json_string(digest.text));
    json_object_set_new(cli->result, "platforms", images_list_platforms(join.images));
    return true;
}
