#include "builder/inventory/spdx.h"
#include "builder/publish/attachments.h"
#include "builder/publish/attestations.h"
#include "builder/publish/sbom.h"
#include "builder/pull/locate.h"
#include "builder/pull/names.h"
#include "cmd/commands.h"
#include "cmd/transfer.h"
#include "image/manifest.h"

typedef struct {
    char *platform;
    gboolean sbom, replaces_cache;
    Address *source, *destination;
    Image *found; /* at the source */
    Graph *graph; /* what the destination gets */
    Attachments *attachments;
    Publisher *publisher;
} Push;

static void push_clear(Push *push)
{
    publisher_free(push->publisher);
    attachments_free(push->attachments);
    graph_free(push->graph);
    image_free(push->found);
    address_free(push->source);
    address_free(push->destination);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Push, push_clear)

static bool load_source_tag(const Store *store, const Push *push, Tag *tag, GError **error)
{
    if (push->source->kind != ADDRESS_REFERENCE) {
        error_set(error, ERROR_USAGE, "'%s' needs a destination", push->source->text);
        return error_hint(error, "see 'cukiln push --help'");
    }
    g_autofree char *name = reference_to_text(push->source->reference);
    return tag_load(store, name, tag, error);
}

static bool goes_to_own_name(const Push *push)
{
    if (!push->source->reference || !push->destination->reference)
        return false;
    g_autofree char *from = reference_to_text(push->source->reference);
    g_autofree char *to = reference_to_text(push->destination->reference);
    return g_str_equal(from, to);
}

/* What was pulled or pushed before may fill a tag that is gone, but not turn back one that moved.
 */
static bool choose_between_store_and_registry(Host *host, Push *push, const Tag *tag,
                                              GError **error)
{
    push->source->kind = ADDRESS_REGISTRY;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Image) now = locate_image(host, push->source, PLATFORM_ANY, &failure);
    if (error_is(failure, ERROR_NOT_FOUND) || error_is(failure, ERROR_DENIED)) {
        push->source->kind = ADDRESS_REFERENCE;
        host->offline = true;
        return true;
    }
    if (!now)
        return error_take(error, &failure);
    g_autoptr(Graph) graph =
        graph_load(now->index_bytes ?: now->manifest_bytes, now->blobs, false, error);
    if (!graph || graph_find(graph, &tag->manifest))
        return graph != NULL;
    error_set(error, ERROR_USAGE,
              "'%s' has moved to %s since the store's image was pulled or pushed",
              push->source->text, now->pin.text);
    return error_hint(error, "to put the older image back, run: cukiln push %s %s",
                      tag->manifest.text, push->source->text);
}

static bool refuse_to_drop_platforms(const Push *push, const char *reason, GError **error)
{
    error_set(error, ERROR_USAGE, "'%s' is for several platforms, and %s", push->source->text,
              reason);
    return error_hint(error, "choose one with --platform, or copy all from where they are to a "
                             "registry, oci:DIR or oci-archive:FILE");
}

static bool find_source(Cli *cli, Push *push, GError **error)
{
    Host *host = &cli->host;
    Tag tag = { 0 };
    /* With no destination, only an image in the store has anywhere to go. */
    bool is_stored =
        load_source_tag(host->store, push, &tag, cli->argument_count == 1 ? error : NULL);
    if (!is_stored && cli->argument_count == 1)
        return false;
    if (is_stored && goes_to_own_name(push) &&
        !name_is_local(host->store, push->source->reference, &tag) &&
        !choose_between_store_and_registry(host, push, &tag, error))
        return false;
    push->found = push->platform ? locate_for_platform(host, push->source, push->platform, error)
                                 : locate_image(host, push->source, PLATFORM_ANY, error);
    if (!push->found || push->platform || locate_get_repository(push->found))
        return push->found != NULL;
    return !tag.is_partial || refuse_to_drop_platforms(push, "the store has only one", error);
}

/* skopeo and umoci refuse Docker's manifests in a layout. Registries get the image unchanged. */
static bool load_graph(Push *push, GError **error)
{
    const Image *found = push->found;
    GBytes *index = push->platform ? NULL : found->index_bytes;
    if (index && push->destination->kind == ADDRESS_DOCKER_ARCHIVE) {
        if (index_has_several_images(index, found->blobs))
            return refuse_to_drop_platforms(push, "a docker-archive: holds one", error);
        progress_note("a docker-archive: holds the image, but not its index");
        index = NULL;
    }
    push->graph = graph_load(index ?: found->manifest_bytes, found->blobs,
                             !push->destination->reference, error);
    if (!push->graph) {
        error_wrap(error, "cannot read all of '%s'", push->source->text);
        return index && error_hint(error, "--platform copies one platform only");
    }
    const GraphManifest *root = graph_get_root(push->graph);
    if (!digest_equal(&root->original, &root->descriptor->digest))
        progress_note("converting Docker's manifest to OCI's, which changes the digest");
    return true;
}

