/* What can be told of an image from its repository and tag alone. */
#pragma once

#include "builder/cuda/version.h"

/* In order of preference. */
typedef enum {
    FLAVOUR_RUNTIME,
    FLAVOUR_DEVEL,
    FLAVOUR_BASE, /* lacks the maths libraries */
} Flavour;

typedef struct {
    bool stable;  /* else it is never chosen */
    bool no_cuda; /* known to have none */
    Version release;
    Version cuda;        /* may be unknown */
    bool cuda_is_bound;  /* it has that version or a later one */
    Version cuda_in_tag; /* as much as the tag itself says, which a bound cannot leave */
    Flavour flavour;
    int extras;
    const char *framework; /* the one that `release` counts, as in framework.h; may be NULL */
    int oldest_gpu;        /* a compute capability, or 0 */
    Version r_torch;       /* in its frozen CRAN snapshot; unknown if that is not frozen */
} TagFacts;

/* Whether the end of a repository's path names a family. */
bool family_is_known(const char *path);
/* The families' names, some with a '*'. */
GStrv family_list(void);

/* By the family's own grammar. */
TagFacts family_read_tag(const char *path, const char *tag);
/* By the habits that most publishers share. */
TagFacts family_guess_tag(const char *tag);
