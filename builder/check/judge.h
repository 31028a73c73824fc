/*
 * What the rules work on: one image, the nodes that it must run on, and its workloads.
 *
 * Each rules_*.c file has the rules of one subject, and tells check_add() what it finds. A rule
 * says `fail` only if the image will not run. Doubt, or a part that may never be used, is `warn`.
 * What a healthy image may well have is a `note`.
 */
#pragma once

#include "builder/check/report.h"
#include "builder/check/snippet.h"
#include "builder/cuda/compat.h"
#include "builder/inventory/purpose.h"

/* One GPU on one driver. An empty target has a single one, with neither. */
typedef struct {
    guint index;
    const Node *hardware; /* with at most one GPU; its driver may be unknown */
    const Gpu *gpu;       /* may be NULL */
    char *name;           /* NULL if the target is empty */
    Compat compat;        /* the loosest that a main workload needs */
} CheckedNode;

/* From best to worst. */
typedef enum {
    SUPPORT_UNKNOWN, /* no obstacle, but no kernels or no GPU to judge */
    SUPPORT_NATIVE,
    SUPPORT_JIT,
    SUPPORT_CPU,
    SUPPORT_WAIVED, /* a rule says that it will not run, and the user has waived that */
    SUPPORT_NONE,
} Support;

/* Something that uses the GPU: a framework, an extension, a program, or a bare CUDA Runtime. */
typedef struct {
    char *title;                /* "PyTorch 2.3.1" */
    const Framework *framework; /* may be NULL */
    const InventoryFile *file;  /* what stands for it; NULL if only the config tells of it */
    bool is_main;               /* the image is of no use without it */
    bool is_extension; /* a GPU that it lacks code for loses only some of a framework's work */
    Version cuda;      /* MAJOR.MINOR or MAJOR; may be unknown */
    const char *cuda_source; /* the file or variable that shows `cuda` */
    LinkMap *map;            /* what it loads, beyond its framework if any; may be NULL */
    GPtrArray *kernels;      /* of InventoryFile, the one with most GPU code first */
    Support *support;        /* one for each node */
} Workload;

typedef struct {
    const Inventory
        *inventory; /* NULL if only the config is judged, and then so are the next two */
    Loader *loader;
    Purpose *purpose;
    const json_t *config;
    const json_t *base_config; /* may be NULL */
    BuildFile file;
    const Target *target;
    const CheckPolicy *policy;
    GPtrArray *nodes;                /* of CheckedNode */
    GPtrArray *workloads;            /* of Workload, frameworks first */
    const InventoryFile *entrypoint; /* what a container starts, if that is an ELF file */
    json_t *slimming;                /* from slim_label_read(); may be NULL */
    Report *report;

    /* The rest is private. */
    Target *single_gpu_nodes;
    GHashTable *interpreter_maps;
} Check;

/* Fills in all that follows from the inventory, the config and the target. */
void check_begin(Check *check);
void check_clear(Check *check);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Check, check_clear)

typedef struct {
    Rule rule;
    bool fails;
    bool is_note;   /* unless it fails */
    bool by_choice; /* it breaks only what the user asked for, and would still run */
    const char *path;
    const CheckedNode *node;  /* NULL for all */
    const Workload *workload; /* NULL for all */
    const char *fix;          /* as in a Finding */
} Fault;

/* Reports a fault with this message. One that fails also marks what will not run where. */
void check_add(Check *check, const Fault *fault, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Whether anything in the image is built for CUDA, and whether a main workload is such a framework.
 */
bool check_has_cuda(const Check *check);
bool check_has_cuda_framework(const Check *check);
/* Whether a framework or any other file, apart from NVIDIA's, would compute on a GPU. */
bool check_has_gpu_code(const Check *check);
/* The workload of the framework that this package installed, or NULL. */
const Workload *check_find_framework(const Check *check, const InventoryPackage *package);
/* The newest that a main workload needs; may be unknown. */
Version check_get_cuda(const Check *check);
/* Whether a rule has found that a main workload will not run there. */
bool check_is_stopped_on(const Check *check, const CheckedNode *node);

/* The subjects, in the order that they run: later ones keep quiet about what is lost already. */
void judge_stack(Check *check);
void judge_driver(Check *check);
void judge_gpu_code(Check *check);
void judge_driver_copies(Check *check);
void judge_libraries(Check *check);
void judge_overlaps(Check *check);
void judge_compilers(Check *check);
void judge_environment(Check *check);
void judge_any_uid(Check *check);
void judge_models(Check *check);

/* The driver version of the image's forward-compatibility library that serves there, or unknown. */
Version check_get_compat_driver(const Check *check, const CheckedNode *node);
