/* A site's network settings, shared by the registry client and the steps. */
#pragma once

#include <stdint.h>

#include "support/yaml_node.h"

/* Of one registry. Zero stands for none. */
typedef struct {
    uint64_t chunk_size;
    uint64_t largest_layer;
} UploadLimits;

typedef struct {
    char *ca_file;        /* trusted in addition to the host's certificates; may be NULL */
    GStrv insecure_hosts; /* registries that may speak plain HTTP; may be NULL */
    GHashTable *mirrors;  /* a registry's host, or a name such as apt or pip -> GStrv */

    unsigned retries;          /* in a row, with no progress between them */
    GTimeSpan retry_delay;     /* before the first; it then doubles */
    GTimeSpan stall_timeout;   /* how long a transfer may move no data */
    uint64_t chunk_size;       /* unless 0, wins over each registry's */
    GHashTable *upload_limits; /* a registry's host -> UploadLimits */
} Network;

Network *network_new(void);
void network_free(Network *network);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Network, network_free)

/* An empty table of the kind that Network.mirrors is. */
GHashTable *mirror_table_new(void);
/* Adds the rows of a `mirrors` map, which may be NULL, from a recipe or the site's settings. */
bool mirror_table_read(GHashTable *mirrors, const YamlNode *map, GError **error);
/* Copies in the rows of `mirrors`, which replace those of the same name. */
void network_add_mirrors(Network *network, GHashTable *mirrors);
/* The mirrors of `name` in order of preference; never NULL. */
const char *const *network_get_mirrors(const Network *network, const char *name);

/* The path of the host's own CA bundle, or NULL if it has none. */
const char *network_get_host_ca_bundle(void);
