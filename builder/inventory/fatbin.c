#include "builder/inventory/fatbin.h"

#include <inttypes.h>
#include <stddef.h>
#include <string.h>

#include "builder/inventory/fatbin_format.h"

enum {
    /* 64-bit, debug, Linux, LZ4, zstd, and one that plain cubins have from sm_100 on. */
    HARMLESS_FLAGS = 0x1 | 0x2 | 0x10 | 0x2000 | 0x8000 | 0x1000000,
    FIRST_WITH_SUFFIX = 90,
    /* CUDA 12 writes cubins of format 1.8 only from this capability on, and CUDA 13 for all. */
    FIRST_WITH_FORMAT_8 = 100,
    /* Far beyond real files. They bound the work on one that is not. */
    HIGHEST_CAPABILITY = 9999,
    MOST_FORMS = 128,
    MOST_ENTRIES = 65536,
    MOST_GROUPS = 512,
};

/* The members' headers follow it, back to back. */
typedef struct {
    uint32_t count;
    uint32_t size; /* with these 8 bytes */
} MemberList;

bool fatbin_code_is_unknown(const FatbinCode *form)
{
    return !form->code.capability;
}

static bool reject_at(Window *window, const char *part, uint64_t offset)
{
    return window_reject(window, "its fatbin has a malformed %s at byte %" PRIu64, part, offset);
}

/* Moves `rest` past a header and its body, if they fit. */
static bool consume(Extent *rest, uint64_t header_size, uint64_t body_size)
{
    if (header_size > rest->size || body_size > rest->size - header_size)
        return false;
    rest->offset += header_size + body_size;
    rest->size -= header_size + body_size;
    return true;
}

static FatbinEntry describe_entry(const EntryHeader *header, uint64_t offset)
{
    FatbinEntry entry = {
        .extent = { offset, header->header_size + header->payload_size },
        .is_code = header->kind == KIND_PTX || header->kind == KIND_CUBIN,
        .form.code = fatbin_entry_get_code(header),
    };
    entry.form.size = entry.extent.size;
    if (entry.form.code.ptx)
        entry.form.ptx_isa = VERSION_OF(header->major, header->minor);
    entry.form.needs_cuda_13 = header->kind == KIND_CUBIN && header->major == 1 &&
                               header->minor >= 8 && header->capability < FIRST_WITH_FORMAT_8;
    return entry;
}

static bool is_understood(const EntryHeader *header, const FatbinEntry *entry)
{
    uint64_t others = header->flags & ~(uint64_t)HARMLESS_FLAGS;
    bool is_suffix = others == FLAG_SUFFIX_A || others == FLAG_SUFFIX_F;
    bool is_known_code = entry->is_code && header->capability &&
                         (!others || (is_suffix && header->capability >= FIRST_WITH_SUFFIX));
    bool is_known_kind = header->kind == KIND_LTO || (header->kind == KIND_CONCATENATED && !others);
    return (is_known_code || is_known_kind) && header->version == ENTRY_VERSION;
}

static void add_unknown(FatbinContainer *container)
{
    fatbin_codes_add(container->codes, &(FatbinCode){ 0 });
    container->is_understood = false;
}

static void add_form(FatbinContainer *container, const EntryHeader *header,
                     const FatbinEntry *entry)
{
    container->is_understood &= is_understood(header, entry);
    if (entry->is_code)
        fatbin_codes_add(container->codes, &entry->form);
    else if (header->kind != KIND_LTO)
        add_unknown(container);
}

static bool read_within(Window *window, Extent outer, uint64_t offset, void *value, size_t size)
{
    return consume(&outer, offset, size) &&
           window_read(window, outer.offset - size, value, size, "fatbin");
}

static uint64_t end_of_text(HeaderText text)
{
    return text.offset ? (uint64_t)text.offset + text.length + 1 : 0;
}

/* A member's header does not state its size: it ends with its name or its options. */
static bool read_member(Window *window, Extent *rest, EntryHeader *member)
{
    HeaderText options = { 0 };
    if (!read_within(window, *rest, 0, member, sizeof *member) ||
        member->version != ENTRY_VERSION || member->capability > HIGHEST_CAPABILITY ||
        (member->options_offset &&
         !read_within(window, *rest, member->options_offset, &options, sizeof options)))
        return false;
    uint64_t size = MAX(end_of_text(member->name), end_of_text(options));
    size = MAX(size, SHORTEST_ENTRY_HEADER);
    return consume(rest, size, -size % CONTAINER_ALIGNMENT);
}

/* False if its header is not laid out as nvcc 13.5 does it. */
static bool add_members(Window *window, FatbinContainer *container, const EntryHeader *header,
                        uint64_t offset)
{
    Extent rest = { offset, header->header_size };
    MemberList list;
    if (!read_within(window, rest, header->options_offset, &list, sizeof list) ||
        !consume(&rest, header->options_offset, sizeof list) ||
        list.size != rest.size + sizeof list)
        return false;
    for (uint32_t i = 0; i < list.count; i++) {
        EntryHeader member;
        if (container->codes->len > MOST_FORMS || !read_member(window, &rest, &member))
            return false;
        FatbinEntry entry = describe_entry(&member, offset);
        entry.form.size = 0;
        add_form(container, &member, &entry);
    }
    return !rest.size;
}

