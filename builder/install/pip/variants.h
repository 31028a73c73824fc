/* Judges a project's locked packages against the target, and finds what would suit instead. */
#pragma once

#include "builder/cuda/compat.h"
#include "builder/install/pip/pyproject.h"

/* An extra or a group that chooses a build, such as "cu126". */
typedef struct {
    char *name;      /* NULL if the project has none for GPUs */
    const char *key; /* "extras" or "groups" */
    Version cuda;    /* unknown if its files do not show it */
    Fit fit;
} Variant;

void variant_clear(Variant *variant);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Variant, variant_clear)

/* The best that suits, else the one for the oldest CUDA. Takes the texts of the two files. */
Variant pip_choose_variant(const char *manifest, const char *lock, const Target *target);

/* What names and versions alone show. If it does not suit, `*culprit` is the pin at fault. */
Fit pip_judge_pins(const json_t *pins, const Target *target, Pin *culprit);
/* Whether any of them is known to use CUDA. */
bool pip_pins_have_cuda(const json_t *pins);

/* How to move a project of this format from such a pin to one that suits. */
char *pip_dup_advice(Pin culprit, const Target *target, ProjectFormat format);

/* Fails with ERROR_VERDICT and advice if they do not suit. */
bool pip_check_locked(const json_t *pins, const InstallContext *context, const PyProject *project,
                      GError **error);
