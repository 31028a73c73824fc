/* What Linux and its tools call each CPU that an image may be for. */
#pragma once

#include "image/platform.h"

typedef struct {
    const char *architecture; /* as in a Platform, and in Debian */
    const char *name;         /* as uname and QEMU have it */
    unsigned machine;         /* ELF's */
    const char *triplet;
    const char *loader; /* glibc's */
    const char *conda_subdir;
} Cpu;

/* NULL for an architecture that is not in the table. */
const Cpu *cpu_find(const char *architecture);
/* Never NULL: what is unknown counts as x86-64. */
const Cpu *cpu_of_platform(Platform platform);
const Cpu *cpu_of_config(const json_t *config);
const Cpu *cpu_of_host(void);
