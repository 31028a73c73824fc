/*
 * Which nodes a pod may go to, by the labels of NVIDIA's GPU Feature Discovery.
 *
 * A GPU is matched by its compute capability, since that decides whether code runs, and since the
 * labels spell product names in many ways. --node-selector replaces all but the CPU's label.
 */
#pragma once

#include "builder/emit/emitter.h"

#define GPU_RESOURCE "nvidia.com/gpu"
#define CPU_LABEL "kubernetes.io/arch"

typedef struct {
    unsigned branch; /* of the driver; 0 for any */
    int capability;  /* 0 for any */
    const Cpu *cpu;  /* NULL unless the index has images for several */
} NodeKind;

/* Of NodeKind, without repeats. At least one, which may say nothing. */
GArray *placement_list_node_kinds(const Emitter *emitter);

/*
 * Sets "node_selector", "tolerations" and, if they are needed, "node_terms" and "affinity", for any
 * GPU of the target on its driver or a newer one.
 */
void placement_allow_target(Emitter *emitter);
/* Sets the first two, for that kind of node alone. NULL stands for any node. */
void placement_require(Emitter *emitter, const NodeKind *kind);
