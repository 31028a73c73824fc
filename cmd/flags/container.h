/* The flags that say how a command starts in an image, as Docker's `run` has them. */
#pragma once

#include "builder/sandbox/sandbox.h"
#include "cmd/cli.h"

typedef struct {
    char *user, *entrypoint, *workdir;
    GStrv volumes, env;
} ContainerFlags;

/* Adds --volume, --env, --user, --workdir and --entrypoint. */
void container_flags_add(ContainerFlags *flags, Cli *cli);

/*
 * An array of Mount, which borrows from the flags and cuts them into their fields. A volume that
 * says neither :ro nor :rw gets `by_default`.
 */
GArray *container_flags_list_volumes(ContainerFlags *flags, Mount by_default, GError **error);
/* As in Docker: a command replaces the image's, and --entrypoint drops it. */
GStrv container_flags_choose_argv(const ContainerFlags *flags, const json_t *config, char **command,
                                  GError **error);
void container_flags_overlay_env(const ContainerFlags *flags, GStrv *env);
