/* One model on the Hugging Face hub, or on the mirrors that stand for it. */
#pragma once

#include "builder/models/request.h"
#include "builder/sandbox/sandbox.h"

typedef struct Hub Hub;

/*
 * Sends nothing yet. `step` has the network, and the step's variables and secrets. The host's token
 * goes only to a server that the host has chosen, and so not if `mirror_is_recipes`.
 */
Hub *hub_open(const ModelRequest *request, const Sandbox *step, bool mirror_is_recipes,
              GError **error);
void hub_free(Hub *hub);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Hub, hub_free)

/* The pin of a branch, tag or commit. No file is downloaded. */
json_t *hub_resolve(Hub *hub, const char *revision, GError **error);
/* Does not finish `sink`. Thread-safe. */
bool hub_download(Hub *hub, const char *commit, const char *path, Sink *sink, GError **error);

/* Adds the files in one page of a listing to `files`, in a pin's form. */
bool hub_read_listing(const GByteArray *page, json_t *files, GError **error);
