/*
 * Installed packages, as their installers' own records describe them.
 *
 * Paths here are those of an Entry: from the root, with no leading slash.
 */
#pragma once

#include "builder/store/tree.h"
#include "support/size.h"

typedef enum {
    ORIGIN_OTHER, /* no installer's: a `run` or `copy` step put it there */
    ORIGIN_BASE,
    ORIGIN_APT,
    ORIGIN_CONDA,
    ORIGIN_PIP,
    ORIGIN_R,
} PackageOrigin;

/* "other", "base", "apt", "conda", "pip" or "R". */
const char *origin_get_name(PackageOrigin origin);

typedef struct {
    PackageOrigin origin; /* the installer */
    char *name;           /* pip's are normalised: nvidia-nccl-cu12 */
    char *version;        /* empty if unknown */
    char *build;          /* conda's build string, apt's architecture, or empty */
    char *source;   /* apt's Source, "NAME" or "NAME (VERSION)"; conda's CHANNEL/SUBDIR; or NULL */
    char *home;     /* conda's prefix, pip's site-packages, an R package's own folder, or empty */
    char *metadata; /* the file that this was read from */
    GPtrArray *files; /* of paths, with `metadata`; some may not exist. R owns all of `home`. */
    GPtrArray *requirements; /* of strings, as conda or a wheel states them */
} Package;

Package *package_new(void);
void package_free(Package *package);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Package, package_free)

GPtrArray *package_array_new(void);

/* dpkg keeps the list of a removed package's configuration files, and so it seems to be there. */
bool package_is_removed(const Package *package);

/* A larger record is passed over. */
#define PACKAGE_RECORD_LIMIT (64 * MIB)

/* Whose record a file at this path is, or ORIGIN_OTHER. */
PackageOrigin package_recognise(const char *path);

/*
 * The packages that a recognised file describes; none if it is malformed. Two files may each tell
 * part: pip's METADATA and dpkg's status list no files, and dpkg's lists give no version.
 */
GPtrArray *package_parse(const char *path, GBytes *content);
/* The first field of a line of a wheel's RECORD, unquoted. */
char *package_dup_wheel_path(const char *line);

/*
 * The conda and pip packages whose records are among `entries`, the result of tree_scan():
 * conda's first. A Python package that conda installed is conda's alone.
 */
GPtrArray *packages_in_tree(const Tree *tree, const GPtrArray *entries, GError **error);

/* An index from paths to packages, which it borrows. Of two that list a path, the first owns it. */
GHashTable *package_owners_new(const GPtrArray *packages);
/* May be NULL. Bytecode that was compiled after the installation goes with its source. */
Package *package_owners_find(GHashTable *owners, const char *path);
