/*
 * What an image holds: its files as a container sees them, its packages, and its CUDA software.
 *
 * Each layer is scanned once and the result kept in the store. Nothing here depends on a target or
 * on the image's config. An inventory is immutable, and owns everything that it points to. Paths
 * are absolute, except within a Package. Arrays are never NULL.
 */
#pragma once

#include "builder/cuda/tables.h"
#include "builder/inventory/binary.h"
#include "builder/inventory/package.h"
#include "builder/store/rootfs.h"
#include "image/entry.h"

/* In a manifest: how many layers came from the base. Without it, the first counts as the base. */
#define ANNOTATION_BASE_LAYERS "io.cukiln.base.layers"

typedef struct {
    const Package *package;
    bool in_base;
    uint64_t size; /* of the files that it owns and that are still there */
} InventoryPackage;

/* A Python or R package that apt or conda installed, as part of one of its own. */
typedef struct {
    const Package *package;
    const Package *parent;
} NestedPackage;

typedef struct InventoryFile InventoryFile;
struct InventoryFile {
    char *path;       /* through no symbolic link */
    const char *name; /* the last component */
    EntryKind kind;   /* ENTRY_DIRECTORY, ENTRY_FILE, ENTRY_SYMLINK or ENTRY_FIFO */
    const char *link;
    mode_t mode;
    uid_t uid;
    gid_t gid;
    uint64_t size;
    bool is_hardlink; /* a further name of a file: leave it out of sums */
    guint layer;
    const Binary *binary;    /* of an ELF program or shared library; otherwise NULL */
    GBytes *content;         /* of the few files that scan_keeps_content() names; otherwise NULL */
    InventoryPackage *owner; /* may be NULL */
    InventoryPackage *rival; /* another package that lists the file: one overwrote the other */
    bool in_cache;         /* within conda's pkgs or a .cache: unpacked there, but not installed */
    InventoryFile *parent; /* NULL for the root */
    GPtrArray *children;   /* of a directory, by name; otherwise NULL */
    const struct ScannedFile *inode; /* the same for all names of a file */
};

/* A file that is downloaded with the image and never seen. */
typedef struct {
    const char *path;
    uint64_t size;
    guint layer;
    guint hidden_by; /* the later layer */
    bool replaced;   /* and not deleted */
    const struct ScannedFile *inode;
} HiddenFile;

typedef struct {
    uint64_t size; /* of its files, uncompressed */
    uint64_t hidden_size;
    guint file_count;
} InventoryLayer;

/* One of NVIDIA's libraries. Symbolic links to it and copies in caches are not listed. */
typedef struct {
    const char *name;  /* as in libraries.txt: "cudart"; "cuda" for the driver or its stub */
    const char *title; /* "CUDA Runtime" */
    Version version;   /* as much as is known: 12.4.127, 12.4, 12 or nothing */
    const InventoryFile *file;
} CudaLibrary;

typedef enum {
    FRAMEWORK_FOR_CUDA,
    FRAMEWORK_FOR_CPU,    /* or for another maker's GPUs */
    FRAMEWORK_INCOMPLETE, /* its native libraries are absent, as before R's install_torch() */
} FrameworkFlavour;

/* A package that has a row in workloads.txt. */
typedef struct {
    const WorkloadRow *row;
    char *version; /* may be empty */
    FrameworkFlavour flavour;
    bool is_ignored; /* an optional CPU build that replaced no other, and so is not judged */
    Version cuda;    /* that it was built with: 12.4, or only 12; may be unknown */
    Version cudnn;   /* likewise */
    const InventoryFile *folder; /* what is imported; its parent is site-packages or R's library */
    const InventoryFile *marker; /* its origin is the whole's */
    char *interpreter;           /* the path to run: python or Rscript; NULL if there is none */
    GPtrArray *modules; /* of InventoryFile: the native code that importing it loads, in order */
    GPtrArray *kernels; /* of InventoryFile: its own main libraries with code for GPUs */
} Framework;

