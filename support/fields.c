#include "support/fields.h"

#include <string.h>

/* As in CSV, a field may stand in quotes, where two stand for one. Gives the end, or NULL. */
static const char *read_field(const char *text, GString *field)
{
    if (*text != '"') {
        g_string_append_len(field, text, (gssize)strcspn(text, ","));
        return text + field->len;
    }
    for (text++; *text; text++) {
        if (*text == '"' && *++text != '"')
            return *text && *text != ',' ? NULL : text;
        g_string_append_c(field, *text);
    }
    return NULL;
}

static bool add_field(json_t *fields, char *field, GError **error)
{
    g_auto(GStrv) pair = g_strsplit(field, "=", 2);
    char *key = g_strstrip(pair[0]);
    for (char *letter = key; *letter && *letter != '.'; letter++)
        *letter = g_ascii_tolower(*letter);
    if (json_object_get(fields, key))
        return error_set(error, ERROR_USAGE, "it has '%s' twice", key);
    return json_object_set_new(fields, key, json_string(pair[1] ?: "true")) == 0 ||
           error_set(error, ERROR_USAGE, "it is not UTF-8");
}

json_t *fields_parse(const char *text, GError **error)
{
    json_auto_t *fields = json_object();
    while (*text) {
        g_autoptr(GString) field = g_string_new(NULL);
        if (!(text = read_field(text, field))) {
            error_set(error, ERROR_USAGE, "a quote in it does not end a field");
            error_hint(error, "quote a whole field, as in type=image,\"name=A,B\"");
            return NULL;
        }
        if (*g_strchug(field->str) && !add_field(fields, field->str, error))
            return NULL;
        text += *text == ',';
    }
    return json_incref(fields);
}

char *fields_take(json_t *fields, const char *key)
{
    char *value = g_strdup(json_get_text(fields, key));
    json_object_del(fields, key);
    return value;
}
