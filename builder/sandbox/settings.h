/* What Docker's --add-host, --shm-size, --ulimit and host name argument ask of each step. */
#pragma once

#include <stdint.h>

#include "support/error.h"

typedef struct {
    uint64_t resource, soft, hard; /* as for setrlimit() */
} ResourceLimit;

/* All zeros ask for nothing. */
typedef struct {
    GStrv hosts; /* lines for /etc/hosts */
    char *hostname;
    uint64_t shm_size;
    GArray *limits; /* of ResourceLimit */
} SandboxSettings;

void sandbox_settings_clear(SandboxSettings *settings);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SandboxSettings, sandbox_settings_clear)

/* These take what users write, and fail with ERROR_USAGE. The first takes a list with commas. */
bool sandbox_settings_add_hosts(SandboxSettings *settings, const char *text, GError **error);
bool sandbox_settings_add_limit(SandboxSettings *settings, const char *text, GError **error);
bool sandbox_settings_set_hostname(SandboxSettings *settings, const char *text, GError **error);
bool sandbox_settings_set_shm_size(SandboxSettings *settings, const char *text, GError **error);
