/* conda's settings, as JSON objects whose scalars are all text. */
#pragma once

#include "builder/install/conda/prefix.h"
#include "builder/install/inputs/inputs.h"

/* Patterns for the files of settings, from the weakest to the strongest. */
GStrv condarc_list_places(const char *const *env, const char *root, const char *home,
                          const char *prefix);
/* The file's scalars and rows win, and its lists go first. `problem` is why there is no `file`. */
bool condarc_merge_file(json_t *settings, const YamlNode *file, const GError *problem,
                        GError **error);
void condarc_merge_variables(json_t *settings, const char *const *env);
/* Replaces each ${NAME}, at any depth. */
bool condarc_expand(json_t *value, const Sandbox *variables, GError **error);

/*
 * The image's .condarc files and CONDA_CHANNEL* variables, merged in conda's order. The prefix's
 * conda-meta/pinned is added to "pinned_packages".
 */
json_t *condarc_read_image(Inputs *inputs, const Rootfs *rootfs, const char *const *env,
                           const char *home, const CondaPrefix *prefix, GError **error);

/*
 * `image`, under the site's word on where channels are: the host's own conda settings, and
 * `mirrors.conda` as the channel alias. The result may hold credentials.
 */
json_t *condarc_lend_site(const json_t *image, const Inputs *inputs, const Sandbox *sandbox,
                          GError **error);
