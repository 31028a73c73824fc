/* What the sources have said so far. Only the files of this folder include it. */
#pragma once

#include "builder/cuda/target.h"
#include "support/yaml_node.h"

typedef struct {
    const char *folder;
    char *base;         /* from a chart's values; may be NULL */
    Target *target;     /* likewise; may be empty */
    GString *steps;     /* as YAML */
    GStrv requirements; /* the files that steps install already; may be NULL */
    bool needs_git;
    bool needs_python;
    bool has_python;
} NewRecipe;

/* Consumes `value`. */
void new_recipe_add_step(NewRecipe *recipe, const char *comment, const char *installer,
                         json_t *value);

/* `path` is a file on the host, which must lie in the recipe's folder. */
bool new_recipe_read_environment(NewRecipe *recipe, const char *path, GError **error);
bool new_recipe_read_requirements(NewRecipe *recipe, const char *path, GError **error);
/* The values of Dask's Helm chart, or of RAPIDS's. */
bool new_recipe_read_chart_values(NewRecipe *recipe, const YamlNode *root, GError **error);
