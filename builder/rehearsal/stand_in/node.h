/*
 * What passes between cukiln and the stand-ins: a NodeModel one way, and events the other.
 *
 * Each is a file, since programs start others with an empty environment. Events are lines in the
 * form of builder/smoke/probe_output.h, from every process of the command:
 *
 *     reached      a program asked for the GPU
 *     kernels      how many different kernels this process has launched
 *     peak         the most bytes of the GPU's memory that this process has held
 *     read         how the program came by a value that a GPU would have computed
 *     steered      it has done that so often that such values may have kept a loop going
 *     unmodelled   what it asked for that the stand-ins do not know
 *     linked       a file whose CUDA Runtime is linked in, and so out of reach
 *     error        CUDA's number for an error that the node would give, or 0 once work went on
 *     library      the file at fault for that error, and its
 *     kernel
 */
#pragma once

#include <stdint.h>

#define STAND_IN_DIR "/.cukiln/rehearsal"
#define STAND_IN_LIBRARY "libstand-in.so"
#define STAND_IN_NODE "node"
#define STAND_IN_EVENTS "events"

typedef struct {
    char name[80];
    char driver[48];
    uint64_t memory;
    int32_t capability;
    int32_t cuda;       /* the newest that the driver runs: 12040 */
    int32_t newest_ptx; /* 840 for 8.4; 0 for any */
    int32_t multiprocessors;
    /* Of one multiprocessor. */
    int32_t shared_memory, block_shared_memory, threads, blocks;
} NodeModel;

/* The first argument of the stand-ins whose names start with call_. See data/functions.txt. */
typedef struct {
    uint32_t major, minor, patch; /* of the image's library */
    char name[];                  /* of the function that the program called */
} CallInfo;
