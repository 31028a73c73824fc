#include "builder/host/host.h"

#include "builder/host/config.h"
#include "builder/host/tables.h"
#include "support/idmap.h"
#include "support/parallel.h"
#include "support/size.h"
#include "support/text.h"

void site_settings_clear(SiteSettings *settings)
{
    g_free(settings->store_dir);
    g_free(settings->work_dir);
    g_free(settings->ca_file);
    g_strfreev(settings->insecure_hosts);
    g_free(settings->chunk_size);
}

static bool add_network_flags(SiteConfig *config, const SiteSettings *settings, GError **error)
{
    if (settings->ca_file)
        text_assign(&config->network->ca_file, settings->ca_file);
    for (char **host = settings->insecure_hosts; host && *host; host++) {
        if (!site_config_allow_plain_http(config, *host, error))
            return error_wrap(error, "--insecure-registry");
    }
    return !settings->chunk_size ||
           size_parse(settings->chunk_size, &config->network->chunk_size, error) ||
           error_wrap(error, "--chunk-size");
}

bool site_open_network(Site *site, const SiteSettings *settings, GError **error)
{
    g_autoptr(SiteConfig) config = site_config_load(error);
    if (!config || !add_network_flags(config, settings, error))
        return false;
    site->network = g_steal_pointer(&config->network);
    return true;
}

bool site_open(Site *site, const SiteSettings *settings, SiteUse use, GError **error)
{
    g_autoptr(SiteConfig) config = site_config_load(error);
    if (!config || !add_network_flags(config, settings, error) ||
        !site_tables_load(config->tables_dir, error))
        return false;
    g_autofree char *default_store = g_build_filename(g_get_user_data_dir(), "cukiln", NULL);
    const char *store_dir = settings->store_dir ?: g_getenv("CUKILN_STORE");
    if (!store_dir || !*store_dir)
        store_dir = config->store_dir ?: default_store;

    site->offline = settings->offline;
    site->jobs = settings->jobs ? (unsigned)settings->jobs : parallel_default_jobs();
    site->network = g_steal_pointer(&config->network);
    if (use == SITE_TREES || use == SITE_ALONE)
        idmap_enter();
    StoreAccess access = use == SITE_ALONE   ? STORE_ALONE
                         : use == SITE_NAMES ? STORE_REMOVING
                                             : STORE_SHARED;
    site->store =
        store_open(store_dir, settings->work_dir ?: config->work_dir, site->network, access, error);
    if (site->store)
        store_start_janitor(site->store);
    return site->store != NULL;
}

void site_clear(Site *site)
{
    g_clear_pointer(&site->store, store_free);
    g_clear_pointer(&site->network, network_free);
}
