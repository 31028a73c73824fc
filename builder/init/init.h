/* Writes a first recipe from what is at hand. docs/init.md says what that may be. */
#pragma once

#include "builder/cuda/target.h"

/* Borrowed for the call. */
typedef struct {
    const char *folder;         /* the build context */
    const char *const *sources; /* files to read; NULL for those with the usual names in `folder` */
    const char *base;           /* may be NULL */
    const char *const *tags;    /* may be NULL */
    const Target *target;       /* if empty, the sources' or else this host's takes its place */
} InitRequest;

/* The text of a recipe that parses. Mistakes in the sources are ERROR_USAGE, with their place. */
char *init_compose(const InitRequest *request, GError **error);

/* Whether the recipe still has the step that stood in for sources. */
bool init_is_example(const char *path);

/* Unless `replace`, fails with ERROR_USAGE if anything is at `path`. */
bool init_save(const char *path, const char *text, bool replace, GError **error);
