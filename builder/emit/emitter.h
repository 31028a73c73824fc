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
    uint64_t model_size; /* of the images that are mounted */
    json_t *values;      /* for templates */
    GString *text;
    json_t *result;
} Emitter;

void emitter_clear(Emitter *emitter);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Emitter, emitter_clear)

/* Consumes `value`. NULL unsets the name. */
void emitter_take(Emitter *emitter, const char *name, json_t *value);
/* `text` may be NULL. */
void emitter_set(Emitter *emitter, const char *name, const char *text);
void emitter_warn(Emitter *emitter, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* False whenever the image's files were not read. */
bool emitter_lacks_program(const Emitter *emitter, const char *name);
/* As annotations_look_up(), but NULL too if it is empty or too long to show. */
const char *emitter_get_annotation(const Emitter *emitter, const char *name);
/* A generous guess at how long a node takes to pull and unpack the image, in whole minutes. */
int emitter_guess_pull_seconds(const Emitter *emitter);
/* Of the values so far. A Job cannot be changed, so each different one needs a name of its own. */
Digest emitter_digest_values(const Emitter *emitter);
/* REPOSITORY@DIGEST. Warns if that registry lacks the image. */
char *emitter_pin_image(Emitter *emitter, const Reference *reference, const Image *image);
/* Sets "model_volumes", "model_mounts" and "model_env", for --model. */
bool emitter_mount_models(Emitter *emitter, GError **error);
/* Sets "cukiln_image", pinned if its registry answers. */
bool emitter_pin_cukiln_image(Emitter *emitter, GError **error);

/* The kinds. Each appends to `text`. */
bool emit_dask(Emitter *emitter, GError **error);
bool emit_rapids(Emitter *emitter, GError **error);
bool emit_jupyterhub(Emitter *emitter, GError **error);
bool emit_k8s(Emitter *emitter, GError **error);
bool emit_openshift(Emitter *emitter, GError **error);
bool emit_slurm(Emitter *emitter, GError **error);
bool emit_smoke_job(Emitter *emitter, GError **error);
bool emit_build_job(Emitter *emitter, GError **error);
