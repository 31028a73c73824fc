/* What the headers of one ELF file say about loading it and about the GPUs that it has code for. */
#pragma once

#include <stdint.h>

#include "builder/cuda/gpu.h"
#include "builder/inventory/binary_window.h"

/* One form of a container's kernels. IR for link-time optimisation cannot run, and is left out. */
typedef struct {
    GpuCode code;
    Version ptx_isa;    /* unknown for SASS */
    bool needs_cuda_13; /* its header shows that no earlier toolkit wrote it */
    uint64_t size;      /* of the entries of this form, in containers that are understood */
} FatbinCode;

/* "sm_90a" or "compute_90". */
char *fatbin_code_to_text(const FatbinCode *form);

/*
 * The fatbin containers of a file that hold the same forms. A container is one source file's
 * kernels, and loads if any one of its forms suits the GPU.
 */
typedef struct {
    GArray *codes; /* of FatbinCode, distinct, SASS first, by capability; never empty */
    unsigned containers;
    uint64_t size;
} FatbinGroup;

/* A symbol or a symbol version that a file wants from a library. */
typedef struct {
    char *library; /* as in DT_NEEDED */
    char *name;
} Import;

/* Arrays are never NULL, and strings are NULL when the file has no such thing. */
typedef struct {
    unsigned machine; /* EM_X86_64 and so on; 0 if the header is unreadable */
    bool is_64_bit;
    char *interpreter; /* PT_INTERP */
    char *soname;
    char *rpath;
    char *runpath;
    GPtrArray *needed; /* of strings, in order */
    GPtrArray
        *opened; /* of strings: NVIDIA's libraries that a file with kernels names in its data */
    GPtrArray *needed_versions;  /* of Import, such as GLIBC_2.32 from libc.so.6; none is weak */
    GPtrArray *defined_versions; /* of strings */
    /*
     * NVIDIA's libraries gain symbols without gaining versions, so for them, and them alone, the
     * symbols are kept: what any file imports from one, and what each exports.
     */
    GPtrArray *needed_symbols;  /* of Import */
    GPtrArray *defined_symbols; /* of strings, sorted */
    bool uses_dlopen;           /* likewise known only for NVIDIA's libraries */
    bool is_stub;               /* has the SONAME of a driver library, but is only for linking */
    char *compat_note;          /* the JSON in a forward-compatible driver's note */
    GPtrArray *fatbins;         /* of FatbinGroup, most containers first */
    GPtrArray *relocatable_fatbins; /* the same for code that the driver may link anew */
    char *defect; /* why the file is truncated or malformed; the rest may then be incomplete */
} Binary;

Binary *binary_new(void);
void binary_free(Binary *binary);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Binary, binary_free)

/*
 * Reads the first `size` bytes of `fd`, which start with ELF's magic number. Whatever is wrong with
 * them becomes the `defect`. NULL for what no loader takes: object files, core dumps and cubins.
 * Of a file that is not 64-bit and little-endian, only the machine is read.
 */
Binary *binary_read(int fd, uint64_t size);

typedef struct {
    Extent extent;
    uint64_t address;
} Section;

/* Where a file has these sections. Those that it lacks are empty. */
typedef struct {
    Section fatbin;             /* .nv_fatbin */
    Section relocatable_fatbin; /* __nv_relfatbin */
    Section relocations;        /* .rela.dyn */
} BinaryLayout;

/* As binary_read(), and fills in `layout`. */
Binary *binary_read_with_layout(int fd, uint64_t size, BinaryLayout *layout);

Import *import_new(const char *library, const char *name);
FatbinGroup *fatbin_group_new(void);

/* Inserts `form` in its place among `codes`, or adds its size to the one that is there. */
void fatbin_codes_add(GArray *codes, const FatbinCode *form);
bool fatbin_codes_equal(const GArray *a, const GArray *b);
/* Every form that any container has, in the order of FatbinGroup.codes. */
GArray *binary_list_codes(const Binary *binary);
