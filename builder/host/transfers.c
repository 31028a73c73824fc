#include "builder/host/transfers.h"

#include "image/reference.h"
#include "support/size.h"
#include "support/text.h"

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

bool host_transfers_read(Network *network, const YamlNode *settings, GError **error)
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
