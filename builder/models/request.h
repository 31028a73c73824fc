/* What a model step asks for. */
#pragma once

#include "support/json.h"

typedef enum {
    MODEL_FROM_CONTEXT,
    MODEL_FROM_HUB,
    MODEL_FROM_ADDRESS,
} ModelSource;

/* The lists are NULL unless they are given. */
typedef struct {
    ModelSource source;
    char *from;     /* as written */
    char *name;     /* ORG/NAME on the hub; otherwise that of the file or folder */
    char *revision; /* on the hub; may be NULL */
    char *to;       /* NULL for the hub's cache */
    GStrv include, exclude;
    char *sha256; /* of the file at an address; may be NULL */
    char *license;
} ModelRequest;

void model_request_clear(ModelRequest *request);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ModelRequest, model_request_clear)

/* Sets the first four fields. Fails with ERROR_USAGE. */
bool model_request_set_source(ModelRequest *request, const char *from, GError **error);

/*
 * A model's pin is {name, from, include, exclude, revision, license, files[]}, where a file is
 * {path, size} with its "sha256", or for a small one of the hub its ID in "git". This gives the
 * part that the request decides, without credentials.
 */
json_t *model_pin_new(const ModelRequest *request);
/* Whether the pin is for this source, and whether it is for the same files of it too. */
bool model_pin_has_source(const json_t *pin, const ModelRequest *request);
bool model_pin_holds(const json_t *pin, const ModelRequest *request);
/* For one that comes from a server or a lock file. No path of it may lead elsewhere. */
bool model_pin_check(const json_t *pin, GError **error);
