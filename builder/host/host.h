/* Where cukiln works and what it may reach: the settings of this machine, not of one recipe. */
#pragma once

#include "builder/store/store.h"
#include "support/network.h"

typedef struct {
    Store *store;
    Network *network;
    unsigned jobs;
    bool offline; /* no registry is asked what a plain name means */
} Site;

enum {
    SITE_MOST_JOBS = 256
};

/* What the command line said. Fields left at zero come from the site's configuration. */
typedef struct {
    char *store_dir;
    char *work_dir;
    char *ca_file;
    GStrv insecure_hosts;
    char *chunk_size;
    int jobs;
    gboolean offline;
} SiteSettings;

void site_settings_clear(SiteSettings *settings);

typedef enum {
    SITE_BLOBS, /* the command moves or reads images */
    SITE_TREES, /* it also unpacks or runs them, so it enters the user namespace first */
    SITE_NAMES, /* it only removes names, with STORE_REMOVING */
    SITE_ALONE, /* it only deletes: as SITE_TREES, but with STORE_ALONE */
} SiteUse;

/* Must come before any thread starts. */
bool site_open(Site *site, const SiteSettings *settings, SiteUse use, GError **error);
/* Sets only `site->network`, for a command that needs no store. */
bool site_open_network(Site *site, const SiteSettings *settings, GError **error);
void site_clear(Site *site);
