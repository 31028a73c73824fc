/* What changed between two descriptions, and what that costs a node. */
#include "builder/cuda/target.h"
#include "builder/inspect/inspect.h"
#include "support/text.h"

static GPtrArray *list_keys_of_both(json_t *old, json_t *new)
{
    json_auto_t *both = json_copy(old);
    json_object_update(both, new);
    GPtrArray *keys = text_array_new();
    const char *key;
    json_t *value;
    json_object_foreach (both, key, value)
        g_ptr_array_add(keys, g_strdup(key));
    text_array_sort(keys);
    return keys;
}

/* Consumes two objects. Gives {name, from, to} for each member that differs. */
static json_t *compare_members(json_t *old, json_t *new)
{
    g_autoptr(GPtrArray) keys = list_keys_of_both(old, new);
    json_t *changes = json_array();
    for (guint i = 0; i < keys->len; i++) {
        json_t *from = json_object_get(old, keys->pdata[i]) ?: json_null();
        json_t *to = json_object_get(new, keys->pdata[i]) ?: json_null();
        if (!json_equal(from, to))
            json_array_append_new(changes,
                                  json_pack("{s:s, s:O, s:O}", "name", (char *)keys->pdata[i],
                                            "from", from, "to", to));
    }
    json_decref(old);
    json_decref(new);
    return changes;
}

/*
 * The items of a list by name, and by installer if they have one. The place is left out, since a
 * new version of Python moves every package and changes none.
 */
static json_t *group_by_name(const json_t *items)
{
    json_t *groups = json_object(), *item;
    size_t i;
    json_array_foreach (items, i, item) {
        g_autofree char *key =
            g_strjoin("\t", json_get_text(item, "name"), json_get_text(item, "installer"), NULL);
        if (!json_object_get(groups, key))
            json_object_set_new(groups, key, json_array());
        json_array_append(json_object_get(groups, key), item);
    }
    return groups;
}

/* The distinct values of one field in a group, with commas between; null if there are none. */
static json_t *join_field(const json_t *group, const char *field)
{
    g_autoptr(GPtrArray) values = text_array_new();
    size_t i;
    const json_t *item;
    json_array_foreach (group, i, item) {
        if (json_get_text(item, field))
            text_array_add_once(values, json_get_text(item, field));
    }
    text_array_sort(values);
    g_autofree char *text = text_array_join(values, ", ");
    return json_text(values->len ? text : NULL);
}

static json_int_t sum_sizes(const json_t *items)
{
    json_int_t size = 0;
    size_t i;
    const json_t *item;
    json_array_foreach (items, i, item)
        size += json_get_integer(item, "size");
    return size;
}

static bool members_differ(const json_t *change, const char *first, const char *second)
{
    return !json_equal(json_object_get(change, first), json_object_get(change, second));
}

static json_t *compare_packages(const json_t *old, const json_t *new)
{
    json_auto_t *before = group_by_name(json_object_get(old, "packages"));
    json_auto_t *after = group_by_name(json_object_get(new, "packages"));
    g_autoptr(GPtrArray) keys = list_keys_of_both(before, after);
    json_t *changes = json_array();
    for (guint i = 0; i < keys->len; i++) {
        const json_t *from = json_object_get(before, keys->pdata[i]);
        const json_t *to = json_object_get(after, keys->pdata[i]);
        const json_t *any = json_array_get(to ?: from, 0);
        json_auto_t *change = json_pack(
            "{s:s, s:s, s:o, s:o, s:o, s:o, s:I}", "name", json_get_text(any, "name"), "installer",
            json_get_text(any, "installer"), "from", join_field(from, "version"), "to",
            join_field(to, "version"), "from_build", join_field(from, "build"), "to_build",
            join_field(to, "build"), "growth", sum_sizes(to) - sum_sizes(from));
        if (members_differ(change, "from", "to") ||
            members_differ(change, "from_build", "to_build"))
            json_array_append(changes, change);
    }
    return changes;
}

static json_t *gather_cuda_stack(const json_t *description)
{
    const json_t *serves = json_object_get(description, "serves");
    json_t *stack = json_pack("{s:O?, s:O?}", "CUDA", json_object_get(description, "cuda"),
                              "Oldest driver", json_object_get(serves, "oldest_driver"));
    json_auto_t *groups = group_by_name(json_object_get(description, "software"));
    const char *name;
    json_t *group;
    json_object_foreach (groups, name, group)
        json_object_set_new(stack, name, join_field(group, "version"));
    return stack;
}

