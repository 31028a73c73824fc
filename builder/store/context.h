/* The folder or image that a build copies from. No path or link leads out of it. */
#pragma once

#include "builder/store/ignore.h"
#include "builder/store/rootfs.h"
#include "image/entry.h"

typedef struct Context Context;

/* Hides what its .containerignore or else .dockerignore lists, and the store, should that lie
 * inside. */
Context *context_open(const char *directory, const Store *store, GError **error);
/* The same, but DOCKERFILE.dockerignore or else DOCKERFILE.containerignore comes before those. */
Context *context_open_for(const char *directory, const char *dockerfile, const Store *store,
                          GError **error);
/* These two hide nothing. `name` serves error messages. */
Context *context_of_folder(const char *directory, GError **error);
Context *context_of_image(const Rootfs *rootfs, const char *name, const Store *store,
                          GError **error);
void context_free(Context *context);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Context, context_free)

/* The name of its ignore file, whether or not that exists. NULL if it hides nothing. */
const char *context_get_ignore_file(const Context *context);
/* Of a folder. */
const Tree *context_get_tree(const Context *context);
/* These two take the path of an entry. */
const Tree *context_find_tree(const Context *context, const char *path);
int context_open_file(const Context *context, const char *path, GError **error);

/* The absolute paths that `pattern` matches. One without wildcards must match. */
GPtrArray *context_match(const Context *context, const char *pattern, GError **error);
/*
 * The entry that a match leads to, followed by all that lies below it. Their paths are relative to
 * the context. Each name of a file is a file of its own.
 */
GPtrArray *context_scan(const Context *context, const char *match, GError **error);
/* The same, less what `unwanted` excludes. Its patterns start at the match. */
GPtrArray *context_select(const Context *context, const char *match, const IgnoreList *unwanted,
                          GError **error);

/*
 * Whether all that those two have listed of this context is still as it was then. A step keeps the
 * context open from the making of its key, and asks once it has read the files. The error names
 * one that changed, and then the step's result must not be cached under that key.
 */
bool context_confirm(const Context *context, GError **error);
