#include "support/json.h"

#include <stdlib.h>
#include <string.h>

json_t *json_parse(const void *text, size_t length, GError **error)
{
    json_error_t problem;
    json_t *value = json_loadb(length ? text : "", length, 0, &problem);
    if (!value)
        error_set(error, ERROR_FAILED, "invalid JSON at line %d: %s", problem.line, problem.text);
    return value;
}

json_t *json_parse_bytes(GBytes *bytes, GError **error)
{
    return json_parse(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), error);
}

GBytes *json_to_bytes(const json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);
    return g_bytes_new_with_free_func(text, strlen(text), free, text);
}

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    g_autoptr(GString) valid = g_string_new(NULL);
    for (const char *bad; !g_utf8_validate(text, -1, &bad); text = bad + 1) {
        g_string_append_len(valid, text, bad - text);
        g_string_append_printf(valid, "\ufffd%02X", (guchar)*bad);
    }
    return json_string(g_string_append(valid, text)->str);
}

char *json_quote(const char *text)
{
    json_auto_t *string = json_text(text);
    return json_dumps(string, JSON_ENCODE_ANY);
}

const char *json_get_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

json_int_t json_get_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

json_t *json_from_strv(const char *const *list)
{
    json_t *array = json_array();
    for (; list && *list; list++)
        json_array_append_new(array, json_text(*list));
    return array;
}

GStrv json_to_strv(const json_t *array)
{
    g_autoptr(GStrvBuilder) list = g_strv_builder_new();
    size_t i;
    json_t *item;
    json_array_foreach (array, i, item) {
        if (json_is_string(item))
            g_strv_builder_add(list, json_string_value(item));
    }
    return g_strv_builder_end(list);
}

json_t *json_ensure_object(json_t *parent, const char *key)
{
    if (!json_is_object(json_object_get(parent, key)))
        json_object_set_new(parent, key, json_object());
    return json_object_get(parent, key);
}

void json_respell_keys(json_t *object, const char *const *names)
{
    for (; *names; names++) {
        const char *key;
        json_t *value;
        json_object_foreach (object, key, value) {
            if (g_ascii_strcasecmp(key, *names) == 0 && !json_object_get(object, *names)) {
                json_object_set(object, *names, value);
                json_object_del(object, key);
                break;
            }
        }
    }
}
