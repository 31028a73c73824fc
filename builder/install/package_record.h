/* The package cache's records: in which tree a package lies, and at which paths. */
#pragma once

#include "builder/install/package_cache.h"
#include "builder/store/account.h"

typedef struct {
    Tree *tree;
    GStrv paths;
} CachedPackage;

/* What the packages are installed over, and by whom. */
typedef struct {
    Rootfs *rootfs;
    Account *installer;
} PackageGround;

/* NULL unless the store has the record and its tree, and `ground` would give the same files. */
CachedPackage *cached_package_recall(const Store *store, const Digest *key,
                                     const PackageGround *ground);
void cached_package_free(CachedPackage *package);

/*
 * Records each package of `origin` that lies whole and undisputed in the top tree of `stack`.
 * `entries` are that tree's, and `keys` maps the names that may be cached to their Digest.
 */
bool cached_packages_record(const Store *store, const Rootfs *stack, const GPtrArray *entries,
                            PackageOrigin origin, GHashTable *keys, const PackageGround *ground,
                            GError **error);
