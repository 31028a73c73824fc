/* pixi.lock and conda-lock.yml, which list each package by its address. Uses no network. */
#pragma once

#include "builder/cuda/compat.h"
#include "builder/install/project.h"
#include "support/yaml_node.h"

/* One environment of such a file, on one platform. */
typedef struct {
    json_t *conda; /* pins, as of an explicit list */
    json_t *pip;   /* pins; a local project's has only its `path`, from the file's folder */
} LockedEnvironment;

void locked_environment_clear(LockedEnvironment *environment);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LockedEnvironment, locked_environment_clear)

YamlNode *conda_lock_parse(const char *path, const char *text, GError **error);
/* By its content. PROJECT_NONE for any other YAML. */
ProjectFormat conda_lock_get_format(const YamlNode *root);

/* `name` is pixi's environment, and `groups` are conda-lock's categories. All three may be NULL. */
bool conda_lock_read(const YamlNode *root, const Target *target, const char *name, GStrv groups,
                     LockedEnvironment *environment, GError **error);

/* If it does not suit, `*culprit` is the pin at fault. */
Fit conda_lock_judge(const LockedEnvironment *environment, const Target *target, Pin *culprit);
/* The environment of a pixi.lock that best serves the target's GPUs, or NULL if none does. */
const char *conda_lock_choose_environment(const YamlNode *root, const Target *target);
