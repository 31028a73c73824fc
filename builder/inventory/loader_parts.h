/* What the loader's own files share. */
#pragma once

#include "builder/inventory/loader.h"

struct Loader {
    const Inventory *inventory;
    unsigned machine;   /* 0 for a platform that is not known, which accepts any */
    char *lib;          /* the value of $LIB */
    char *working_dir;  /* for empty and relative elements of a search path */
    char *library_path; /* may be NULL */
    GStrv preloads;     /* LD_PRELOAD and ld.so.preload; some are empty */
    GStrv default_folders;
    GHashTable *cache;     /* a library's name -> its paths, best first */
    GPtrArray *configured; /* of ConfiguredFolder */
};

/* A table of the kind that Loader.cache is. A damaged file gives the entries that can be read. */
GHashTable *ld_cache_read(const Inventory *inventory);
/* An array of ConfiguredFolder. */
GPtrArray *ld_conf_read(const Inventory *inventory);

void loaded_free(Loaded *loaded);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Loaded, loaded_free)
GPtrArray *loaded_array_new(void);

/* What `user`, which may be NULL, could get for `name`: of Loaded, best first, distinct. */
GPtrArray *loader_search(const Loader *loader, const Loaded *user, const char *name);

/* The same for the folders of ld.so.conf, whatever the cache says. */
GPtrArray *loader_search_configured(const Loader *loader, const char *name);

/* A process in which libraries are being loaded. */
typedef struct {
    const Loader *loader;
    const LinkMap *before; /* may be NULL */
    LinkMap *map;
} Linking;

LinkMap *link_map_new(void);
/* Each of these two is one dlopen(): it loads the library and all that it needs. */
const Loaded *linking_open_file(Linking *linking, const Loaded *user, const InventoryFile *file,
                                LoadNeed need);
const Loaded *linking_open_name(Linking *linking, const Loaded *user, const char *name,
                                LoadNeed need);
/* Starts a program, with what the image preloads. */
const Loaded *linking_start(Linking *linking, const InventoryFile *program);
/* The library of that name in the spare folders, or NULL. */
const InventoryFile *link_map_find_spare(const Loader *loader, const LinkMap *map,
                                         const char *name);
