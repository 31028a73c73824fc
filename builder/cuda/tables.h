/*
 * The facts in data/, as rows. Each file there explains its columns and names its sources.
 *
 * A site's rows come before the built-in ones, and so win where the first match counts. Rows live
 * as long as the process. Reading is thread-safe.
 */
#pragma once

#include "builder/cuda/framework.h"

/* Branches are numbered in fives, and Windows and WSL use the numbers between them. */
#define DRIVER_BRANCH_STEP 5

typedef struct {
    Version cuda;
    Version driver;
    Version minor_driver;
    Version ptx;
    GArray *forward_branches; /* of Version */
} ToolkitRow;

typedef struct {
    int capability;
    Version first_cuda;
    Version last_cuda;
    Version last_driver;
    const char *example; /* a GPU; may be NULL */
} CapabilityRow;

typedef struct {
    const char *text;
    GRegex *regex;
} Pattern;

typedef struct {
    Pattern model;
    int capability;
    const char *brand; /* may be NULL */
    bool arm_host;
} GpuRow;

typedef struct {
    Pattern model;
    int memory_gib, multiprocessors, capability;
} MemoryRow;

typedef struct {
    int capability;
    GpuLimits limits; /* of one multiprocessor */
} LimitsRow;

typedef struct {
    const char *cloud;
    Pattern type;
    const char *gpu;
} InstanceRow;

typedef struct {
    const char *family;
    const char *framework; /* may be NULL */
    Version release;
    bool has_cuda;
    Pattern tag;
} FamilyRow;

typedef struct {
    const char *family;
    Version first;
    Version last;
    GArray *cuda; /* of Version */
    int oldest_gpu;
    Version r_torch;
} ReleaseRow;

typedef enum {
    LIBRARY_TOOLKIT,
    LIBRARY_ADD_ON,
    LIBRARY_DRIVER,
} LibraryKind;

/* In these rows, a string or a list that the table leaves out is NULL. */
typedef struct {
    const char *name, *prefix;
    LibraryKind kind;
    const char *title, *packages;
    GStrv sonames;
    const char *wheel, *conda;
} LibraryRow;

typedef struct Clue {
    const char *file;
    GRegex *regex;
    struct Clue *next;
} Clue;

typedef struct {
    const char *name, *title;
    bool is_r, optional, rehearses;
    GStrv folders, markers, gpu_files;
    Clue *version, *cuda, *cudnn, *gpu_if, *cpu_if;
    GStrv after, searches, preloads, modules, plugins, opens, may_open, kernels, compilers;
    const char *opener;
    Version may_preload;
    const char *conda, *wheel, *replaces, *reinstall, *builds;
    GStrv along;
} WorkloadRow;

/* How much of a package's work needs its compiler. */
typedef enum {
    NEED_ON_GPU, /* all on a GPU, but most programs use it on the CPU alone */
    NEED_SOME,
    NEED_ALWAYS,
} CompilerNeed;

typedef struct {
    const char *name, *title;
    GStrv engines, kernels;
    const char *cpu, *compiler;
    CompilerNeed need;
} PackageRow;

typedef enum {
    TABLE_TOOLKITS,
    TABLE_CAPABILITIES,
    TABLE_GPUS,
    TABLE_MEMORY,
    TABLE_LIMITS,
    TABLE_INSTANCES,
    TABLE_FRAMEWORKS, /* of FrameworkBuild */
    TABLE_FAMILIES,
    TABLE_RELEASES,
    TABLE_LIBRARIES,
    TABLE_WORKLOADS,
    TABLE_PACKAGES,
    TABLE_COUNT,
} TableId;

/* The rows, ending with NULL. */
const void *const *table_get_rows(TableId table);

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define TABLE_FOREACH(Row, row, table)                                                             \
    for (const Row *const *row##_at = (const Row *const *)table_get_rows(table), *row;             \
         (row = *row##_at); row##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The library that a file of this name is, or is a part of; or NULL. */
const LibraryRow *library_find(const char *soname);
/* Its SONAME in that major version of CUDA; NULL if the table does not say. */
char *library_dup_soname(const LibraryRow *library, unsigned cuda_major);
/* The name of its wheel for that major version. The row must have one. */
char *library_dup_wheel(const LibraryRow *library, unsigned cuda_major);
/* Whether that is cuBLAS, cuDNN or another library that goes with the toolkit. */
bool library_is_from_toolkit(const char *soname);

/* Puts the text's rows before those in `rows`, also if it fails. `path` serves error messages. */
bool table_parse(TableId table, const char *path, const char *text, GPtrArray *rows,
                 GError **error);

/*
 * Adds a site's rows, from a file that is named and laid out as one in data/. Must come before any
 * thread starts. Fails with ERROR_USAGE, after which the tables must not be used.
 */
bool tables_extend(const char *path, const char *text, GError **error);
/* For cache keys: a digest of the site's rows, or NULL if it has none. */
const char *tables_get_site_digest(void);