static void add_setting(json_t *settings, const char *kind, const char *name, json_t *value)
{
    g_autofree char *key = g_strjoin(" ", kind, name, NULL);
    json_object_set(settings, key, value);
}

static json_t *gather_settings(const json_t *description)
{
    json_t *settings = json_object(), *config = json_object_get(description, "config"), *value;
    for (const char *const *key = STRINGS("platform", "source", "revision"); *key; key++)
        add_setting(settings, *key, NULL, json_object_get(description, *key));
    for (const char *const *key = STRINGS("name", "digest"); *key; key++)
        add_setting(settings, "base", *key,
                    json_object_get(json_object_get(description, "base"), *key));
    add_setting(settings, "target", NULL, json_object_get(description, "target_text"));

    const char *name;
    json_object_foreach (config, name, value) {
        if (!g_strv_contains(STRINGS("Env", "Labels"), name))
            add_setting(settings, name, NULL, value);
    }
    json_object_foreach (json_object_get(config, "Labels"), name, value) {
        if (!g_str_equal(name, TARGET_LABEL))
            add_setting(settings, "label", name, value);
    }
    g_auto(GStrv) env = json_to_strv(json_object_get(config, "Env"));
    for (char **setting = env; *setting; setting++) {
        g_auto(GStrv) parts = g_strsplit(*setting, "=", 2);
        json_auto_t *text = json_text(*parts ? parts[1] : NULL);
        add_setting(settings, "env", *parts, text);
    }
    return settings;
}

static bool is_same_layer(const json_t *old, const json_t *new, size_t index)
{
    const char *key = json_get_text(json_array_get(old, index), "diff_id") ? "diff_id" : "digest";
    return json_equal(json_object_get(json_array_get(old, index), key),
                      json_object_get(json_array_get(new, index), key));
}

/* The layers from `first` on whose blobs are not in `held`, a set that then gains them. */
static json_t *list_layers_to_fetch(const json_t *layers, size_t first, json_t *held)
{
    json_t *wanted = json_array();
    for (size_t i = first; i < json_array_size(layers); i++) {
        json_t *layer = json_array_get(layers, i);
        if (!json_object_get(held, json_get_text(layer, "digest")))
            json_array_append(wanted, layer);
        json_object_set(held, json_get_text(layer, "digest"), json_true());
    }
    return wanted;
}

/*
 * Every runtime keeps the layers that it unpacked, and reuses them up to the first that differs.
 * Above that, only one that also keeps blobs is spared those that it has seen.
 */
json_t *inspect_describe_update(const json_t *old, const json_t *new)
{
    size_t shared = 0;
    while (is_same_layer(old, new, shared))
        shared++;
    json_auto_t *kept_blobs = json_object(), *no_blobs = json_object();
    json_decref(list_layers_to_fetch(old, 0, kept_blobs));
    json_auto_t *least = list_layers_to_fetch(new, shared, kept_blobs);
    json_auto_t *most = list_layers_to_fetch(new, shared, no_blobs);
    return json_pack("{s:I, s:I, s:O, s:I}", "pull_bytes", sum_sizes(least),
                     "pull_bytes_without_blobs", sum_sizes(most), "new_layers", least,
                     "layers_to_unpack", (json_int_t)(json_array_size(new) - shared));
}

static json_t *summarise(const json_t *description)
{
    json_t *summary = json_object();
    for (const char *const *key = STRINGS("image", "digest", "size", "unpacked", "cuda"); *key;
         key++)
        json_object_set(summary, *key, json_object_get(description, *key));
    size_t layers = json_array_size(json_object_get(description, "layers"));
    json_object_set_new(summary, "layer_count", json_integer((json_int_t)layers));
    return summary;
}

json_t *inspect_compare(const json_t *old, const json_t *new)
{
    bool is_quick = json_is_true(json_object_get(new, "quick"));
    json_t *difference = json_pack(
        "{s:o, s:o, s:b, s:I, s:o, s:o?, s:o}", "old", summarise(old), "new", summarise(new),
        "quick", is_quick, "growth", json_get_integer(new, "size") - json_get_integer(old, "size"),
        "cuda", compare_members(gather_cuda_stack(old), gather_cuda_stack(new)), "packages",
        is_quick ? NULL : compare_packages(old, new), "settings",
        compare_members(gather_settings(old), gather_settings(new)));
    json_object_update_new(difference, inspect_describe_update(json_object_get(old, "layers"),
                                                               json_object_get(new, "layers")));
    return difference;
}
