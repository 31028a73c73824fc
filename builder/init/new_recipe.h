/* What the sources have said so far. Only the files of this folder include it. */
#pragma once

#include "builder/cuda/target.h"
#include "support/yaml_node.h"

typedef struct {
    const char *folder;
    char *base;            /* from a chart's values; may be NULL */
    Target *target;        /* likewise; may be empty */
    const Target *chosen;  /* the one that the recipe gets */
    char *r_base;          /* for a renv.lock; may be NULL */
    GString *steps;        /* as YAML */
    GStrv requirements;    /* the files that steps install already; may be NULL */
    GStrv system_packages; /* that the steps need; may be NULL */
    char *python_needs;    /* a manifest that says which Python it needs; may be NULL */
    bool reads_last;       /* of the sources that were found in the folder */
    bool has_project;
    bool needs_python;
    bool has_python;
} NewRecipe;

/* Consumes `value`. */
void new_recipe_add_step(NewRecipe *recipe, const char *comment, const char *installer,
                         json_t *value);

/* `packages` are Debian's, with spaces between them. */
void new_recipe_need(NewRecipe *recipe, const char *packages);
/* Adds those that the Python packages in a manifest, a lock or a list of requirements need. */
void new_recipe_note_needs(NewRecipe *recipe, const char *text);

/* `path` is a file on the host, which must lie in the recipe's folder. This gives its place there.
 */
char *new_recipe_dup_path(const NewRecipe *recipe, const char *path, GError **error);
bool new_recipe_read_project(NewRecipe *recipe, const char *path, GError **error);
bool new_recipe_read_environment(NewRecipe *recipe, const char *path, GError **error);
bool new_recipe_read_requirements(NewRecipe *recipe, const char *path, GError **error);
/* The values of Dask's Helm chart, or of RAPIDS's. */
bool new_recipe_read_chart_values(NewRecipe *recipe, const YamlNode *root, GError **error);
