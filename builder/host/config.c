#include "builder/host/config.h"

#include "builder/host/transfers.h"
#include "image/reference.h"
#include "support/text.h"
#include "support/yaml_node.h"

bool host_config_allow_plain_http(HostConfig *config, const char *host, GError **error)
{
    g_autoptr(GRegex) url_parts = g_regex_new("^https?://|/$", G_REGEX_RAW, 0, NULL);
    g_autofree char *lower = g_ascii_strdown(host, -1);
    g_autofree char *bare = g_regex_replace_literal(url_parts, lower, -1, 0, "", 0, NULL);
    if (!reference_is_host(bare))
        return error_set(error, ERROR_USAGE, "an insecure registry is HOST or HOST:PORT");
    strv_append(&config->network->insecure_hosts, bare);
    return true;
}

static bool read_insecure_hosts(HostConfig *config, const YamlNode *node, GError **error)
{
    g_auto(GStrv) hosts = NULL;
    if (!yaml_node_read_texts(node, &hosts, error))
        return false;
    for (size_t i = 0; hosts[i]; i++) {
        if (!host_config_allow_plain_http(config, hosts[i], error))
            return yaml_node_blame(yaml_node_get_item(node, i) ?: node, error);
    }
    return true;
}

/* A path starts from the file's own folder, or with "~/" from the user's home. */
static bool read_path(const YamlNode *node, char **path, GError **error)
{
    if (!node)
        return true;
    if (!yaml_node_expect(node, YAML_TEXT, error))
        return false;
    if (!*node->text || strchr(node->text, '$')) {
        yaml_node_fail(node, error, "'%s' is not a path", node->text);
        return error_hint(error, "variables are not expanded here, but a leading ~/ is");
    }
    g_autofree char *file = g_canonicalize_filename(node->file, NULL);
    g_autofree char *folder = g_path_get_dirname(file);
    *path = g_str_has_prefix(node->text, "~/")
                ? g_build_filename(g_get_home_dir(), node->text + 1, NULL)
                : g_canonicalize_filename(node->text, folder);
    return true;
}

static bool read_site_file(HostConfig *config, const char *path, GError **error)
{
    g_autoptr(YamlNode) root = yaml_node_load(path, error);
    if (!root || root->kind == YAML_NULL)
        return root != NULL;
    const char *const *keys =
        STRINGS("store", "work-dir", "ca-file", "mirrors", "insecure-registries", "registries",
                "retries", "retry-delay", "stall-timeout");
    return yaml_node_expect_keys(root, keys, error) &&
           read_path(yaml_node_get(root, "store"), &config->store_dir, error) &&
           read_path(yaml_node_get(root, "work-dir"), &config->work_dir, error) &&
           read_path(yaml_node_get(root, "ca-file"), &config->network->ca_file, error) &&
           mirror_table_read(config->network->mirrors, yaml_node_get(root, "mirrors"), error) &&
           host_transfers_read(config->network, root, error) &&
           read_insecure_hosts(config, yaml_node_get(root, "insecure-registries"), error);
}

HostConfig *host_config_load(GError **error)
{
    g_autoptr(HostConfig) config = g_new0(HostConfig, 1);
    config->network = network_new();

    const char *named = g_getenv("CUKILN_CONFIG");
    g_autofree char *usual = g_build_filename(g_get_user_config_dir(), "cukiln/config.yaml", NULL);
    const char *path = named && *named ? named : usual;
    g_autofree char *folder = g_path_get_dirname(path);
    config->tables_dir = g_build_filename(folder, "tables", NULL);
    if ((path == usual && !g_file_test(usual, G_FILE_TEST_EXISTS)) ||
        read_site_file(config, path, error))
        return g_steal_pointer(&config);
    error_recode(error, ERROR_USAGE);
    if (path == named)
        error_hint(error, "$CUKILN_CONFIG names this file as the site's settings");
    return NULL;
}

void host_config_free(HostConfig *config)
{
    if (!config)
        return;
    g_free(config->store_dir);
    g_free(config->work_dir);
    g_free(config->tables_dir);
    network_free(config->network);
    g_free(config);
}
