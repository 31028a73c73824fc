/* The site's mirrors, and where the host's own pip and conda settings say that packages are. */
#include "builder/install/inputs/record.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "builder/install/conda/condarc.h"
#include "builder/install/index_auth.h"
#include "builder/store/fingerprint.h"
#include "support/file.h"
#include "support/root.h"
#include "support/size.h"
#include "support/text.h"

/* The first of each pair decide what is installed. The second only say how the bytes travel. */
#define PIP_PLACES "index-url", "extra-index-url", "find-links"
#define PIP_TRANSPORT "trusted-host", "proxy", "retries", "timeout", "default-timeout"
#define CONDA_PLACES                                                                               \
    "channel_alias", "custom_channels", "custom_multichannels", "default_channels",                \
        "mirrored_channels"
#define CONDA_TRANSPORT "proxy_servers"

/* A new token rebuilds nothing. */
static void record_places(Inputs *inputs, const char *name, const json_t *places)
{
    g_autoptr(GBytes) text = json_to_bytes(places);
    g_autofree char *bare = url_without_credentials(g_bytes_get_data(text, NULL));
    inputs_record(inputs, "site", name, json_text(bare));
}

static json_t *select_keys(const json_t *settings, const char *const *keys)
{
    json_t *selected = json_object();
    for (; *keys; keys++)
        json_object_set(selected, *keys, json_object_get(settings, *keys));
    return selected;
}

const Network *inputs_get_network(const Inputs *inputs)
{
    return &inputs->network;
}

void inputs_use_mirrors(Inputs *inputs, const char *const *names)
{
    for (; inputs->sources.network && *names; names++) {
        const char *const *mirrors = network_get_mirrors(inputs->sources.network, *names);
        if (*mirrors)
            g_hash_table_insert(inputs->network.mirrors, g_strdup(*names),
                                g_strdupv((GStrv)mirrors));
        json_auto_t *places = json_from_strv(mirrors);
        record_places(inputs, *names, places);
    }
}

static bool use_program(Inputs *inputs, const char *name, const char *path, const char *chosen_by,
                        GError **error)
{
    if (!path || !*path)
        return true;
    g_autofree char *real = realpath(path, NULL);
    if (!real || access(real, X_OK) < 0) {
        error_errno(error, "cannot run '%s', which %s names", path, chosen_by);
        return error_recode(error, ERROR_USAGE);
    }
    g_autofree char *parent = g_path_get_dirname(real);
    g_autoptr(Tree) folder = tree_wrap(parent, error);
    Digest digest;
    if (!folder ||
        !fingerprint_content(inputs->sources.store, folder, root_get_leaf(real), &digest, error))
        return false;
    json_object_set_new(inputs->programs, name, json_string_nocheck(real));
    inputs_record(inputs, "programs", name, json_string(digest.text));
    return true;
}

const char *inputs_get_program(const Inputs *inputs, const char *name)
{
    return json_get_text(inputs->programs, name);
}

/* pip */

static char *dup_pip_name(const char *name)
{
    return g_strdelimit(g_ascii_strdown(name + strspn(name, "-"), -1), "_", '-');
}

/* As Python's configparser reads it: a line that is indented further continues the value. */
bool pip_conf_parse(const char *text, json_t *settings, GError **error)
{
    g_auto(GStrv) lines = text_split_lines(text);
    json_t *section = NULL, *value = NULL;
    size_t value_indent = 0;
    for (guint i = 0; lines[i]; i++) {
        size_t indent = strspn(lines[i], " \t");
        char *line = g_strstrip(lines[i]), *delimiter = strpbrk(line, "=:");
        if (!*line || *line == '#' || *line == ';')
            continue;
        if (value && indent > value_indent) {
            g_autofree char *longer = g_strconcat(json_string_value(value), "\n", line, NULL);
            json_string_set_nocheck(value, longer);
        } else if (*line == '[' && strchr(line, ']')) {
            *strrchr(line, ']') = '\0';
            section = json_ensure_object(settings, line + 1);
            value = NULL;
        } else if (section && delimiter) {
            *delimiter = '\0';
            g_autofree char *name = dup_pip_name(g_strchomp(line));
            json_object_set_new_nocheck(section, name, value = json_text(g_strchug(delimiter + 1)));
            value_indent = indent;
        } else {
            /* The line is not quoted, since it may hold a password. */
            return error_set(error, ERROR_USAGE,
                             "line %u is neither a [section] nor a setting in one", i + 1);
        }
    }
    return true;
}

static bool read_pip_files(json_t *sections, GError **error)
{
    const char *chosen = g_getenv("PIP_CONFIG_FILE");
    if (g_strcmp0(chosen, "/dev/null") == 0)
        return true;
    g_autofree char *legacy = g_build_filename(g_get_home_dir(), ".pip/pip.conf", NULL);
    g_autofree char *user = g_build_filename(g_get_user_config_dir(), "pip/pip.conf", NULL);
    for (const char *const *path =
             STRINGS("/etc/xdg/pip/pip.conf", "/etc/pip.conf", legacy, user, chosen);
         *path; path++) {
        if (access(*path, R_OK) < 0)
            continue;
        g_autofree char *text = file_read_text(AT_FDCWD, *path, MIB, error);
        if (!text || !pip_conf_parse(text, sections, error))
            return error_wrap(error, "cannot read this host's '%s'", *path);
    }
    return true;
}

