/* What the kinds share. Only the files of this folder include it. */
#pragma once

#include "builder/emit/emit.h"
#include "builder/inventory/inventory.h"

typedef struct {
    const Host *host;
    const EmitRequest *request;
    const EmitOptions *options;
    Inventory *inventory; /* NULL under --quick, and for kinds that look for nothing */
    char *name;           /* fit for any Kubernetes object, with room for a suffix */
    char *reference;      /* REPOSITORY@DIGEST; NULL for a local image or one yet to be built */
    int gpu_count;
    json_t *values; /* for templates */
    GString *text;
    json_t *result;
} Emission;

void emission_clear(Emission *emission);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Emission, emission_clear)

/* Consumes `value`. NULL unsets the name. */
void emission_take(Emission *emission, const char *name, json_t *value);
/* `text` may be NULL. */
void emission_set(Emission *emission, const char *name, const char *text);
void emission_warn(Emission *emission, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* False whenever the image's files were not read. */
bool emission_lacks_program(const Emission *emission, const char *name);
/* As annotations_look_up(), but NULL too if it is empty or too long to show. */
const char *emission_get_annotation(const Emission *emission, const char *name);
/* A generous guess at how long a node takes to pull and unpack the image, in whole minutes. */
int emission_guess_pull_seconds(const Emission *emission);
/* Of the values so far. A Job cannot be changed, so each different one needs a name of its own. */
Digest emission_digest_values(const Emission *emission);
/* Sets "cukiln_image", pinned if its registry answers. */
bool emission_pin_cukiln_image(Emission *emission, GError **error);

/* The kinds. Each appends to `text`. */
bool emit_dask(Emission *emission, GError **error);
bool emit_rapids(Emission *emission, GError **error);
bool emit_jupyterhub(Emission *emission, GError **error);
bool emit_k8s(Emission *emission, GError **error);
bool emit_openshift(Emission *emission, GError **error);
bool emit_slurm(Emission *emission, GError **error);
bool emit_smoke_job(Emission *emission, GError **error);
bool emit_build_job(Emission *emission, GError **error);
