/*
 * A Target: the kinds of node that an image must run on.
 *
 * Any part may be missing, and what is missing is not judged. The setters take text as users write
 * it, one value at a time, and fail with ERROR_USAGE; the caller adds the place.
 */
#pragma once

#include "builder/cuda/gpu.h"
#include "image/cpu.h"

/* The label in which an image records its target. */
#define TARGET_LABEL "io.cukiln.target"

#define TARGET_MOST_PLATFORMS 8

/* How a CUDA version runs on a driver, from the strictest to the loosest. */
typedef enum {
    COMPAT_UNKNOWN, /* there is no driver, or no CUDA version, to judge */
    COMPAT_NATIVE,  /* the driver is at least as new as the toolkit */
    COMPAT_MINOR,   /* an older driver of the same major version; it cannot compile newer PTX */
    COMPAT_FORWARD, /* through the image's cuda-compat library, on data-centre GPUs */
    COMPAT_NONE,
} Compat;

/* "native", "minor", "forward" or "none"; NULL for COMPAT_UNKNOWN. */
const char *compat_get_name(Compat compat);

typedef struct {
    Version driver;        /* may be unknown; a bare branch has become its oldest driver */
    Version reported_cuda; /* by nvidia-smi, if the driver is newer than the tables */
    GArray *gpus;          /* of Gpu, without repeats; may be empty */
    bool has_unknown_gpu;  /* nvidia-smi showed one more, which could not be told */
} Node;

typedef struct Target Target;
struct Target {
    GPtrArray *nodes; /* of Node */
    Compat compat;    /* the loosest allowed; COMPAT_MINOR by default */
    /* As given, without repeats; the rest are all zeros. Read them with target_get_platform(). */
    Platform platforms[TARGET_MOST_PLATFORMS + 1];
    bool has_x86_hosts; /* its platforms have named amd64, perhaps before a flag narrowed them */
};

Target *target_new(void);
Target *target_dup(const Target *target);
void target_free(Target *target);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Target, target_free)

/* A new, empty node, which the target owns. */
Node *target_add_node(Target *target);
bool node_set_driver(Node *node, const char *text, GError **error);
/* See gpu_parse(). */
bool node_add_gpu(Node *node, const char *text, GError **error);
void node_add_parsed_gpu(Node *node, const Gpu *gpu);
bool target_set_compat(Target *target, const char *text, GError **error);
/* Takes a list with commas too. */
bool target_add_platforms(Target *target, const char *text, GError **error);

/*
 * Call once the target is whole. Merges nodes that share a driver, and warns of what is newer than
 * the tables or cannot exist. target_flags_apply() calls it.
 */
void target_finish(Target *target);
/* Adds the other's nodes and platforms. */
void target_merge(Target *target, const Target *other);

/* Whether it names no driver and no GPU. */
bool target_is_empty(const Target *target);
/* Unknown if no node names a driver. */
Version target_oldest_driver(const Target *target);
/* Every GPU of every node, as an array of Gpu, by rising capability. */
GArray *target_dup_gpus(const Target *target);

/* "T4, A100 on driver 535.183.01" */
char *node_describe(const Node *node);
/* The nodes joined by "; ", or "any driver and GPU". */
char *target_describe(const Target *target);

/* From here to target_is_part_of(), the code is in target_platforms.c. */
/* The one that is given, or that the GPUs imply (GH200: arm64). NULL for none or several. */
const Platform *target_get_platform(const Target *target);
/* Those that are given, with commas between, or NULL. */
char *target_describe_platforms(const Target *target);
/* Of that one, else of the host. `target` may be NULL. */
const Cpu *target_get_cpu(const Target *target);
/* A Target for each platform, in the order of their names, with the nodes of that CPU. Never empty.
 */
GPtrArray *target_split(const Target *target);
/* For what can serve one platform only. Narrows the target to it, or fails with ERROR_USAGE. */
bool target_require_one_platform(Target *target, GError **error);
/* Whether whatever suits `whole` suits `part`, because `whole` names each of its nodes. */
bool target_is_part_of(const Target *part, const Target *whole);

/* Equal targets give equal values, so it serves in cache keys and lock files too. */
json_t *target_to_json(const Target *target);
Target *target_from_json(const json_t *value, GError **error);
/* Records the target in an image's config. An empty one removes the base's record. */
void target_record(const Target *target, json_t *config);
/* The target that an image records. Empty if there is none, or, with a warning, if unreadable. */
Target *target_from_config(const json_t *config);

/*
 * TORCH_CUDA_ARCH_LIST and CUDAARCHS for the target's GPUs, as NAME=VALUE strings; an empty list
 * if it has none. They ask only for what `toolkit` can compile, unless that is unknown.
 */
GStrv target_dup_compiler_env(const Target *target, Version toolkit);
