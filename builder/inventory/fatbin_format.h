/* The headers in a fatbin; see fatbin.h. Needs no library, since the stand-ins share it. */
#pragma once

#include <stdint.h>

#include "builder/cuda/gpu_code.h"

#define CONTAINER_MAGIC 0xBA55ED50

enum {
    CONTAINER_ALIGNMENT = 8,
    CONTAINER_VERSION = 1,
    ENTRY_VERSION = 0x101,
    KIND_PTX = 1,
    KIND_CUBIN = 2,
    KIND_LTO = 8,
    KIND_CONCATENATED = 0x100,
    SHORTEST_ENTRY_HEADER = 64,
    FLAG_SUFFIX_A = 0x100000,
    FLAG_SUFFIX_F = 0x200000,
};

typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t header_size;
    uint64_t entries_size;
} ContainerHeader;

/* Text in an entry's header, from the start of that. A NUL follows it. */
typedef struct {
    uint32_t offset;
    uint32_t length;
} HeaderText;

typedef struct {
    uint16_t kind;
    uint16_t version;
    uint32_t header_size; /* in a member of a concatenation, the offset of its payload instead */
    uint64_t payload_size;
    uint32_t compressed_size;
    uint32_t options_offset; /* of a HeaderText, or in a concatenation of the MemberList */
    uint16_t minor;
    uint16_t major;
    uint32_t capability;
    HeaderText name;
    uint64_t flags;
} EntryHeader;

static inline GpuCode fatbin_entry_get_code(const EntryHeader *header)
{
    char suffix = header->flags & FLAG_SUFFIX_A ? 'a' : header->flags & FLAG_SUFFIX_F ? 'f' : '\0';
    return (GpuCode){ (int)header->capability, suffix, header->kind == KIND_PTX };
}
