/* A model's files and the way to their content, whichever source it has. */
#pragma once

#include "builder/models/hub.h"
#include "builder/store/context.h"
#include "registry/http.h"

/* All borrowed. */
typedef struct {
    const ModelRequest *request;
    Sandbox step; /* for its store, network, variables and secrets */
    const char *context_dir, *recipe_file;
    bool mirror_is_recipes;
    bool offline;
} ModelAccess;

typedef struct {
    /* As in request.h. An address that is not locked has "version" in place of a file's hash. */
    json_t *pin;
    Context *context;   /* these two only for MODEL_FROM_CONTEXT */
    GPtrArray *entries; /* of Entry, one for each of the pin's files */
    bool is_one_file;   /* and not a folder that has one */

    /* The rest is private. */
    const ModelRequest *request;
    Hub *hub;
    HttpClient *client;
    char *address;
    GHashTable *by_path; /* of `entries` */
} Model;

/*
 * `earlier` is the lock's pin of the same source, or NULL. It is taken if it holds, and otherwise
 * keeps its revision. With `for_lock`, every file gets a hash.
 */
Model *model_open(const ModelAccess *access, json_t *earlier, bool for_lock, GError **error);
void model_free(Model *model);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Model, model_free)

/* Writes one of the pin's files, without verifying it or finishing `sink`. Thread-safe. */
bool model_read(const Model *model, const char *path, Sink *sink, GError **error);
