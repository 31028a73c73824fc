/*
 * Writes a shim: a shared library whose every function only jumps to a stand-in.
 *
 * A shim is mounted over one of NVIDIA's libraries, and has that file's own name, symbols and
 * dependencies. So it is found however a program looks for the real one, also by path or by
 * dlsym(), which preloading would miss. And a function that came out after cukiln did is still
 * there, to say that it is not modelled.
 */
#pragma once

#include "builder/cuda/version.h"

typedef struct {
    const char *name;
    const char *stand_in; /* as functions.h names it */
} ShimFunction;

typedef struct {
    const char *soname;
    const char *symbol_version;  /* of every function; may be NULL */
    const char *rpath, *runpath; /* may be NULL */
    const char *const *needed;   /* with the library of stand-ins among them */
    Version version;             /* for a CallInfo */
    GArray *functions;           /* of ShimFunction */
} Shim;

/* `machine` is EM_X86_64 or EM_AARCH64. */
GBytes *shim_encode(const Shim *shim, unsigned machine);
