/*
 * Finds shared libraries as the image's own loader would, without running anything.
 *
 * The order is glibc's: a library that is loaded already; the RPATHs of the file and of those that
 * loaded it, unless it has a RUNPATH; LD_LIBRARY_PATH; its RUNPATH; ld.so.cache; the default
 * folders. Files for another machine are passed over. The host's driver libraries arrive through
 * the cache, so a copy in the image wins here only if it is found before that.
 */
#pragma once

#include "builder/inventory/inventory.h"

typedef struct Loader Loader;

/* Borrows the inventory. `config` is the image's, for its platform and its variables. */
Loader *loader_new(const Inventory *inventory, const json_t *config);
void loader_free(Loader *loader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Loader, loader_free)

/* Whether the file is built for the image's platform. */
bool loader_accepts(const Loader *loader, const Binary *binary);
bool name_has_prefix_in(const char *name, const char *const *prefixes);
/* Whether the host supplies a library of this name, as it does libcuda.so.1. */
bool library_comes_from_host(const char *name);

typedef enum {
    FOUND_NOWHERE,
    FOUND_BY_PATH, /* the program, a module, or a library that is opened by its path */
    FOUND_IN_RPATH,
    FOUND_IN_LIBRARY_PATH,
    FOUND_IN_RUNPATH,
    FOUND_IN_CACHE,
    FOUND_IN_DEFAULT,
    FOUND_AFTER_LDCONFIG, /* not in the cache yet, which NVIDIA's runtime renews at each start */
    FOUND_ON_HOST,
} Route;

/* "RPATH", "LD_LIBRARY_PATH", "ld.so.cache" and so on. */
const char *route_get_name(Route route);

typedef enum {
    LOAD_REQUIRED,  /* without it the import fails, or the framework cannot use the GPU */
    LOAD_ON_DEMAND, /* only some operations fail without it */
} LoadNeed;

typedef struct Loaded Loaded;
struct Loaded {
    char *name; /* as asked for */
    Route route;
    char *path;                /* where it was found, links unresolved; NULL with no `file` */
    const InventoryFile *file; /* NULL for FOUND_NOWHERE and FOUND_ON_HOST */
    /* Another file of that name, which would have been loaded but for `file`; or NULL. */
    const InventoryFile *shadowed;
    const Loaded *needed_by; /* NULL for the first */
    bool dlopened;           /* so that DT_NEEDED does not show it */
    LoadNeed need;
};

/* A library was found, but lacks what another file wants of it. */
typedef struct {
    const Loaded *user;
    const Loaded *library;
    const char *name; /* "GLIBC_2.32" or "__nvJitLinkAddData_12_4" */
    bool is_symbol;   /* and not a version */
} Unmet;

/* What one process would load. It borrows from the loader. */
typedef struct {
    GPtrArray *loaded; /* of Loaded, in order, each once, those found nowhere included */
    GArray *unmet;     /* of Unmet */

    /* The rest is private. */
    GHashTable *by_name;      /* each name that a library which was found answers to */
    GPtrArray *spare_folders; /* where the framework itself looks when the loader fails */
} LinkMap;

/* What ldd would show. */
LinkMap *link_map_of_file(const Loader *loader, const InventoryFile *file);
/*
 * Importing the framework and using the GPU: its interpreter, what it preloads, its modules, and
 * what they open at run time, the driver included.
 */
LinkMap *link_map_of_framework(const Loader *loader, const Framework *framework);
/* What opening `module` adds to the process of `before`, which must outlive the result. */
LinkMap *link_map_of_extension(const Loader *loader, const LinkMap *before,
                               const InventoryFile *module);
void link_map_free(LinkMap *map);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LinkMap, link_map_free)

/* By the name asked for or the SONAME. NULL if nothing asked for it. */
const Loaded *link_map_find(const LinkMap *map, const char *name);

/* Every file that dlopen(name) could find, best first, from a program with no RPATH. */
GPtrArray *loader_list_candidates(const Loader *loader, const char *name); /* of Loaded */

/* A folder that ldconfig indexes, as it does again whenever a host mounts its driver. */
typedef struct {
    char *folder;
    const InventoryFile *source; /* the file of ld.so.conf that names it */
} ConfiguredFolder;

/* Of ConfiguredFolder, in the order that ldconfig reads them. */
const GPtrArray *loader_get_configured_folders(const Loader *loader);
