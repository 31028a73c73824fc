#include "image/layout.h"

#include "image/bundle.h"
#include "image/manifest.h"
#include "image/reference.h"
#include "image/referrer.h"
#include "support/text.h"

#define TAG_ANNOTATION "org.opencontainers.image.ref.name"

static const char *tag_of_entry(const json_t *entry)
{
    return json_get_text(json_object_get(entry, "annotations"), TAG_ANNOTATION);
}

json_t *layout_index_new(void)
{
    return json_pack("{s:i, s:s, s:[]}", "schemaVersion", 2, "mediaType", MEDIA_OCI_INDEX,
                     "manifests");
}

json_t *layout_index_read(BlobSource *bundle, GError **error)
{
    g_autoptr(GBytes) bytes = bundle_read_document(bundle, LAYOUT_INDEX, error);
    if (!bytes) {
        error_hint(error, "is it an OCI layout? What 'docker save' writes is a docker-archive:");
        return NULL;
    }
    json_auto_t *index = manifest_parse(bytes, error);
    if (index && media_is_index(json_get_text(index, "mediaType")))
        return g_steal_pointer(&index);
    if (index)
        error_set(error, ERROR_FAILED, "it is not an index");
    error_wrap(error, LAYOUT_INDEX);
    return NULL;
}

/* Leaves in the index only the entries that have the tag, or only those that lack it. */
static void filter_entries(json_t *index, const char *tag, bool keep_tagged)
{
    json_t *kept = json_array(), *entry;
    size_t i;
    json_array_foreach (json_object_get(index, "manifests"), i, entry) {
        if ((g_strcmp0(tag_of_entry(entry), tag) == 0) == keep_tagged)
            json_array_append(kept, entry);
    }
    json_object_set_new(index, "manifests", kept);
}

static GStrv list_tags(const json_t *index)
{
    GStrv tags = NULL;
    strv_extend(&tags, NULL);
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(index, "manifests"), i, entry) {
        const char *tag = tag_of_entry(entry);
        if (tag && !g_strv_contains((const char *const *)tags, tag))
            strv_append(&tags, tag);
    }
    return tags;
}

static void drop_referrers(json_t *index)
{
    json_t *entries = json_object_get(index, "manifests");
    for (size_t i = json_array_size(entries); i-- > 0;) {
        if (referrers_is_tag(tag_of_entry(json_array_get(entries, i)) ?: ""))
            json_array_remove(entries, i);
    }
}

static bool narrow_to_tag(json_t *index, const char *tag, GError **error)
{
    if (!tag || !referrers_is_tag(tag))
        drop_referrers(index);
    g_auto(GStrv) tags = list_tags(index);
    if (!tag && !*tags)
        return true;
    /* Entries with no tag beside it are what that tag named before. */
    tag = tag || tags[1] ? tag : tags[0];
    filter_entries(index, tag ?: DEFAULT_TAG, true);
    if (json_array_size(json_object_get(index, "manifests")))
        return true;
    if (tag)
        error_set(error, ERROR_NOT_FOUND, "it has no tag '%s'", tag);
    else
        error_set(error, ERROR_USAGE, "it holds several images");
    g_autofree char *known = g_strjoinv(", ", tags);
    return *tags && error_hint(error, "end the address with :TAG, one of %.300s", known);
}

static GBytes *read_pinned_manifest(BlobSource *bundle, const char *pin, GError **error)
{
    g_autofree char *name = g_strconcat(BUNDLE_BLOBS, strchr(pin, ':') + 1, NULL);
    g_autoptr(GBytes) bytes = bundle_read_document(bundle, name, error);
    if (!bytes || g_str_equal(digest_of_bytes(bytes).text, pin))
        return g_steal_pointer(&bytes);
    error_set(error, ERROR_DAMAGED, "its %s does not have that digest", name);
    return NULL;
}

static GBytes *read_tagged_manifest(BlobSource *bundle, const char *tag, const Platform *platform,
                                    GError **error)
{
    json_auto_t *index = layout_index_read(bundle, error);
    /* A digest wins over a tag before it, unless the two together are an entry's name. */
    g_autofree char *pin = tag && !layout_index_find(index, tag)
                               ? text_capture(tag, "(?:^|@)(sha256:[0-9a-f]{64})\\z")
                               : NULL;
    if (index && pin)
        return read_pinned_manifest(bundle, pin, error);
    if (!index || !narrow_to_tag(index, tag, error))
        return NULL;
    /* Several entries under one tag are its platforms. */
    g_autoptr(GBytes) all = json_to_bytes(index);
    if (platform && !*platform->os && json_array_size(json_object_get(index, "manifests")) > 1 &&
        index_has_several_images(all, bundle))
        return g_steal_pointer(&all);
    const json_t *entries = json_object_get(index, "manifests");
    g_autoptr(Descriptor) entry = json_array_size(entries) == 1
                                      ? descriptor_from_json(json_array_get(entries, 0), error)
                                      : index_choose(index, bundle, platform, error);
    return entry ? blob_source_read_document(bundle, entry, error) : NULL;
}

Image *layout_load(BlobSource *bundle, const char *tag, const Platform *platform, GError **error)
{
    g_autoptr(BlobSource) blobs = bundle;
    g_autoptr(GBytes) manifest = read_tagged_manifest(blobs, tag, platform, error);
    return manifest ? image_load(manifest, g_steal_pointer(&blobs), platform, error) : NULL;
}

void layout_index_add(json_t *index, const Descriptor *manifest, const char *tag)
{
    tag = tag ?: DEFAULT_TAG;
    json_t *entry = descriptor_to_json(manifest);
    json_object_set_new(entry, "annotations", json_pack("{s:s}", TAG_ANNOTATION, tag));
    filter_entries(index, tag, false);
    json_array_append_new(json_object_get(index, "manifests"), entry);
}

const json_t *layout_index_find(const json_t *index, const char *tag)
{
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(index, "manifests"), i, entry) {
        if (g_strcmp0(tag_of_entry(entry), tag ?: DEFAULT_TAG) == 0)
            return entry;
    }
    return NULL;
}

json_t *layout_read_referrers(BlobSource *bundle, const Digest *subject, GError **error)
{
    json_auto_t *index = layout_index_read(bundle, error);
    if (!index)
        return NULL;
    g_autofree char *tag = referrers_dup_tag(subject);
    filter_entries(index, tag, true);
    const json_t *entry = json_array_get(json_object_get(index, "manifests"), 0);
    if (!entry)
        return layout_index_new();
    json_auto_t *referrers = manifest_read_entry(entry, bundle, error);
    if (!referrers || json_is_array(json_object_get(referrers, "manifests")))
        return g_steal_pointer(&referrers);
    error_set(error, ERROR_FAILED, "the tag %s holds something other than an index", tag);
    return NULL;
}

json_t *layout_list_referrers(BlobSource *bundle, const Digest *subject, GError **error)
{
    json_auto_t *index = layout_index_read(bundle, error);
    json_auto_t *tagged = index ? layout_read_referrers(bundle, subject, error) : NULL;
    json_t *entries = json_object_get(index, "manifests");
    json_array_extend(entries, json_object_get(tagged, "manifests"));
    return tagged ? json_incref(entries) : NULL;
}
