/*
 * Finds what in an image uses the GPU, and which of it the image is for.
 *
 * The main workloads are the frameworks that are not optional, and the GPU code of what the steps
 * asked for or the command starts. An image with none is for its own kernels, else for its CUDA
 * Runtime. Where several files could be meant, the one that suits the target best gets the benefit
 * of the doubt.
 */
#pragma once

#include "builder/check/judge.h"

/* Fills in check->entrypoint and check->workloads. The nodes must be there. */
void workloads_find(Check *check);
/* False only for a framework's CPU or incomplete build. */
bool workload_is_for_cuda(const Workload *workload);

/* The subject of a sentence: "vLLM 0.20.0 uses CUDA 13.0, which", or "CUDA 13.0" for a bare one. */
char *workload_describe_cuda(const Workload *workload);

/* How the node's driver alone meets a CUDA version, whatever the target allows. */
Compat checked_node_fit_driver(const CheckedNode *node, Version cuda);
/* What a GPU can make of a workload's kernels, or failing those of its toolkit, on any driver. */
Support workload_get_support(const Workload *workload, int capability);
Support workload_get_toolkit_support(const Workload *workload, int capability);

/* What loading a file would add to the Python or the framework that it belongs to, if any. */
LinkMap *link_map_in_context(const Check *check, const InventoryFile *file);
/* NULL unless `map`, which may be NULL, holds the file. */
const Loaded *link_map_find_file(const LinkMap *map, const InventoryFile *file);

/* NVIDIA's libraries and tools serve every GPU that their toolkit does, in ways not all visible. */
bool file_is_from_nvidia(const InventoryFile *file);
/* In an installer's cache or a cross-compiler's root, from where nothing is loaded. */
bool file_is_never_loaded(const InventoryFile *file);
