/*
 * One requirement as pip reads it: a name with versions, a URL or a path.
 *
 * It is only taken apart here. Versions and markers are left for the resolver to interpret.
 */
#pragma once

#include "support/error.h"

typedef struct {
    char *name;     /* normalised; NULL for a URL or path that does not say */
    char *extras;   /* "[a,b]"; this and the next two may be empty, never NULL */
    char *versions; /* ">=1.0,<2" */
    char *marker;
    char *url;
    char *path; /* relative paths are in the context, absolute ones in the image */
    bool editable;
    GStrv hashes; /* SHA-256, in hex; may be NULL */
} PipRequirement;

/* `text` has no options or comment. Fails with ERROR_USAGE. */
PipRequirement *requirement_parse(const char *text, GError **error);
void requirement_free(PipRequirement *requirement);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PipRequirement, requirement_free)

/* A line for a requirements file, without hashes. Relative paths start at `context_dir`. */
char *requirement_format(const PipRequirement *requirement, const char *context_dir);

/* Whether `place` is a URL, or a secret that is taken to hold one, and not a path. */
bool requirement_place_is_url(const char *place);
/* Whether it names a wheel or a source distribution, and not a folder. */
bool requirement_path_is_archive(const char *path);
/* The path that `place` gives, whether plainly or as a file: URL. */
char *requirement_place_to_path(const char *place);
/* The file: URL of a path, which starts at `context_dir` if it is relative. */
char *requirement_path_to_url(const char *path, const char *context_dir);
