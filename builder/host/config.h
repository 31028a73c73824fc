/* The settings file: $CUKILN_CONFIG, else cukiln/config.yaml in the XDG config folder. */
#pragma once

#include "support/error.h"
#include "support/network.h"

/* Paths are absolute, or NULL where the file does not give them. */
typedef struct {
    char *store_dir;
    char *work_dir;
    char *tables_dir; /* always: tables/ beside the file, whether or not either exists */
    Network *network;
} HostConfig;

/* Only a file that $CUKILN_CONFIG names has to exist. */
HostConfig *host_config_load(GError **error);
void host_config_free(HostConfig *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HostConfig, host_config_free)

/* Adds the rows in `tables_dir` to those of builder/cuda. Must come before any thread starts. */
bool host_config_load_tables(const HostConfig *config, GError **error);

/* Takes HOST[:PORT], also when written as a URL. */
bool host_config_allow_plain_http(HostConfig *config, const char *host, GError **error);