static Image *load_from_graph(const Push *push, const GraphManifest *manifest, GError **error)
{
    return image_load(manifest->bytes, graph_blob_source_new(push->graph, push->found->blobs),
                      PLATFORM_ANY, error);
}

/* Gives an image its SBOM, unless one came along with it. `digest` stays empty if it has none. */
static bool send_sbom(const Host *host, const Push *push, const Image *image, Digest *digest,
                      GError **error)
{
    const Digest *carried =
        attachments_get_file(push->attachments, &image->manifest->digest, MEDIA_SPDX);
    g_autoptr(GBytes) sbom = push->sbom ? sbom_find_or_make(host, push->source, image, error)
                             : carried  ? NULL
                                        : sbom_find_nearby(host, push->source, image);
    *digest = sbom ? digest_of_bytes(sbom) : carried ? *carried : (Digest){ "" };
    if (!sbom)
        return !push->sbom;
    return (carried && digest_equal(carried, digest)) ||
           sbom_publish(push->publisher, image, sbom, error);
}

/* Adds to the result, which describes the image `shown`. */
static bool send_sboms(Cli *cli, const Push *push, const Image *shown, GError **error)
{
    json_t *platforms = json_array();
    json_object_set_new(cli->result, "platforms", platforms);
    for (guint i = 0; i < push->graph->manifests->len; i++) {
        const GraphManifest *manifest = push->graph->manifests->pdata[i];
        if (!manifest->is_image)
            continue;
        g_autoptr(Image) image = load_from_graph(push, manifest, error);
        Digest sbom;
        if (!image || !send_sbom(&cli->host, push, image, &sbom, error))
            return false;
        Platform platform = platform_from_json(image->config);
        g_autofree char *text = platform_to_text(&platform);
        json_array_append_new(platforms, json_text(text));
        if (digest_equal(&image->manifest->digest, &shown->manifest->digest))
            json_object_set_new(cli->result, "sbom", json_text(*sbom.text ? sbom.text : NULL));
    }
    return true;
}

static bool send_all(Cli *cli, Push *push, GError **error)
{
    g_autoptr(GPtrArray) destinations = g_ptr_array_new();
    g_ptr_array_add(destinations, push->destination);
    /* The config of a rootfs: exists only in memory. */
    if (!store_add_bytes(cli->host.store, push->found->config_bytes, error))
        return false;
    g_autoptr(Image) image = load_from_graph(push, graph_get_root(push->graph), error);
    if (!image || !(push->publisher = publisher_new(&cli->host, destinations, error)))
        return false;
    if (!g_str_has_prefix(push->source->text, "sha256:"))
        publisher_set_name(push->publisher, push->source->reference);

    bool is_cache = json_get_text(image->annotations, CACHE_FORMAT_ANNOTATION);
    const Descriptor *root = graph_get_root(push->graph)->descriptor;
    json_auto_t *statements = locate_get_repository(push->found)
                                  ? NULL
                                  : attestations_recall(cli->host.store, &root->digest);
    attestations_add(push->publisher, root, statements);
    uint64_t pushed_bytes;
    if (((is_cache || !push->replaces_cache) &&
         !publisher_check_tags(push->publisher, is_cache, error)) ||
        !(push->attachments = attachments_find(push->source, push->found, push->graph, error)) ||
        !publisher_finish_graph(push->publisher, push->graph, image, &pushed_bytes, error) ||
        !attachments_publish(push->attachments, push->publisher, error))
        return false;

    report_transfer(cli, push->destination->text, image, push->destination->reference, &image->pin);
    json_object_set_new(cli->result, "pushed_bytes", json_integer((json_int_t)pushed_bytes));
    return send_sboms(cli, push, image, error);
}

bool cmd_push(Cli *cli, GError **error)
{
    g_auto(Push) push = { 0 };
    cli_add_flags(cli,
                  FLAGS(FLAG_VALUE("platform", 0, &push.platform, "PLATFORM",
                                   "Copy only the image for this one: linux/arm64"),
                        FLAG_SWITCH("sbom", 0, &push.sbom, "Attach its SBOM, or else a new one"),
                        REPLACE_CACHE_FLAG(&push.replaces_cache)));
    cli_add_upload_flags(cli);
    if (!cli_parse(cli, 1, 2, error) ||
        !(push.source = address_parse(cli->arguments[0], NULL, error)) ||
        !(push.destination = address_parse(cli->arguments[cli->argument_count - 1], NULL, error)) ||
        (cli->argument_count == 2 && !destination_check(push.destination, true, error)) ||
        !open_host_for_source(cli, push.source, error))
        return false;

    progress_step("push %s", push.destination->text);
    return find_source(cli, &push, error) && load_graph(&push, error) &&
           send_all(cli, &push, error);
}
