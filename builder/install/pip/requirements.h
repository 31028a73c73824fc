/*
 * All that a pip step asks for: its packages, its arguments, and its requirements file with the
 * files that this includes, read as pip would read them and flattened.
 *
 * The step's variables are expanded here. Secrets are not: they stay as ${ID}, so nothing in a
 * Requirements is secret unless the user wrote it out. Mistakes are ERROR_USAGE, with their place.
 */
#pragma once

#include "builder/install/install.h"
#include "builder/install/pip/requirement.h"

/* Where packages are looked for. The lists may be NULL. */
typedef struct {
    char *main; /* NULL for the client's default */
    GStrv extra;
    GStrv find_links; /* URLs, or paths as in a PipRequirement */
} PipIndexes;

typedef struct {
    GPtrArray *wanted;      /* of PipRequirement */
    GPtrArray *constraints; /* of PipRequirement */
    GStrv uv_flags;         /* the options that uv has too, in its spelling; may be NULL */
    GStrv uv_env;           /* those that it takes as variables; may be NULL */
    PipIndexes indexes;     /* the step's own */
    PipIndexes inherited;   /* from the image's and the host's pip configuration */
    GStrv indispensable;    /* those of them that the user names, and not the base; may be NULL */
    json_t *files;          /* path -> digest, of the requirements files read from the context */
    GPtrArray *paths;       /* the wheels, projects and folders that they name in the context */
    unsigned files_read;    /* each as often as it is included */
    bool no_index;
    bool no_deps;
    bool no_compile;
    bool prefer_binary;
    bool require_hashes;
    bool upgrade;
    bool reinstall;
} Requirements;

/* Files in the image are passed over while the context has no root filesystem. */
Requirements *requirements_read(const InstallRequest *request, const InstallContext *context,
                                GError **error);
/* Adds one setting of pip's configuration. Those that mean nothing here are ignored. */
bool requirements_inherit(Requirements *requirements, const InstallContext *context,
                          const char *name, const char *value, GError **error);
void requirements_free(Requirements *requirements);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Requirements, requirements_free)

/* The first of that normalised name in an array of PipRequirement, or NULL. */
PipRequirement *requirements_find(const GPtrArray *list, const char *name);
