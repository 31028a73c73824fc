/* Where cukiln works and what it may reach: the settings of this machine, not of one recipe. */
#pragma once

#include "builder/sandbox/runtime.h"
#include "support/network.h"

typedef struct {
    Store *store;
    Network *network;
    SandboxRuntime *sandboxes;
    unsigned jobs;
    bool offline; /* no registry is asked what a plain name means */
} Host;

enum {
    HOST_MOST_JOBS = 256
};

/* What the command line said. Fields left at zero come from the settings file. */
typedef struct {
    char *store_dir;
    char *work_dir;
    char *ca_file;
    GStrv insecure_hosts;
    char *chunk_size;
    int jobs;
    gboolean offline;
    SandboxMode sandbox;
} HostSettings;

typedef enum {
    HOST_BLOBS, /* the command moves or reads images */
    HOST_TREES, /* it also unpacks or runs them, so it enters the user namespace first */
    HOST_NAMES, /* it only removes names, with STORE_REMOVING */
    HOST_ALONE, /* it only deletes: as HOST_TREES, but with STORE_ALONE */
} HostUse;

/* Must come before any thread starts. */
bool host_open(Host *host, const HostSettings *settings, HostUse use, GError **error);
/* Sets only `host->network`, for a command that needs no store. */
bool host_open_network(Host *host, const HostSettings *settings, GError **error);
void host_clear(Host *host);
