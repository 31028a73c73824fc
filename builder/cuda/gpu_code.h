/* Which GPUs a piece of compiled code runs on. Needs no library, since the stand-ins share it. */
#pragma once

#include <stdbool.h>

typedef struct {
    int capability;
    char suffix; /* 'a', 'f' or 0 */
    bool ptx;    /* else SASS */
} GpuCode;

/* PTX also needs a driver that knows its ISA version: see driver_newest_ptx(). */
static inline bool gpu_code_runs_on(GpuCode code, int capability)
{
    if (code.suffix == 'a')
        return capability == code.capability;
    bool any_later_family = code.ptx && !code.suffix;
    return capability >= code.capability &&
           (any_later_family || capability / 10 == code.capability / 10);
}