static bool read_entries(Window *window, FatbinContainer *container)
{
    for (Extent rest = container->body; rest.size > 0;) {
        EntryHeader header;
        uint64_t offset = rest.offset;
        if (!window_read(window, offset, &header, sizeof header, "fatbin"))
            return false;
        if (header.header_size < sizeof header || header.capability > HIGHEST_CAPABILITY ||
            container->codes->len > MOST_FORMS || container->entries->len > MOST_ENTRIES ||
            !consume(&rest, header.header_size, header.payload_size))
            return reject_at(window, "entry", offset);
        FatbinEntry entry = describe_entry(&header, offset);
        g_array_append_val(container->entries, entry);
        container->is_understood &=
            is_understood(&header, &entry) && entry.extent.size % CONTAINER_ALIGNMENT == 0;
        if (header.kind != KIND_CONCATENATED)
            add_form(container, &header, &entry);
        else if (!add_members(window, container, &header, offset))
            add_unknown(container);
    }
    return true;
}

static bool visit_container(Window *window, Extent *rest, FatbinVisitor visit, void *context)
{
    ContainerHeader header;
    uint64_t offset = rest->offset;
    if (!window_read(window, offset, &header, sizeof header, "fatbin"))
        return false;
    /* Zeros stand between containers as padding, and where one was pruned in place. */
    uint64_t zeros = header.magic ? 0 : window_count_zeros(window, *rest);
    if (zeros >= CONTAINER_ALIGNMENT)
        return consume(rest, zeros - zeros % CONTAINER_ALIGNMENT, 0);
    if (header.magic != CONTAINER_MAGIC || header.header_size < sizeof header ||
        !consume(rest, header.header_size, header.entries_size))
        return reject_at(window, "container", offset);

    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(FatbinEntry));
    g_autoptr(GArray) codes = g_array_new(FALSE, TRUE, sizeof(FatbinCode));
    FatbinContainer container = {
        .offset = offset,
        .size_offset = offset + offsetof(ContainerHeader, entries_size),
        .body = { offset + header.header_size, header.entries_size },
        .entries = entries,
        .codes = codes,
        .is_understood = header.version == CONTAINER_VERSION && header.header_size == sizeof header,
    };
    return read_entries(window, &container) && visit(window, &container, context) &&
           consume(rest, -(rest->offset - offset) % CONTAINER_ALIGNMENT, 0);
}

void fatbin_walk(Window *window, Extent section, FatbinVisitor visit, void *context)
{
    if (!window_contains(window, section, "fatbin"))
        return;
    while (section.size >= sizeof(ContainerHeader) &&
           visit_container(window, &section, visit, context))
        continue;
}

static bool count_container(Window *window, const FatbinContainer *container, void *context)
{
    GPtrArray *groups = context;
    const GArray *codes = container->codes;
    if (groups->len > MOST_GROUPS)
        return reject_at(window, "container", container->offset);
    if (!codes->len)
        return true;
    guint place = 0;
    while (place < groups->len &&
           !fatbin_codes_equal(((FatbinGroup *)groups->pdata[place])->codes, codes))
        place++;
    if (place == groups->len)
        g_ptr_array_add(groups, fatbin_group_new());
    FatbinGroup *group = groups->pdata[place];
    group->containers++;
    group->size += container->body.size;
    for (guint i = 0; i < codes->len; i++) {
        FatbinCode form = g_array_index(codes, FatbinCode, i);
        form.size = container->is_understood ? form.size : 0;
        fatbin_codes_add(group->codes, &form);
    }
    return true;
}

static int compare_groups(const void *a, const void *b)
{
    const FatbinGroup *first = *(FatbinGroup *const *)a, *second = *(FatbinGroup *const *)b;
    return (first->containers < second->containers) - (first->containers > second->containers);
}

void fatbin_read(Window *window, Extent section, GPtrArray *groups)
{
    fatbin_walk(window, section, count_container, groups);
    g_ptr_array_sort(groups, compare_groups);
}

size_t fatbin_sieve_step(FatbinSieve *sieve, const char *data, size_t length)
{
    EntryHeader entry;
    if (sieve->next < sieve->container_end && length >= sizeof entry) {
        memcpy(&entry, data, sizeof entry);
        Extent rest = { sieve->next, sieve->container_end - sieve->next };
        size_t wanted = entry.kind == KIND_CONCATENATED ? entry.header_size : sizeof entry;
        if (entry.header_size >= sizeof entry && wanted <= length &&
            consume(&rest, entry.header_size, entry.payload_size)) {
            sieve->next = rest.offset;
            return wanted;
        }
    }
    /* After a header that is malformed, or split between two reads, all is kept until the next. */
    ContainerHeader header = { CONTAINER_MAGIC, CONTAINER_VERSION, sizeof header };
    const char *found = memmem(data, length, &header, offsetof(ContainerHeader, entries_size));
    if (found && (size_t)(found - data) + sizeof header <= length) {
        memcpy(&header, found, sizeof header);
        length = (size_t)(found - data) + sizeof header;
    }
    sieve->next += length;
    sieve->container_end = sieve->next + MIN(header.entries_size, UINT32_MAX);
    return length;
}
