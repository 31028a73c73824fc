#include "builder/pull/names.h"

#include "builder/store/remote.h"

static bool has_no_registry(const Reference *reference)
{
    return g_str_equal(reference->host, "localhost");
}

bool name_is_local(const Store *store, const Reference *reference, const Tag *tag)
{
    if (tag->authority != TAG_UNKNOWN)
        return tag->authority == TAG_LOCAL;
    /* Each pull and push of 0.1.0 noted the repository as an origin of the manifest. */
    g_auto(GStrv) origins =
        remote_list_repositories(store, &(Descriptor){ .digest = tag->manifest });
    g_autofree char *repository = reference_dup_repository(reference);
    return has_no_registry(reference) || !g_strv_contains((const char *const *)origins, repository);
}

void name_note_push(const Store *store, const Reference *reference, const Digest *digest)
{
    name_remember(store, reference, digest);
    g_autofree char *name = reference_to_text(reference);
    Tag tag;
    if (has_no_registry(reference) || !tag_load(store, name, &tag, NULL) ||
        tag.authority == TAG_REGISTRY)
        return;
    if (!digest_equal(&tag.manifest, digest)) {
        if (name_is_local(store, reference, &tag))
            progress_warn(
                "here, %s still means the image that was never pushed; 'cukiln rm %s' ends that",
                name, name);
        return;
    }
    g_autoptr(GError) failure = NULL;
    if (!tag_write(store, name, &(Tag){ *digest, TAG_REGISTRY }, &failure))
        progress_warn("here, %s will not follow the registry: %s", name, failure->message);
}

static Digest key_of_name(const Reference *reference)
{
    g_autofree char *name = reference_to_text(reference);
    return digest_of_data(name, strlen(name));
}

void name_remember(const Store *store, const Reference *reference, const Digest *digest)
{
    Digest key = key_of_name(reference), known;
    if (*reference->digest.text ||
        (name_recall(store, reference, &known) && digest_equal(&known, digest)))
        return;
    json_auto_t *record = json_pack("{s:s}", "digest", digest->text);
    store_write_record(store, RECORDS_NAMES, &key, record, NULL);
}

bool name_recall(const Store *store, const Reference *reference, Digest *digest)
{
    Digest key = key_of_name(reference);
    json_auto_t *record = store_read_record(store, RECORDS_NAMES, &key);
    return digest_parse(json_get_text(record, "digest"), digest, NULL);
}
