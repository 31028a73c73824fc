/*
 * Writes the configuration that runs an image on a cluster. docs/emit.md describes each kind.
 *
 * Find the kind, locate the image if the kind runs one, and call emit(). What the image lacks for
 * the kind is a warning, since the user may know better.
 */
#pragma once

#include "builder/cuda/target.h"
#include "builder/host/host.h"
#include "image/reference.h"

/* What the command line said, unchecked. Any of it may be NULL. */
typedef struct {
    char *name;
    char *gpu_count;
    GStrv node_labels; /* KEY=VALUE */
    GStrv models;      /* references */
    char *registry_secret;
    char *runtime;
    char *cukiln_image;
    char *git;
    char *git_secret;
    gboolean quick;
} EmitOptions;

typedef struct EmitKind EmitKind;

/* Borrowed for the call. */
typedef struct {
    const EmitKind *kind;
    const Address *address;
    const EmitOptions *options;
    const char *const *arguments; /* a command, or the flags of a build; never NULL */
    const Image *image;           /* NULL unless emit_kind_runs_image() */
    const Target *target;         /* may be empty, never NULL */
    const GPtrArray
        *platforms; /* of Target: its part for each image, if there are several; else NULL */
} EmitRequest;

/* These two fail with ERROR_USAGE. The second needs no `image` or `target` yet. */
const EmitKind *emit_kind_find(const char *name, GError **error);
bool emit_check_request(const EmitRequest *request, GError **error);

/* False for the kind that builds the image. */
bool emit_kind_runs_image(const EmitKind *kind);

/* {kind, name, reference, digest, text, warnings[]}, and whatever the kind adds. */
json_t *emit(const Host *host, const EmitRequest *request, GError **error);
