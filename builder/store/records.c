/* The kinds of record, and how a record is stored. */
#include "builder/store/store.h"

#include <stdio.h>

#include "builder/store/placeholders.h"
#include "support/file.h"
#include "support/text.h"

static bool step_is_valid(G_GNUC_UNUSED const Digest *key, json_t *record)
{
    const char *tree = json_get_text(record, "tree");
    const json_t *env = json_object_get(record, "env");
    g_auto(GStrv) settings = json_to_strv(env);
    Digest id;
    return tree && (!*tree || (digest_parse(tree, &id, NULL) && tree_id_is_fresh(&id))) &&
           (!env || json_is_null(env) ||
            (json_is_array(env) && g_strv_length(settings) == json_array_size(env)));
}

static bool layer_is_valid(G_GNUC_UNUSED const Digest *key, json_t *record)
{
    g_autoptr(Descriptor) blob = descriptor_from_json(json_object_get(record, "blob"), NULL);
    Digest diff_id;
    return blob && digest_parse(json_get_text(record, "diff_id"), &diff_id, NULL) &&
           g_strv_contains(STRINGS(MEDIA_OCI_LAYER_GZIP, MEDIA_OCI_LAYER_ZSTD), blob->media_type);
}

/* Under the ID of a base's tree, the layers would come to stand for that base. */
static bool packings_are_valid(const Digest *key, json_t *record)
{
    const char *packing;
    json_t *layers, *layer;
    json_object_foreach (record, packing, layers) {
        size_t i;
        json_array_foreach (layers, i, layer) {
            if (!layer_is_valid(key, layer))
                return false;
        }
    }
    return tree_id_is_fresh(key);
}

/* scan_from_record() checks the rest, if the scan is ever needed. */
static bool scan_is_valid(G_GNUC_UNUSED const Digest *key, json_t *record)
{
    return json_get_text(record, "scan");
}

static bool import_is_valid(G_GNUC_UNUSED const Digest *key, json_t *record)
{
    return json_get_text(record, "fingerprint") &&
           json_is_object(json_object_get(record, "output"));
}

const RecordRules record_rules[RECORD_KIND_COUNT] = {
    [RECORDS_LAYERS] = { "layers", NEEDS_PACKING, TRAVELS_WITH_TREE, packings_are_valid },
    [RECORDS_PARTS] = { "parts", NEEDS_BLOB, TRAVELS_WITH_BLOB, layer_is_valid },
    [RECORDS_EXCERPTS] = { "excerpts", NEEDS_BLOB, TRAVELS_IF_USED, layer_is_valid },
    [RECORDS_SCANS] = { "scans", NEEDS_NOTHING, TRAVELS_WITH_TREE, scan_is_valid,
                        .is_large = true },
    [RECORDS_IMPORTS] = { "imports", NEEDS_NOTHING, TRAVELS_IF_USED, import_is_valid },
    [RECORDS_STEPS] = { "steps", NEEDS_TREE, TRAVELS_IF_USED, step_is_valid },
    [RECORDS_PACKAGES] = { "packages", NEEDS_TREE },
    [RECORDS_PACKED] = { "packed", NEEDS_TREE },
    [RECORDS_STACKS] = { "stacks", NEEDS_TREE },
    [RECORDS_SLIM_FILES] = { "slim-files", NEEDS_TREE },
    [RECORDS_SLIM_BASES] = { "slim-bases", NEEDS_NOTHING },
    [RECORDS_FILES] = { "files", NEEDS_NOTHING },
    [RECORDS_FOLDERS] = { "folders", NEEDS_BLOB },
    [RECORDS_WEIGHTS] = { "weights", NEEDS_BLOB },
    [RECORDS_MODELS] = { "models", NEEDS_NOTHING },
    [RECORDS_NAMES] = { "names", NEEDS_NOTHING },
    [RECORDS_SUSPECTS] = { "suspects", NEEDS_NOTHING },
    [RECORDS_VERDICTS] = { "verdicts", NEEDS_NOTHING, .is_large = true },
    [RECORDS_ORIGINS] = { "origins", NEEDS_TAG },
    [RECORDS_SBOMS] = { "sboms", NEEDS_TAG },
    [RECORDS_ATTESTATIONS] = { "attestations", NEEDS_TAG },
};

const RecordRules *record_rules_find(const char *name)
{
    for (RecordKind kind = 0; kind < RECORD_KIND_COUNT; kind++) {
        if (g_strcmp0(record_rules[kind].name, name) == 0)
            return &record_rules[kind];
    }
    return NULL;
}

char *store_dup_record_path(const Store *store, RecordKind kind, const Digest *key)
{
    g_autofree char *name =
        g_build_filename("records", record_rules[kind].name, digest_get_hex(key), NULL);
    return store_dup_path(store, name);
}

/* A record is a line of JSON. The digest after it catches damage that would still parse. */
json_t *store_peek_at_record(const char *path)
{
    g_autoptr(GBytes) bytes = file_read(AT_FDCWD, path, GIB, NULL);
    if (!bytes)
        return NULL;
    const char *text = g_bytes_get_data(bytes, NULL), *end = strchrnul(text, '\n');
    size_t length = (size_t)(end - text);
    if (*end && !g_str_equal(end + 1, digest_of_data(text, length).text))
        return NULL;
    return json_parse(text, length, NULL);
}

json_t *store_read_record(const Store *store, RecordKind kind, const Digest *key)
{
    g_autofree char *path = store_dup_record_path(store, kind, key);
    json_t *record = store_peek_at_record(path);
    if (record)
        path_touch(path);
    return record;
}

bool store_write_record(const Store *store, RecordKind kind, const Digest *key,
                        const json_t *record, GError **error)
{
    if (!placeholders_check(store, error))
        return false;
    g_autofree char *folder =
        g_build_filename(store_get_write_dir(store), "records", record_rules[kind].name, NULL);
    g_autofree char *path = g_build_filename(folder, digest_get_hex(key), NULL);
    g_autoptr(GBytes) bytes = json_to_bytes(record);
    g_autofree char *text =
        g_strconcat(g_bytes_get_data(bytes, NULL), "\n", digest_of_bytes(bytes).text, NULL);
    /* No fsync: it would wait for the gigabytes that a step just wrote, and this is a cache. */
    g_autoptr(TempDir) temp = temp_dir_new(store_get_blob_temp_dir(store), error);
    g_autofree char *draft = temp ? g_build_filename(temp, "record", NULL) : NULL;
    if (!temp || !directory_make(folder, error) ||
        !file_write(AT_FDCWD, draft, text, strlen(text), 0644, error))
        return false;
    return rename(draft, path) == 0 || error_errno(error, "cannot write '%s'", path);
}
