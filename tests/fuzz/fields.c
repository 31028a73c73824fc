/* The values of Docker's --output, --cache-to, --add-host and --ulimit. */
#include "tests/fuzz/fuzz.h"

#include "builder/sandbox/settings.h"
#include "support/fields.h"

static char *quote(json_t *fields)
{
    GString *text = g_string_new(NULL);
    const char *key;
    json_t *value;
    json_object_foreach (fields, key, value) {
        g_autoptr(GString) field = g_string_new(key);
        g_string_append_printf(field, "=%s", json_string_value(value));
        g_string_replace(field, "\"", "\"\"", 0);
        g_string_append_printf(text, "\"%s\",", field->str);
    }
    return g_string_free(text, FALSE);
}

void fuzz_fields(const char *data, G_GNUC_UNUSED size_t size)
{
    g_autoptr(GError) error = NULL;
    json_auto_t *fields = NULL;
    if (ACCEPTS(fields = fields_parse(data, &error))) {
        g_autofree char *quoted = quote(fields);
        json_auto_t *again = fields_parse(quoted, NULL);
        PROPERTY(json_equal(fields, again));
    }
    g_auto(SandboxSettings) settings = { 0 };
    ACCEPTS(sandbox_settings_add_hosts(&settings, data, &error));
    ACCEPTS(sandbox_settings_set_hostname(&settings, data, &error));
    ACCEPTS(sandbox_settings_set_shm_size(&settings, data, &error));
    ACCEPTS(sandbox_settings_add_limit(&settings, data, &error));
    for (char **line = settings.hosts; line && *line; line++)
        PROPERTY(!strpbrk(*line, "\r\n #"));
}
