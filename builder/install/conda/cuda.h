/* What the target means for conda's solver. No I/O. */
#pragma once

#include "builder/cuda/compat.h"
#include "builder/install/pins.h"

/* The CUDA versions that packages may be built for. */
typedef struct {
    Version driver; /* the value of __cuda; unknown if no CUDA version suits the target */
    Version from;   /* may be unknown */
    Version until;  /* the first outside; may be unknown */
} CondaCudaRange;

/* `base_cuda`, which may be unknown, stands in for the driver if the target names none. */
CondaCudaRange conda_cuda_range_for(const Target *target, Version base_cuda);
/* For those who chose their CUDA version themselves. */
CondaCudaRange conda_cuda_range_any(void);
/* Constraints that hold packages to the range, without asking for any. Never NULL. */
GStrv conda_cuda_range_dup_specs(const CondaCudaRange *range);
bool conda_cuda_range_allows(const CondaCudaRange *range, Version cuda);

/* The CUDA version that these records or pins settle on. Unknown if they have none. */
Version conda_records_cuda(const json_t *records);
/* Whether it is one of the packages whose version is that. */
bool conda_is_selector(Pin record);
/* Whether a spec picks a CUDA version or build by itself. */
bool conda_specs_choose_cuda(const char *const *specs);

/* Whether it is one of the frameworks that come in CPU and CUDA builds. */
bool conda_is_framework(Pin record);
bool conda_is_cuda_build(Pin record);
/* A spec for any CUDA build of the record's package. */
char *conda_dup_cuda_spec(Pin record);
/* Whether a spec, now or in an earlier step, asked for this CPU build. */
bool conda_cpu_was_chosen(Pin record, const char *const *specs, const json_t *records);

/* The records that neither are a framework nor need CUDA, however indirectly. */
json_t *conda_records_without_cuda(const json_t *records);
