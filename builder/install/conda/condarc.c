#include "builder/install/conda/condarc.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "support/text.h"
#include "support/yaml_node.h"

static json_t *convert(const YamlNode *node)
{
    if (node->kind == YAML_TEXT)
        return json_text(node->text);
    json_t *value = node->kind == YAML_LIST ? json_array() : json_object();
    YAML_FOR_EACH (item, node) {
        if (item->kind == YAML_NULL)
            continue;
        if (node->kind == YAML_LIST)
            json_array_append_new(value, convert(item));
        else
            json_object_set_new(value, item->key->text, convert(item));
    }
    return value;
}

bool condarc_merge_file(json_t *settings, const YamlNode *file, const GError *problem,
                        GError **error)
{
    /* Without its channels, packages of the same names would come from public ones. */
    if (error_is(problem, ERROR_USAGE)) {
        g_propagate_error(error, g_error_copy(problem));
        return error_wrap(error, "cannot read conda's settings");
    }
    if (problem && !error_is(problem, ERROR_NOT_FOUND))
        progress_warn("ignoring conda settings: %s", problem->message);
    json_auto_t *values = file ? convert(file) : NULL;
    const char *key;
    json_t *value;
    json_object_foreach (values, key, value) {
        json_t *earlier = json_object_get(settings, key);
        if (json_is_array(value))
            json_array_extend(value, earlier);
        else if (json_is_object(value))
            json_object_update_missing(value, earlier);
        json_object_set(settings, key, value);
    }
    return true;
}

static void add_places_in(GStrv *places, const char *folder)
{
    for (const char *const *name = STRINGS(".condarc", "condarc", "condarc.d/*.y*ml", ".mambarc");
         folder && *name; name++) {
        g_autofree char *path = g_build_filename(folder, *name, NULL);
        strv_append(places, path);
    }
}

GStrv condarc_list_places(const char *const *env, const char *root, const char *home,
                          const char *prefix)
{
    g_autofree char *config = g_build_filename(home, ".config/conda", NULL);
    g_autofree char *hidden = g_build_filename(home, ".conda", NULL);
    const char *const folders[] = { "/etc/conda", "/var/lib/conda", root, config, hidden, home,
                                    prefix };
    GStrv places = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++)
        add_places_in(&places, folders[i]);
    strv_append(&places, g_environ_getenv((GStrv)env, "CONDARC"));
    strv_append(&places, g_environ_getenv((GStrv)env, "MAMBARC"));
    return places;
}

void condarc_merge_variables(json_t *settings, const char *const *env)
{
    const char *alias = g_environ_getenv((GStrv)env, "MAMBA_CHANNEL_ALIAS")
                            ?: g_environ_getenv((GStrv)env, "CONDA_CHANNEL_ALIAS");
    if (alias && *alias)
        json_object_set_new(settings, "channel_alias", json_text(alias));
}

json_t *condarc_read_image(Inputs *inputs, const Rootfs *rootfs, const char *const *env,
                           const char *home, const CondaPrefix *prefix, GError **error)
{
    json_auto_t *settings = json_object();
    const char *inner = g_str_equal(prefix->path, prefix->root) ? NULL : prefix->path;
    g_auto(GStrv) places = condarc_list_places(env, prefix->root, home, inner);
    for (char **place = places; *place; place++) {
        g_autoptr(GPtrArray) paths = rootfs_glob(rootfs, *place);
        for (guint i = 0; i < paths->len; i++) {
            g_autoptr(GError) problem = NULL;
            g_autofree char *text =
                inputs_read_image_file(inputs, rootfs, paths->pdata[i], &problem);
            g_autoptr(YamlNode) file =
                text ? yaml_node_parse(paths->pdata[i], text, strlen(text), &problem) : NULL;
            if (!condarc_merge_file(settings, file, problem, error))
                return NULL;
        }
    }

    condarc_merge_variables(settings, env);
    g_auto(GStrv) names = g_strsplit(g_environ_getenv((GStrv)env, "CONDA_CHANNELS") ?: "", ",", 0);
    json_t *channels = json_from_strv((const char *const *)names);
    json_array_extend(channels, json_object_get(settings, "channels"));
    json_object_set_new(settings, "channels", channels);

    g_autofree char *path = g_build_filename(prefix->path, "conda-meta/pinned", NULL);
    g_autofree char *text = inputs_read_image_file(inputs, rootfs, path, NULL);
    g_auto(GStrv) pinned = json_to_strv(json_object_get(settings, "pinned_packages"));
    g_auto(GStrv) lines = text_split_lines(text ?: "");
    strv_extend(&pinned, (const char *const *)lines);
    json_object_set_new(settings, "pinned_packages", json_from_strv((const char *const *)pinned));
    return g_steal_pointer(&settings);
}

bool condarc_expand(json_t *value, const Sandbox *variables, GError **error)
{
    if (json_is_string(value)) {
        g_autofree char *expanded = index_auth_expand(variables, json_string_value(value), error);
        return expanded && json_string_set_nocheck(value, expanded) == 0;
    }
    const char *key;
    size_t i;
    json_t *inner;
    json_array_foreach (value, i, inner) {
        if (!condarc_expand(inner, variables, error))
            return false;
    }
    json_object_foreach (value, key, inner) {
        if (!condarc_expand(inner, variables, error))
            return false;
    }
    return true;
}

json_t *condarc_lend_site(const json_t *image, const Inputs *inputs, const Sandbox *sandbox,
                          GError **error)
{
    json_auto_t *host = json_deep_copy(inputs_get_conda_settings(inputs));
    const char *mirror = *network_get_mirrors(inputs_get_network(inputs), "conda");
    json_auto_t *settings = json_deep_copy(image);
    /* Miniforge lists public mirrors of conda-forge here, which would bypass the site's. */
    if (mirror || json_object_get(host, "channel_alias"))
        json_object_del(settings, "mirrored_channels");
    if (mirror) {
        json_object_set_new(settings, "channel_alias", json_text(mirror));
        if (!condarc_expand(json_object_get(settings, "channel_alias"), sandbox, error))
            return NULL;
    }

    const char *key;
    json_t *value;
    json_object_foreach (host, key, value) {
        json_object_update_missing(value, json_object_get(settings, key));
        json_object_set(settings, key, value);
    }
    return g_steal_pointer(&settings);
}
