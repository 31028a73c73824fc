#include "image/referrer.h"

#include "image/manifest.h"

#define MEDIA_EMPTY "application/vnd.oci.empty.v1+json"

Referrer *referrer_new(const Descriptor *subject, const char *type, GBytes *content,
                       json_t *annotations)
{
    Referrer *referrer = g_new0(Referrer, 1);
    referrer->subject = subject->digest;
    referrer->config_bytes = g_bytes_new_static("{}", strlen("{}"));
    referrer->config_blob = descriptor_of_bytes(MEDIA_EMPTY, referrer->config_bytes);
    referrer->content_bytes = g_bytes_ref(content);
    referrer->content_blob = descriptor_of_bytes(type, content);
    json_auto_t *manifest = json_pack(
        "{s:i, s:s, s:s, s:o, s:[o], s:o}", "schemaVersion", 2, "mediaType", MEDIA_OCI_MANIFEST,
        "artifactType", type, "config", descriptor_to_json(referrer->config_blob), "layers",
        descriptor_to_json(referrer->content_blob), "subject", descriptor_to_json(subject));
    if (annotations)
        json_object_set(manifest, "annotations", annotations);
    referrer->manifest_bytes = json_to_bytes(manifest);
    referrer->manifest = descriptor_of_bytes(MEDIA_OCI_MANIFEST, referrer->manifest_bytes);
    return referrer;
}

void referrer_free(Referrer *referrer)
{
    if (!referrer)
        return;
    descriptor_free(referrer->manifest);
    g_bytes_unref(referrer->manifest_bytes);
    descriptor_free(referrer->config_blob);
    g_bytes_unref(referrer->config_bytes);
    descriptor_free(referrer->content_blob);
    g_bytes_unref(referrer->content_bytes);
    g_free(referrer);
}

char *referrers_dup_tag(const Digest *subject)
{
    return g_strdelimit(g_strdup(subject->text), ":", '-');
}

bool referrers_is_tag(const char *tag)
{
    return g_regex_match_simple("^sha256-[0-9a-f]{64}\\z", tag, G_REGEX_RAW, 0);
}

bool referrers_add(json_t *index, GBytes *manifest_bytes)
{
    json_auto_t *manifest = manifest_parse(manifest_bytes, NULL);
    g_autoptr(Descriptor) added =
        descriptor_of_bytes(json_get_text(manifest, "mediaType"), manifest_bytes);
    json_t *entries = json_object_get(index, "manifests"), *entry;
    size_t i;
    json_array_foreach (entries, i, entry) {
        if (g_strcmp0(json_get_text(entry, "digest"), added->digest.text) == 0)
            return false;
    }
    const char *type = json_get_text(manifest, "artifactType");
    if (!type || !*type)
        type = json_get_text(json_object_get(manifest, "config"), "mediaType");
    added->annotations = json_incref(json_object_get(manifest, "annotations"));
    entry = descriptor_to_json(added);
    json_object_set_new(entry, "artifactType", json_text(type));
    json_array_append_new(entries, entry);
    return true;
}

static GBytes *read_content(const json_t *manifest, BlobSource *blobs, GError **error)
{
    g_autoptr(Descriptor) blob =
        descriptor_from_json(json_array_get(json_object_get(manifest, "layers"), 0), error);
    if (!blob)
        return NULL;
    if (blob->size > LARGEST_REFERRER) {
        error_set(error, ERROR_FAILED, "it is %s, over the limit of %s",
                  size_format(blob->size).text, size_format(LARGEST_REFERRER).text);
        return NULL;
    }
    return blob_source_read_bytes(blobs, blob, error);
}

GBytes *referrers_read_content(const json_t *entries, BlobSource *blobs, const Digest *subject,
                               const char *type, GError **error)
{
    for (size_t i = json_array_size(entries); i-- > 0;) {
        const json_t *entry = json_array_get(entries, i);
        if (g_strcmp0(json_get_text(entry, "artifactType"), type) != 0)
            continue;
        json_auto_t *manifest = manifest_read_entry(entry, blobs, error);
        if (!manifest)
            return NULL;
        const json_t *named = json_object_get(manifest, "subject");
        if (g_strcmp0(json_get_text(named, "digest"), subject->text) == 0)
            return read_content(manifest, blobs, error);
    }
    error_set(error, ERROR_NOT_FOUND, "no %s is attached to %s", type, subject->text);
    return NULL;
}
