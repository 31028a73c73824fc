#include "builder/install/conda/order.h"

#include <string.h>

#include "builder/install/conda/existing.h"
#include "builder/install/conda/records.h"
#include "support/text.h"

/* One of the packages that own a path. */
typedef struct Owner {
    const char *name;
    char *sha256;
    struct Owner *older;
} Owner;

static void owner_free(void *data)
{
    Owner *owner = data;
    if (!owner)
        return;
    owner_free(owner->older);
    g_free(owner->sha256);
    g_free(owner);
}

static void add_cached(const CondaSession *session, const json_t *all, json_t *records)
{
    g_autoptr(GPtrArray) present = conda_list_packages(session);
    for (guint i = 0; i < present->len; i++) {
        const Package *package = present->pdata[i];
        if (!pins_have(all, package->name) || pins_have(records, package->name))
            continue;
        json_t *needs = json_array();
        for (guint j = 0; j < package->requirements->len; j++)
            json_array_append_new(needs, json_text(package->requirements->pdata[j]));
        json_object_set_new(pins_add(records, package->name, package->version), "depends", needs);
    }
}

static int compare_ages(const void *a, const void *b)
{
    const json_t *left = *(json_t *const *)a, *right = *(json_t *const *)b;
    json_int_t one = json_get_integer(left, "timestamp");
    json_int_t other = json_get_integer(right, "timestamp");
    return one != other ? (one > other) - (one < other)
                        : strcmp(pin_of(left).name, pin_of(right).name);
}

/* Adds the package to `owners`, and names those before it that put other content at its paths. */
static GPtrArray *claim_paths(const CondaSession *session, Pin record, GHashTable *owners)
{
    g_autofree char *file =
        g_build_filename(json_get_text(record.json, "folder"), "info/paths.json", NULL);
    g_autofree char *text = rootfs_read_text(session->rootfs, file, NULL);
    json_auto_t *listing = text ? json_parse(text, strlen(text), NULL) : NULL;
    GPtrArray *rivals = text_array_new();
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(listing, "paths"), i, entry) {
        const char *path = json_get_text(entry, "_path") ?: "";
        Owner *owner = g_new0(Owner, 1);
        *owner = (Owner){ record.name, g_strdup(json_get_text(entry, "sha256")) };
        g_autofree char *key = NULL;
        g_hash_table_steal_extended(owners, path, (void **)&key, (void **)&owner->older);
        for (const Owner *older = owner->older; older; older = older->older) {
            if (!owner->sha256 || g_strcmp0(owner->sha256, older->sha256) != 0)
                text_array_add_once(rivals, older->name);
        }
        g_hash_table_insert(owners, g_strdup(path), owner);
    }
    return rivals;
}

/* As if it depended on the rival, unless the rival depends on it. */
static void put_after(const json_t *records, Pin record, const char *rival)
{
    json_auto_t *needed = conda_records_closure(records, STRINGS(rival));
    if (pins_have(needed, record.name))
        return;
    if (!json_is_array(json_object_get(record.json, "depends")))
        json_object_set_new(record.json, "depends", json_array());
    json_array_append_new(json_object_get(record.json, "depends"), json_text(rival));
}

static void settle_clashes(const CondaSession *session, const json_t *records)
{
    g_autoptr(GPtrArray) by_age = g_ptr_array_new();
    PINS_FOR_EACH (record, records) {
        if (json_get_text(record.json, "folder"))
            g_ptr_array_add(by_age, record.json);
    }
    g_ptr_array_sort(by_age, compare_ages);
    g_autoptr(GHashTable) owners =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, owner_free);
    for (guint i = 0; i < by_age->len; i++) {
        Pin record = pin_of(by_age->pdata[i]);
        g_autoptr(GPtrArray) rivals = claim_paths(session, record, owners);
        for (guint j = 0; j < rivals->len; j++)
            put_after(records, record, rivals->pdata[j]);
    }
}

json_t *conda_order_packages(const CondaSession *session, const json_t *all, const json_t *fetched)
{
    json_auto_t *records = json_deep_copy(fetched);
    size_t count = json_array_size(fetched);
    if (count > 1 && count < json_array_size(all))
        add_cached(session, all, records);
    if (count > 1)
        settle_clashes(session, records);
    g_auto(GStrv) names = conda_records_dup_names(all);
    return conda_records_closure(records, (const char *const *)names);
}