typedef struct {
    InventoryFile *root;
    GPtrArray *files;      /* of InventoryFile: all but the root, each directory before its own */
    GPtrArray *binaries;   /* of InventoryFile: those with a `binary` */
    GPtrArray *packages;   /* of InventoryPackage, largest first */
    GArray *nested;        /* of NestedPackage, which are not among those */
    GPtrArray *libraries;  /* of CudaLibrary, in the order of `files` */
    GPtrArray *frameworks; /* of Framework, likewise */
    GPtrArray *hidden;     /* of HiddenFile; none is empty */
    GArray *layers;        /* of InventoryLayer; for a Rootfs, one for each tree */
    guint base_layer_count;

    /* The rest is private. */
    GHashTable *by_path;
    GPtrArray *nodes; /* owns every InventoryFile, those that were hidden too */
    GPtrArray *scans;
} Inventory;

/* The first `base_tree_count` trees are the base's. */
Inventory *inventory_of_rootfs(const Store *store, unsigned jobs, const Rootfs *rootfs,
                               guint base_tree_count, GError **error);
/* The same from the trees' IDs (of Digest). Needs only the trees that were never scanned. */
Inventory *inventory_of_tree_ids(const Store *store, unsigned jobs, const GArray *ids,
                                 guint base_tree_count, GError **error);
/* Of a root that is in use: what this user can read, less other filesystems, such as /proc. */
Inventory *inventory_of_live_root(const Tree *root, unsigned jobs, GError **error);
/* One tree's scan, as scan.h describes it. ERROR_NOT_FOUND if the store has neither. */
GPtrArray *inventory_scan_tree_id(const Store *store, unsigned jobs, const Digest *id,
                                  GError **error);
/* Keeps the scan of a tree that was never unpacked, from its layers (of Descriptor). */
bool inventory_scan_layers_as_tree(const Store *store, const GPtrArray *blobs, const Digest *id,
                                   GError **error);
/* Streams the layers that were never scanned, from the store if it has them, and keeps none. */
Inventory *inventory_of_image(const Store *store, unsigned jobs, const Image *image,
                              GError **error);
void inventory_free(Inventory *inventory);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Inventory, inventory_free)

/* Follows symbolic links, within the image. NULL if there is no such file. */
const InventoryFile *inventory_find(const Inventory *inventory, const char *path);
/* The same for a path from `folder`, which may be NULL to find nothing. */
const InventoryFile *inventory_find_in(const Inventory *inventory, const InventoryFile *folder,
                                       const char *path);
/* The files that a shell pattern names, with links followed, in order and each once. */
GPtrArray *inventory_glob(const Inventory *inventory, const char *pattern);
/* The same from `folder`, which may be NULL. */
GPtrArray *inventory_glob_in(const Inventory *inventory, const InventoryFile *folder,
                             const char *pattern);
/* What a shell would run, given a value of PATH (NULL: the default); or NULL. */
const InventoryFile *inventory_find_program(const Inventory *inventory, const char *search_path,
                                            const char *name);
/* The first word of the entrypoint, or else of the command. NULL if the image lacks it. */
const InventoryFile *startup_find_program(const Inventory *inventory, const json_t *config);
/* Whether a container starts with a script or an activator that may set any variable. */
bool startup_may_set_variables(const Inventory *inventory, const json_t *config);
/* The content of a kept file, with a NUL after it; NULL for any other, and for a NULL `file`. */
const char *inventory_file_get_text(const InventoryFile *file);
/* The bytes in a file, or in all below a directory. */
uint64_t inventory_file_sum_sizes(const InventoryFile *file);

/* ORIGIN_BASE for a file in one of the base's layers; otherwise its owner's installer. */
PackageOrigin inventory_get_origin(const Inventory *inventory, const InventoryFile *file);
/* The CudaLibrary of that name, borrowed, in a new array. "cudart" gives the CUDA Runtimes. */
GPtrArray *inventory_list_libraries(const Inventory *inventory, const char *name);
/* NULL unless the file is one. */
const CudaLibrary *inventory_get_library(const Inventory *inventory, const InventoryFile *file);
