/*
 * An image's config. It stays a JSON value, so that fields unknown to cukiln pass from a base
 * to the image built on it.
 */
#pragma once

#include "image/platform.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* The config of an image with no layers. */
json_t *config_new(const Platform *platform);

/* A run-time setting by its name in the specification, such as "Cmd". NULL if unset. */
json_t *config_get(const json_t *config, const char *setting);
/* A text setting, such as "User" or "WorkingDir". NULL if unset or empty. */
const char *config_get_text(const json_t *config, const char *setting);
/* Consumes `value`. NULL removes the setting. */
void config_take(json_t *config, const char *setting, json_t *value);

const char *config_get_env(const json_t *config, const char *name);
/* NAME=VALUE strings, for g_environ_setenv() and its kin. */
GStrv config_dup_env(const json_t *config);
void config_set_env(json_t *config, const char *name, const char *value);

const char *config_get_label(const json_t *config, const char *name);
void config_set_label(json_t *config, const char *name, const char *value);
