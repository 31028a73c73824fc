/* Which image of an index each of a target's nodes would pull. */
#pragma once

#include "cmd/flags/target.h"
#include "image/reference.h"

typedef struct {
    Image *image;
    Target *target; /* its own record with the flags applied, less the nodes of other CPUs */
} Served;

/*
 * Of Served, and never empty. Flags that name GPUs or platforms choose the images. Otherwise each
 * that records a target is meant, or else the host's.
 */
GPtrArray *served_list(const Host *host, const Address *address, TargetFlags *flags,
                       GError **error);
