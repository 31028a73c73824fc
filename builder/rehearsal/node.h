/* The nodes that an image is rehearsed as: one for each GPU and driver of a target. */
#pragma once

#include "builder/cuda/target.h"
#include "builder/inventory/inventory.h"
#include "builder/rehearsal/stand_in/node.h"

typedef struct {
    char title[128]; /* "T4 on driver 535.183.01" */
    NodeModel model;
} RehearsedNode;

/*
 * An array of RehearsedNode. Each doubt goes in the image's favour: a node that names no driver has
 * the newest, a GPU has the most memory that its name allows, and a newer driver library in the
 * image counts as working.
 */
GArray *rehearsal_list_nodes(const Target *target, const Inventory *inventory);

/* Whether it is a real driver's libcuda, such as the one for forward compatibility. */
bool library_is_driver_copy(const CudaLibrary *library);
