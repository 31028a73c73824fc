/*
 * Packages as earlier builds installed them, so that a changed list installs only what changed.
 *
 * What an installer has just written is kept as a tree, before any script can touch it, with a
 * record of each package's paths. A later step links those files instead of installing them. A
 * package whose files clash with another's is installed every time, since order decides the winner.
 */
#pragma once

#include "builder/install/install.h"
#include "builder/inventory/package.h"

/* Of an archive. Installing one alone costs a few more commands, which this much work hides. */
#define LARGE_DOWNLOAD ((int64_t)32 << 20)

/* Works in the step's draft, stacked on `below` instead of the step's own rootfs. */
typedef bool (*PackageAction)(const Rootfs *below, const json_t *pins, void *data, GError **error);

typedef struct {
    PackageOrigin origin;
    const json_t *pins;
    /*
     * Name -> all that decides that package's files. A package with no entry is never cached, nor
     * is one whose entry `install` replaces with null.
     */
    const json_t *identities;
    const char *home; /* the folder that the packages go into */
    const char *user; /* who installs them; may be NULL */
    /* The installer's own cache, which must stay in the draft to be linked from; may be NULL. */
    const char *downloads;
    PackageAction install; /* gets the pins that are not cached, which may be none */
    PackageAction finish;  /* gets them all, once they are in place; may be NULL */
    void *data;

    /* The large pins whose files are the same with no other package there; may be NULL. */
    const json_t *large;
    /* For those: other `data`, with which `install` works in `draft`, beside other such calls. */
    void *(*fork)(void *data, Tree *draft, json_t *identities, GError **error);
    GDestroyNotify free_fork;
} PackageOrder;

/* Leaves in the draft what installing all the pins would, whether or not any were cached. */
bool package_cache_install(const InstallContext *context, const PackageOrder *order,
                           GError **error);
