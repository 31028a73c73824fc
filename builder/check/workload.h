/*
 * Finds what in an image uses the GPU, and which of it the image is for.
 *
 * Frameworks that are not optional are the main workloads, and all else with GPU code extends them.
 * An image without one is for its entrypoint, else for its own kernels, else for its CUDA Runtime.
 * Where several could
 * be meant, the one that suits the target best gets the benefit of the doubt.
 */
#pragma once

#include "builder/check/judge.h"

/* Fills in check->entrypoint and check->workloads. The nodes must be there. */
void workloads_find(Check *check);
/* False only for a framework's CPU or incomplete build. */
bool workload_is_for_cuda(const Workload *workload);

/* How the node's driver alone meets a CUDA version, whatever the target allows. */
Compat checked_node_fit_driver(const CheckedNode *node, Version cuda);
/* What a GPU can make of a workload's kernels, or failing those of its toolkit, on any driver. */
Support workload_get_support(const Workload *workload, int capability);
Support workload_get_toolkit_support(const Workload *workload, int capability);

/* What loading a file would add to the Python or the framework that it belongs to, if any. */
LinkMap *link_map_in_context(const Check *check, const InventoryFile *file);
/* NULL unless `map`, which may be NULL, holds the file. */
const Loaded *link_map_find_file(const LinkMap *map, const InventoryFile *file);

bool file_is_python_module(const InventoryFile *file);
/* NVIDIA's libraries and tools serve every GPU that their toolkit does, in ways not all visible. */
bool file_is_from_nvidia(const InventoryFile *file);
/* In an installer's cache or a cross-compiler's root, from where nothing is loaded. */
bool file_is_never_loaded(const InventoryFile *file);
