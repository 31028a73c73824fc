#include "builder/install/pins.h"

Pin pin_of(const json_t *json)
{
    const json_t *hashes = json_object_get(json, "sha256");
    return (Pin){
        .json = (json_t *)json,
        .name = json_get_text(json, "name"),
        .version = json_get_text(json, "version"),
        .installer = json_get_text(json, "installer"),
        .removed = json_is_true(json_object_get(json, "removed")),
        .size = json_get_integer(json, "size"),
        .build = json_get_text(json, "build"),
        .channel = json_get_text(json, "channel"),
        .subdir = json_get_text(json, "subdir"),
        .sha256 = json_string_value(hashes),
        .md5 = json_get_text(json, "md5"),
        .format = json_get_text(json, "format"),
        .spec = json_get_text(json, "spec"),
        .hashes = json_array_size(hashes) ? hashes : NULL,
        .torch = json_get_text(json, "torch"),
        .files = json_object_get(json, "files"),
        .index_url = json_get_text(json, "index"),
        .url = json_get_text(json, "url"),
        .commit = json_get_text(json, "commit"),
        .subdirectory = json_get_text(json, "subdirectory"),
        .path = json_get_text(json, "path"),
        .editable = json_is_true(json_object_get(json, "editable")),
    };
}

Pin pins_get(const json_t *pins, size_t index)
{
    Pin pin = pin_of(json_array_get(pins, index));
    pin.index = index;
    return pin;
}

/* The size of the array if there is none. */
static size_t index_of(const json_t *pins, const char *name)
{
    size_t i = 0;
    while (i < json_array_size(pins) &&
           g_strcmp0(json_get_text(json_array_get(pins, i), "name"), name) != 0)
        i++;
    return i;
}

Pin pins_find(const json_t *pins, const char *name)
{
    Pin pin = pins_get(pins, index_of(pins, name));
    return pin.removed ? (Pin){ 0 } : pin;
}

bool pins_have(const json_t *pins, const char *name)
{
    return pins_find(pins, name).json;
}

int64_t pins_sum_sizes(const json_t *pins)
{
    int64_t total = 0;
    PINS_FOR_EACH (pin, pins)
        total += pin.size;
    return total;
}

json_t *pins_list_changed(const json_t *pins, const json_t *current)
{
    json_t *changed = json_array();
    PINS_FOR_EACH (pin, pins) {
        const char *version = pins_find(current, pin.name).version;
        if (version && g_strcmp0(version, pin.version) != 0)
            json_array_append(changed, pin.json);
    }
    return changed;
}

json_t *pins_add(json_t *pins, const char *name, const char *version)
{
    json_t *pin = json_pack("{s:o, s:o}", "name", json_text(name), "version", json_text(version));
    json_array_append_new(pins, pin);
    return pin;
}

static int compare_pins(const void *a, const void *b)
{
    const Pin *left = a, *right = b;
    return g_strcmp0(left->name, right->name) ?: g_strcmp0(left->installer, right->installer);
}

void pins_sort(json_t *pins)
{
    g_autoptr(GArray) sorted = g_array_new(FALSE, FALSE, sizeof(Pin));
    PINS_FOR_EACH (pin, pins) {
        json_incref(pin.json);
        g_array_append_val(sorted, pin);
    }
    g_array_sort(sorted, compare_pins);
    for (guint i = 0; i < sorted->len; i++)
        json_array_set_new(pins, i, g_array_index(sorted, Pin, i).json);
}

void pins_merge(json_t *pins, const json_t *later)
{
    PINS_FOR_EACH (pin, later) {
        json_array_remove(pins, index_of(pins, pin.name));
        json_array_append(pins, pin.json);
    }
    pins_sort(pins);
}

void pins_subtract(json_t *pins, const json_t *earlier)
{
    for (size_t i = json_array_size(pins); i-- > 0;) {
        Pin pin = pins_get(pins, i);
        if (g_strcmp0(pins_find(earlier, pin.name).version, pin.version) == 0)
            json_array_remove(pins, i);
    }
}

void pins_adopt(json_t *pins, const json_t *others, const char *installer)
{
    PINS_FOR_EACH (pin, others) {
        json_t *marked = json_deep_copy(pin.json);
        json_object_set_new(marked, "installer", json_string(installer));
        json_array_append_new(pins, marked);
    }
    pins_sort(pins);
}

json_t *pins_select(const json_t *pins, const char *installer)
{
    json_t *selected = json_array();
    PINS_FOR_EACH (pin, pins) {
        if (g_strcmp0(pin.installer, installer) != 0)
            continue;
        json_t *unmarked = json_deep_copy(pin.json);
        json_object_del(unmarked, "installer");
        json_array_append_new(selected, unmarked);
    }
    return selected;
}

void pins_group_by_installer(json_t *table, const json_t *pins, const char *installer)
{
    json_auto_t *owners = json_pack("{s:n}", installer);
    PINS_FOR_EACH (pin, pins)
        json_object_set(owners, pin.installer ?: installer, json_null());

    const char *owner;
    json_t *unused;
    json_object_foreach (owners, owner, unused) {
        json_auto_t *own = pins_select(pins, g_str_equal(owner, installer) ? NULL : owner);
        if (!json_object_get(table, owner))
            json_object_set_new(table, owner, json_array());
        pins_merge(json_object_get(table, owner), own);
    }
}
