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
} Sketch;

/* Consumes `value`. */
void sketch_add_step(Sketch *sketch, const char *comment, const char *installer, json_t *value);

/* `path` is a file on the host, which must lie in the sketch's folder. */
bool sketch_read_environment(Sketch *sketch, const char *path, GError **error);
bool sketch_read_requirements(Sketch *sketch, const char *path, GError **error);
/* The values of Dask's Helm chart, or of RAPIDS's. */
bool sketch_read_chart_values(Sketch *sketch, const YamlNode *root, GError **error);
