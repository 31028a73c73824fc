#include "builder/host/host.h"

#include "builder/host/config.h"
#include "support/idmap.h"
#include "support/parallel.h"
#include "support/size.h"
#include "support/text.h"

static bool add_network_flags(HostConfig *config, const HostSettings *settings, GError **error)
{
    if (settings->ca_file)
        text_assign(&config->network->ca_file, settings->ca_file);
    for (char **host = settings->insecure_hosts; host && *host; host++) {
        if (!host_config_allow_plain_http(config, *host, error))
            return error_wrap(error, "--insecure-registry");
    }
    return !settings->chunk_size ||
           size_parse(settings->chunk_size, &config->network->chunk_size, error) ||
           error_wrap(error, "--chunk-size");
}

bool host_open_network(Host *host, const HostSettings *settings, GError **error)
{
    g_autoptr(HostConfig) config = host_config_load(error);
    if (!config || !add_network_flags(config, settings, error))
        return false;
    host->network = g_steal_pointer(&config->network);
    return true;
}

bool host_open(Host *host, const HostSettings *settings, HostUse use, GError **error)
{
    g_autoptr(HostConfig) config = host_config_load(error);
    if (!config || !add_network_flags(config, settings, error) ||
        !host_config_load_tables(config, error))
        return false;
    g_autofree char *default_store = g_build_filename(g_get_user_data_dir(), "cukiln", NULL);
    const char *store_dir = settings->store_dir ?: g_getenv("CUKILN_STORE");
    if (!store_dir || !*store_dir)
        store_dir = config->store_dir ?: default_store;

    host->sandboxes = sandbox_runtime_new(settings->sandbox);
    host->offline = settings->offline;
    host->jobs = settings->jobs ? (unsigned)settings->jobs : parallel_default_jobs();
    host->network = g_steal_pointer(&config->network);
    if (use == HOST_TREES || use == HOST_ALONE)
        idmap_enter();
    StoreAccess access = use == HOST_ALONE   ? STORE_ALONE
                         : use == HOST_NAMES ? STORE_REMOVING
                                             : STORE_SHARED;
    host->store =
        store_open(store_dir, settings->work_dir ?: config->work_dir, host->network, access, error);
    if (host->store)
        store_start_cleaner(host->store);
    return host->store != NULL;
}

void host_clear(Host *host)
{
    g_clear_pointer(&host->sandboxes, sandbox_runtime_free);
    g_clear_pointer(&host->store, store_free);
    g_clear_pointer(&host->network, network_free);
}
