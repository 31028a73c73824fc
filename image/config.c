#include "image/config.h"

#include <string.h>

json_t *config_new(const Platform *platform)
{
    json_t *config = json_pack("{s:s, s:s, s:{s:[s]}, s:{s:s, s:[]}}", "os", platform->os,
                               "architecture", platform->architecture, "config", "Env",
                               "PATH=" DEFAULT_PATH, "rootfs", "type", "layers", "diff_ids");
    if (*platform->variant)
        json_object_set_new(config, "variant", json_text(platform->variant));
    return config;
}

json_t *config_get(const json_t *config, const char *setting)
{
    json_t *value = json_object_get(json_object_get(config, "config"), setting);
    return json_is_null(value) ? NULL : value;
}

const char *config_get_text(const json_t *config, const char *setting)
{
    const char *text = json_string_value(config_get(config, setting));
    return text && *text ? text : NULL;
}

void config_take(json_t *config, const char *setting, json_t *value)
{
    json_t *settings = json_ensure_object(config, "config");
    if (value)
        json_object_set_new(settings, setting, value);
    else
        json_object_del(settings, setting);
}

const char *config_get_env(const json_t *config, const char *name)
{
    const char *value = NULL;
    size_t length = strlen(name), i;
    json_t *item;
    json_array_foreach (config_get(config, "Env"), i, item) {
        const char *entry = json_string_value(item);
        if (entry && strncmp(entry, name, length) == 0 && entry[length] == '=')
            value = entry + length + 1;
    }
    return value;
}

GStrv config_dup_env(const json_t *config)
{
    return json_to_strv(config_get(config, "Env"));
}

void config_set_env(json_t *config, const char *name, const char *value)
{
    g_auto(GStrv) env = g_environ_setenv(config_dup_env(config), name, value, TRUE);
    config_take(config, "Env", json_from_strv((const char *const *)env));
}

const char *config_get_label(const json_t *config, const char *name)
{
    return json_get_text(config_get(config, "Labels"), name);
}

void config_set_label(json_t *config, const char *name, const char *value)
{
    json_t *labels = json_ensure_object(json_ensure_object(config, "config"), "Labels");
    json_object_set_new(labels, name, json_text(value));
}
