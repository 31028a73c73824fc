#include "builder/publish/attestations.h"

#include "builder/install/pins.h"
#include "support/text.h"

#define RECORD_FORMAT 1

json_t *attestation_new(json_t *subjects, const char *type, json_t *predicate)
{
    return json_pack("{s:s, s:O, s:s, s:o}", "_type", "https://in-toto.io/Statement/v1", "subject",
                     subjects, "predicateType", type, "predicate", predicate);
}

json_t *attestation_describe_digest(const Digest *digest)
{
    return json_pack("{s:s}", "sha256", digest_get_hex(digest));
}

/* SLSA wants a uri or a digest of each. A pip pin may allow several files, and apt's has no hash.
 */
static json_t *describe_package(Pin pin, const char *installer)
{
    const char *type = g_str_equal(installer, "pip")   ? "pypi"
                       : g_str_equal(installer, "apt") ? "deb"
                       : g_str_equal(installer, "r")   ? "cran"
                                                       : installer;
    g_autofree char *name = g_uri_escape_string(pin.name, NULL, FALSE),
                    *version = g_uri_escape_string(pin.version, NULL, FALSE);
    const json_t *hashes = json_object_get(pin.json, "sha256");
    const char *only =
        json_string_value(json_array_size(hashes) == 1 ? json_array_get(hashes, 0) : hashes);
    return json_pack("{s:o, s:o*, s:{s:O*, s:s*}}", "uri",
                     json_sprintf("pkg:%s/%s@%s", type, name, version), "digest",
                     only ? json_pack("{s:s}", "sha256", only) : NULL, "annotations", "sha256",
                     json_array_size(hashes) > 1 ? hashes : NULL, "build", pin.build);
}

static void add_dependency(json_t *dependencies, json_t *dependency, const Lock *lock,
                           const char *platform)
{
    json_object_update_new(json_ensure_object(dependency, "annotations"),
                           json_pack("{s:s, s:s*}", "platform", platform, "stage", lock->stage));
    json_array_append_new(dependencies, dependency);
}

static void add_model(json_t *dependencies, const json_t *model, const Lock *lock,
                      const char *platform)
{
    const char *revision = json_get_text(model, "revision");
    const char *hash = json_get_text(json_array_get(json_object_get(model, "files"), 0), "sha256");
    add_dependency(dependencies,
                   json_pack("{s:s*, s:s*, s:{s:s*}}", "name", json_get_text(model, "name"), "uri",
                             json_get_text(model, "from"), "digest",
                             revision ? "gitCommit" : "sha256", revision ?: hash),
                   lock, platform);
}

void attestation_add_dependencies(json_t *dependencies, const Lock *lock, const char *platform)
{
    if (*lock->base_digest.text)
        add_dependency(
            dependencies,
            json_pack("{s:o, s:o}", "name",
                      json_text(text_matches(lock->base, "^(oci|oci-archive|docker-archive):")
                                    ? "base"
                                    : lock->base),
                      "digest", attestation_describe_digest(&lock->base_digest)),
            lock, platform);
    for (guint i = 0; i < lock->steps->len; i++) {
        const LockedStep *step = lock->steps->pdata[i];
        PINS_FOR_EACH (pin, step->pins) {
            if (!pin.removed)
                add_dependency(
                    dependencies,
                    describe_package(pin, json_get_text(pin.json, "installer") ?: step->installer),
                    lock, platform);
        }
    }
    for (size_t i = 0; i < json_array_size(lock->models); i++)
        add_model(dependencies, json_array_get(lock->models, i), lock, platform);
    for (guint i = 0; i < lock->stages->len; i++)
        attestation_add_dependencies(dependencies, lock->stages->pdata[i], platform);
}

bool attestations_keep(const Store *store, const Digest *subject, json_t *statements,
                       GError **error)
{
    json_auto_t *record =
        json_pack("{s:i, s:O}", "format", RECORD_FORMAT, "statements", statements);
    return store_write_record(store, RECORDS_ATTESTATIONS, subject, record, error);
}

json_t *attestations_recall(const Store *store, const Digest *subject)
{
    json_auto_t *record = store_read_record(store, RECORDS_ATTESTATIONS, subject);
    return json_get_integer(record, "format") == RECORD_FORMAT
               ? json_incref(json_object_get(record, "statements"))
               : NULL;
}

void attestations_add(Publisher *publisher, const Descriptor *subject, const json_t *statements)
{
    size_t i;
    json_t *statement;
    json_array_foreach (statements, i, statement) {
        g_autoptr(GBytes) content = json_to_bytes(statement);
        json_auto_t *annotations = json_pack("{s:O?}", "in-toto.io/predicate-type",
                                             json_object_get(statement, "predicateType"));
        publisher_add_referrer(publisher,
                               referrer_new(subject, MEDIA_IN_TOTO, content, annotations));
    }
}
