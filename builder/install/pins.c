#include "builder/install/pins.h"

json_t *pins_add(json_t *pins, const char *name, const char *version)
{
    json_t *pin = json_pack("{s:o, s:o}", "name", json_text(name), "version", json_text(version));
    json_array_append_new(pins, pin);
    return pin;
}

static int compare_field(const json_t *a, const json_t *b, const char *field)
{
    return g_strcmp0(json_get_text(a, field), json_get_text(b, field));
}

static int compare_pins(const void *a, const void *b)
{
    const json_t *left = *(json_t *const *)a, *right = *(json_t *const *)b;
    return compare_field(left, right, "name") ?: compare_field(left, right, "installer");
}

void pins_sort(json_t *pins)
{
    g_autoptr(GPtrArray) sorted = g_ptr_array_new();
    size_t i;
    json_t *pin;
    json_array_foreach (pins, i, pin)
        g_ptr_array_add(sorted, json_incref(pin));
    g_ptr_array_sort(sorted, compare_pins);
    for (i = 0; i < sorted->len; i++)
        json_array_set_new(pins, i, sorted->pdata[i]);
}

/* The size of the array if there is none. */
static size_t index_of(const json_t *pins, const char *name)
{
    size_t i;
    json_t *pin;
    json_array_foreach (pins, i, pin) {
        if (g_strcmp0(json_get_text(pin, "name"), name) == 0)
            break;
    }
    return i;
}

const json_t *pins_find(const json_t *pins, const char *name)
{
    const json_t *pin = json_array_get(pins, index_of(pins, name));
    return json_is_true(json_object_get(pin, "removed")) ? NULL : pin;
}

const char *pins_get_version(const json_t *pins, const char *name)
{
    return json_get_text(pins_find(pins, name), "version");
}

int64_t pins_sum_sizes(const json_t *pins)
{
    int64_t total = 0;
    size_t i;
    json_t *pin;
    json_array_foreach (pins, i, pin)
        total += json_get_integer(pin, "size");
    return total;
}

void pins_merge(json_t *pins, const json_t *later)
{
    size_t i;
    json_t *pin;
    json_array_foreach (later, i, pin) {
        json_array_remove(pins, index_of(pins, json_get_text(pin, "name")));
        json_array_append(pins, pin);
    }
    pins_sort(pins);
}

void pins_adopt(json_t *pins, const json_t *others, const char *installer)
{
    size_t i;
    json_t *pin;
    json_array_foreach (others, i, pin) {
        json_t *marked = json_deep_copy(pin);
        json_object_set_new(marked, "installer", json_string(installer));
        json_array_append_new(pins, marked);
    }
    pins_sort(pins);
}

json_t *pins_select(const json_t *pins, const char *installer)
{
    json_t *selected = json_array();
    size_t i;
    json_t *pin;
    json_array_foreach (pins, i, pin) {
        if (g_strcmp0(json_get_text(pin, "installer"), installer) != 0)
            continue;
        json_t *unmarked = json_deep_copy(pin);
        json_object_del(unmarked, "installer");
        json_array_append_new(selected, unmarked);
    }
    return selected;
}

void pins_subtract(json_t *pins, const json_t *earlier)
{
    for (size_t i = json_array_size(pins); i-- > 0;) {
        const json_t *pin = json_array_get(pins, i);
        const char *version = pins_get_version(earlier, json_get_text(pin, "name"));
        if (g_strcmp0(version, json_get_text(pin, "version")) == 0)
            json_array_remove(pins, i);
    }
}

void pins_file_by_installer(json_t *table, const json_t *pins, const char *installer)
{
    json_auto_t *owners = json_pack("{s:n}", installer);
    size_t i;
    json_t *item;
    json_array_foreach (pins, i, item)
        json_object_set(owners, json_get_text(item, "installer") ?: installer, json_null());

    const char *owner;
    json_object_foreach (owners, owner, item) {
        json_auto_t *own = pins_select(pins, g_str_equal(owner, installer) ? NULL : owner);
        if (!json_object_get(table, owner))
            json_object_set_new(table, owner, json_array());
        pins_merge(json_object_get(table, owner), own);
    }
}
