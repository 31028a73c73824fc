/*
 * Packages that lie in a finished step, and so in its layers, exactly as their installer left them.
 *
 * The step's record lists them under "packages", each by its key in the package cache. That travels
 * with a registry cache, so a machine that has never seen a package can take it from a layer.
 */
#pragma once

#include "builder/inventory/package.h"
#include "builder/sandbox/sandbox.h"

/* Collects what one step installs. */
typedef struct InstalledPackages InstalledPackages;

InstalledPackages *installed_packages_new(void);
void installed_packages_free(InstalledPackages *installed);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(InstalledPackages, installed_packages_free)

typedef struct {
    PackageOrigin origin;
    const char *name;
    const Digest *key;
    const json_t *conditions; /* as in CachedPackage */
} PackageLabel;

/* `tree` holds `paths` as the installer left them. */
void installed_packages_add(InstalledPackages *installed, PackageLabel label, const Tree *tree,
                            GStrv paths);
/* For the step's record: those that its finished draft still has untouched. */
json_t *installed_packages_list(const InstalledPackages *installed, const Tree *draft);

/* Key -> record of RECORDS_PACKED, for each package in a step's record. */
json_t *packed_packages_index(const json_t *step);

/* A package in a tree that was kept or has just been unpacked. */
typedef struct {
    Tree *tree;
    GStrv paths;
    /*
     * When the files are those of a new install. "folders" sums up the image's unusual folders, and
     * "rivals" has, by name, the keys of the wheels that it shares files with.
     */
    json_t *conditions;
} CachedPackage;

void cached_package_free(CachedPackage *package);

/*
 * Name -> CachedPackage, for those of `keys` (name -> Digest) that an earlier step holds. Whatever
 * cannot be had is left out.
 */
GHashTable *packed_packages_open(const Sandbox *sandbox, PackageOrigin origin, GHashTable *keys);
