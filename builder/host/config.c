#include "builder/host/config.h"

#include "builder/cuda/tables.h"
#include "image/reference.h"
#include "support/file.h"
#include "support/size.h"
#include "support/text.h"
#include "support/yaml_node.h"

bool host_config_allow_plain_http(HostConfig *config, const char *host, GError **error)
{
    g_autofree char *lower = g_ascii_strdown(host, -1);
    g_autofree char *bare = text_replace(lower, "^https?://|/$", "");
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

enum {
    MOST_RETRIES = 1000
};

static bool read_retries(const YamlNode *node, unsigned *retries, GError **error)
{
    guint64 count;
    if (!node)
        return true;
    if (!g_ascii_string_to_unsigned(node->text ?: "", 10, 0, MOST_RETRIES, &count, NULL))
        return yaml_node_fail(node, error, "'retries' is a number from 0 to %d", MOST_RETRIES);
    *retries = (unsigned)count;
    return true;
}

static bool read_seconds(const YamlNode *node, GTimeSpan *span, GError **error)
{
    if (!node)
        return true;
    bool is_number = node->text && g_regex_match_simple("^[0-9]{1,6}(\\.[0-9]+)? *s?$", node->text,
                                                        G_REGEX_RAW | G_REGEX_CASELESS, 0);
    *span = is_number ? (GTimeSpan)(g_ascii_strtod(node->text, NULL) * G_TIME_SPAN_SECOND) : 0;
    return *span > 0 || yaml_node_fail(node, error, "'%s' is seconds above zero, such as 30 or 0.5",
                                       node->key->text);
}

static bool read_size(const YamlNode *node, uint64_t *bytes, GError **error)
{
    return !node || (yaml_node_expect(node, YAML_TEXT, error) &&
                     (size_parse(node->text, bytes, error) || yaml_node_blame(node, error)));
}

static bool read_upload_limits(Network *network, const YamlNode *row, GError **error)
{
    g_autofree char *host = reference_normalize_host(row->key->text);
    if (!reference_is_host(host))
        return yaml_node_fail(row->key, error, "a registry is HOST or HOST:PORT");
    UploadLimits *limits = g_new0(UploadLimits, 1);
    g_hash_table_replace(network->upload_limits, g_steal_pointer(&host), limits);
    return yaml_node_expect_keys(row, STRINGS("chunk-size", "max-layer-size"), error) &&
           read_size(yaml_node_get(row, "chunk-size"), &limits->chunk_size, error) &&
           read_size(yaml_node_get(row, "max-layer-size"), &limits->largest_layer, error);
}

static bool read_transfer_settings(Network *network, const YamlNode *settings, GError **error)
{
    const YamlNode *registries = yaml_node_get(settings, "registries");
    if (!yaml_node_expect(registries, YAML_MAP, error))
        return false;
    YAML_FOR_EACH (row, registries) {
        if (!read_upload_limits(network, row, error))
            return false;
    }
    return read_retries(yaml_node_get(settings, "retries"), &network->retries, error) &&
           read_seconds(yaml_node_get(settings, "retry-delay"), &network->retry_delay, error) &&
           read_seconds(yaml_node_get(settings, "stall-timeout"), &network->stall_timeout, error);
}

static bool read_settings(HostConfig *config, const char *path, GError **error)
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
           read_transfer_settings(config->network, root, error) &&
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
        read_settings(config, path, error))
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

bool host_config_load_tables(const HostConfig *config, GError **error)
{
    const char *folder = config->tables_dir;
    if (!g_file_test(folder, G_FILE_TEST_IS_DIR))
        return true;
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, folder, error);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        /* Editors leave these behind. */
        if (*name == '.' || g_str_has_suffix(name, "~"))
            continue;
        g_autofree char *path = g_build_filename(folder, name, NULL);
        g_autofree char *text = file_read_text(AT_FDCWD, path, MIB, error);
        if (!text || !tables_extend(path, text, error))
            return error_recode(error, ERROR_USAGE);
    }
    return names != NULL;
}
