#include "support/network.h"

#include <unistd.h>

#include "support/text.h"

GHashTable *mirror_table_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_strfreev);
}

Network *network_new(void)
{
    Network *network = g_new0(Network, 1);
    network->mirrors = mirror_table_new();
    /* Together these outlast a link that is down for a minute. */
    network->retries = 7;
    network->retry_delay = G_TIME_SPAN_SECOND / 2;
    network->stall_timeout = G_TIME_SPAN_MINUTE;
    network->upload_limits = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return network;
}

void network_free(Network *network)
{
    if (!network)
        return;
    g_free(network->ca_file);
    g_strfreev(network->insecure_hosts);
    g_hash_table_unref(network->mirrors);
    g_hash_table_unref(network->upload_limits);
    g_free(network);
}

static bool check_mirror_name(const YamlNode *key, GError **error)
{
    const char *const *names =
        STRINGS("apt", "conda", "pip", "torch", "cran", "micromamba", "huggingface", "localhost");
    if (g_strv_contains(names, key->text) || (strpbrk(key->text, ".:") && !strchr(key->text, '/')))
        return true;
    yaml_node_fail(key, error, "unknown key '%s'", key->text);
    const char *nearest = text_nearest(key->text, names);
    if (nearest)
        return error_hint(error, "did you mean '%s'?", nearest);
    return error_hint(error, "name a registry's host, such as docker.io, or one of apt, conda, "
                             "pip, torch, cran, micromamba and huggingface");
}

bool mirror_table_read(GHashTable *mirrors, const YamlNode *map, GError **error)
{
    if (!yaml_node_expect(map, YAML_MAP, error))
        return false;
    YAML_FOR_EACH (row, map) {
        g_auto(GStrv) urls = NULL;
        if (!check_mirror_name(row->key, error) || !yaml_node_read_texts(row, &urls, error))
            return false;
        g_hash_table_replace(mirrors, g_strdup(row->key->text), g_steal_pointer(&urls));
    }
    return true;
}

void network_add_mirrors(Network *network, GHashTable *mirrors)
{
    GHashTableIter rows;
    void *name, *addresses;
    g_hash_table_iter_init(&rows, mirrors);
    while (g_hash_table_iter_next(&rows, &name, &addresses))
        g_hash_table_replace(network->mirrors, g_strdup(name), g_strdupv(addresses));
}

const char *const *network_get_mirrors(const Network *network, const char *name)
{
    static const char *const none[] = { NULL };
    const char *const *mirrors = g_hash_table_lookup(network->mirrors, name);
    return mirrors ? mirrors : none;
}

const char *network_get_host_ca_bundle(void)
{
    const char *const places[] = {
        g_getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", /* Debian, Ubuntu, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",                              /* Fedora, RHEL */
        "/etc/ssl/ca-bundle.pem",                                        /* SUSE */
    };
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        if (places[i] && access(places[i], R_OK) == 0)
            return places[i];
    }
    return NULL;
}