/* A path of the host means nothing in the image. */
static json_t *keep_addresses(const char *text)
{
    g_auto(GStrv) words = g_strsplit_set(text, " \t\n", 0);
    g_autoptr(GPtrArray) addresses = g_ptr_array_new();
    for (char **word = words; *word; word++) {
        if (strstr(*word, "://") && !g_str_has_prefix(*word, "file:"))
            g_ptr_array_add(addresses, *word);
    }
    g_autofree char *joined = text_array_join(addresses, " ");
    return *joined ? json_text(joined) : NULL;
}

bool inputs_use_pip(Inputs *inputs, GError **error)
{
    if (!inputs->sources.network || inputs->pip_settings)
        return true;
    json_auto_t *sections = json_object();
    if (!read_pip_files(sections, error))
        return false;
    json_t *all = json_ensure_object(sections, "global");
    json_object_update(all, json_object_get(sections, "install"));
    g_auto(GStrv) variables = g_listenv();
    for (char **variable = variables; *variable; variable++) {
        g_autofree char *name = dup_pip_name(*variable);
        if (g_str_has_prefix(*variable, "PIP_") && *g_getenv(*variable))
            json_object_set_new(all, name + strlen("pip-"), json_text(g_getenv(*variable)));
    }

    json_auto_t *places = json_object();
    for (const char *const *name = STRINGS(PIP_PLACES); *name; name++)
        json_object_set_new(places, *name, keep_addresses(json_get_text(all, *name) ?: ""));
    record_places(inputs, "pip.conf", places);
    inputs->pip_settings = select_keys(all, STRINGS(PIP_TRANSPORT));
    json_object_update(inputs->pip_settings, places);
    inputs_use_mirrors(inputs, STRINGS("pip", "torch"));
    return use_program(inputs, "uv", g_getenv("CUKILN_UV"), "CUKILN_UV", error);
}

json_t *inputs_get_pip_settings(const Inputs *inputs)
{
    return inputs->pip_settings;
}

/* conda */

static json_t *read_condarcs(const char *const *env, GError **error)
{
    json_auto_t *settings = json_object();
    const char *conda = g_getenv("CONDA_EXE");
    g_autofree char *above = conda ? g_build_filename(conda, "../..", NULL) : NULL;
    g_autofree char *installed = above ? g_canonicalize_filename(above, NULL) : NULL;
    g_auto(GStrv) places = condarc_list_places(env, installed ?: g_getenv("MAMBA_ROOT_PREFIX"),
                                               g_get_home_dir(), NULL);
    for (char **place = places; *place; place++) {
        glob_t paths = { 0 };
        glob(*place, 0, NULL, &paths);
        bool ok = true;
        for (size_t i = 0; ok && i < paths.gl_pathc; i++) {
            g_autoptr(GError) problem = NULL;
            g_autoptr(YamlNode) file = yaml_node_load(paths.gl_pathv[i], &problem);
            ok = condarc_merge_file(settings, file, problem, error);
        }
        globfree(&paths);
        if (!ok)
            return NULL;
    }
    condarc_merge_variables(settings, env);
    return g_steal_pointer(&settings);
}

bool inputs_use_conda(Inputs *inputs, const Sandbox *sandbox, GError **error)
{
    if (!inputs->sources.network || inputs->conda_settings)
        return true;
    inputs_use_mirrors(inputs, STRINGS("conda", "micromamba"));
    g_auto(GStrv) env = g_get_environ();
    const Sandbox variables = { .env = (const char *const *)env, .secrets = sandbox->secrets };
    json_auto_t *all = read_condarcs(variables.env, error);
    if (!all)
        return false;
    if (*network_get_mirrors(&inputs->network, "conda")) {
        json_object_del(all, "channel_alias");
        json_object_del(all, "mirrored_channels");
    }
    inputs->conda_settings = select_keys(all, STRINGS(CONDA_PLACES, CONDA_TRANSPORT));
    const char *key;
    json_t *value;
    json_object_foreach (inputs->conda_settings, key, value) {
        if (!condarc_expand(value, &variables, error))
            return error_wrap(error, "'%s' in this host's conda settings", key);
    }
    json_auto_t *places = select_keys(inputs->conda_settings, STRINGS(CONDA_PLACES));
    record_places(inputs, "condarc", places);
    return use_program(inputs, "micromamba", inputs->sources.micromamba, "--micromamba", error);
}

json_t *inputs_get_conda_settings(const Inputs *inputs)
{
    return inputs->conda_settings;
}
