/*
 * The NVIDIA_REQUIRE_* gate, as NVIDIA's container runtime applies it before a container starts.
 * Hosts that inject the driver through CDI skip it, as the runtime does by default since 1.18. The
 * hook still applies it where Docker's --gpus calls that directly.
 */
#pragma once

#include "builder/cuda/target.h"

typedef struct {
    bool met;
    bool malformed;    /* the runtime reached a term that it cannot read, and so refuses too */
    char variable[64]; /* the one at fault; CUDA_VERSION for the requirement that it implies */
    char reason[320];  /* a clause naming the variable and the node */
} Requirement;

/*
 * Judges an image's environment (NAME=VALUE strings) for each GPU of the node, and honours
 * NVIDIA_DISABLE_REQUIRE. A term about something that the node does not state counts as met.
 */
Requirement require_evaluate(const char *const *env, const Node *node);

/* The CUDA version that an image's environment declares; unknown if it declares none. */
Version require_declared_cuda(const char *const *env);
