#include "builder/rehearsal/shim.h"

#include <elf.h>
#include <libelf.h>
#include <string.h>

#include "builder/rehearsal/functions.h"
#include "builder/rehearsal/stand_in/node.h"

/* The sections, in the order of the file, where an offset is also an address. */
enum {
    SYMBOLS = 1,
    NAMES,
    HASH,
    VERSIONS,
    DEFINITIONS,
    RELOCATIONS,
    CALLS,
    CODE,
    SLOTS, /* the first that is writable */
    DYNAMIC,
    SECTION_COUNT,
};

enum {
    SEGMENT_COUNT = 4,
    LARGEST_PAGE = 0x10000,
    THUNK_SIZE = 32,
};

typedef struct {
    bool is_arm;
    GByteArray *parts[SECTION_COUNT];
    Elf64_Shdr headers[SECTION_COUNT];
} Draft;

#define APPEND(draft, section, value)                                                              \
    g_byte_array_append((draft)->parts[section], (const guint8 *)&(value), sizeof(value))

static uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static uint32_t add_string(Draft *draft, const char *text)
{
    guint offset = draft->parts[NAMES]->len;
    g_byte_array_append(draft->parts[NAMES], (const guint8 *)text, (guint)strlen(text) + 1);
    return offset;
}

static void *reserve(Draft *draft, int section, size_t size)
{
    GByteArray *part = draft->parts[section];
    g_byte_array_set_size(part, part->len + (guint)size);
    return memset(part->data + part->len - size, 0, size);
}

/* A thunk jumps to the address in a slot. Given a CallInfo, it passes that before two arguments. */
static void write_x86_thunk(guint8 *code, int64_t to_slot, int64_t to_call)
{
    /* mov %rsi, %rdx; mov %rdi, %rsi; lea CALL(%rip), %rdi; jmp *SLOT(%rip) */
    guint8 thunk[] = "\x48\x89\xf2\x48\x89\xfe\x48\x8d\x3d....\xff\x25....";
    int32_t skipped = to_call ? 0 : 13;
    memcpy(thunk + 9, &(int32_t){ (int32_t)to_call - 13 }, 4);
    memcpy(thunk + 15, &(int32_t){ (int32_t)to_slot - 19 + skipped }, 4);
    memcpy(code, thunk + skipped, sizeof thunk - (size_t)skipped);
}

/* These reach a mebibyte, which is room for 10,000 functions. */
static void write_arm_thunk(guint8 *code, int64_t to_slot, int64_t to_call)
{
    const uint32_t nothing = 0xd503201f;
    uint32_t call = (uint32_t)(to_call - 8), slot = (uint32_t)(to_slot - 12);
    const uint32_t thunk[] = {
        to_call ? 0xaa0103e2 : nothing,                              /* mov x2, x1 */
        to_call ? 0xaa0003e1 : nothing,                              /* mov x1, x0 */
        to_call ? 0x10000000 | (call >> 2 & 0x7ffff) << 5 : nothing, /* adr x0, CALL */
        0x58000010 | (slot >> 2 & 0x7ffff) << 5,                     /* ldr x16, SLOT */
        0xd61f0200,                                                  /* br x16 */
    };
    memcpy(code, thunk, sizeof thunk);
}

/* Where one function's thunk leads, as offsets in their sections. */
typedef struct {
    uint64_t slot, call;
    bool has_call;
} Thunk;

/* Each stand-in gets an undefined symbol and a slot. Their numbers are the same, from 1. */
static GHashTable *import_stand_ins(Draft *draft, const Shim *shim)
{
    GHashTable *numbers = g_hash_table_new(g_str_hash, g_str_equal);
    reserve(draft, SYMBOLS, sizeof(Elf64_Sym));
    reserve(draft, VERSIONS, sizeof(Elf64_Versym));
    reserve(draft, SLOTS, sizeof(Elf64_Addr));
    for (guint i = 0; i < shim->functions->len; i++) {
        const char *stand_in = g_array_index(shim->functions, ShimFunction, i).stand_in;
        if (g_hash_table_contains(numbers, stand_in))
            continue;
        guint number = g_hash_table_size(numbers) + 1;
        g_hash_table_insert(numbers, (char *)stand_in, GUINT_TO_POINTER(number));
        g_autofree char *name = g_strconcat(STAND_IN_PREFIX, stand_in, NULL);
        Elf64_Sym symbol = { add_string(draft, name), ELF64_ST_INFO(STB_GLOBAL, STT_FUNC) };
        Elf64_Rela relocation = { draft->parts[SLOTS]->len,
                                  ELF64_R_INFO(number, draft->is_arm ? R_AARCH64_GLOB_DAT
                                                                     : R_X86_64_GLOB_DAT) };
        APPEND(draft, SYMBOLS, symbol);
        APPEND(draft, VERSIONS, (Elf64_Versym){ VER_NDX_GLOBAL });
        APPEND(draft, RELOCATIONS, relocation);
        reserve(draft, SLOTS, sizeof(Elf64_Addr));
    }
    return numbers;
}

static GArray *export_functions(Draft *draft, const Shim *shim)
{
    g_autoptr(GHashTable) numbers = import_stand_ins(draft, shim);
    GArray *thunks = g_array_new(FALSE, FALSE, sizeof(Thunk));
    for (guint i = 0; i < shim->functions->len; i++) {
        const ShimFunction *function = &g_array_index(shim->functions, ShimFunction, i);
        Elf64_Sym symbol = { add_string(draft, function->name), ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                             .st_shndx = CODE, draft->parts[CODE]->len, THUNK_SIZE };
        APPEND(draft, SYMBOLS, symbol);
        APPEND(draft, VERSIONS, (Elf64_Versym){ VER_NDX_GLOBAL + (shim->symbol_version != NULL) });
        reserve(draft, CODE, THUNK_SIZE);

        guint number = GPOINTER_TO_UINT(g_hash_table_lookup(numbers, function->stand_in));
        Thunk thunk = { number * sizeof(Elf64_Addr), draft->parts[CALLS]->len,
                        g_str_has_prefix(function->stand_in, "call_") };
        g_array_append_val(thunks, thunk);
        if (!thunk.has_call)
            continue;
        size_t size = strlen(function->name) + 1;
        CallInfo *call = reserve(draft, CALLS, round_up(sizeof *call + size, 4));
        *call =
            (CallInfo){ shim->version.field[0], shim->version.field[1], shim->version.field[2] };
        memcpy(call->name, function->name, size);
    }
    return thunks;
}

static void add_hash_table(Draft *draft)
{
    const Elf64_Sym *symbols = (const Elf64_Sym *)draft->parts[SYMBOLS]->data;
    uint32_t count = draft->parts[SYMBOLS]->len / sizeof *symbols;
    uint32_t *table = reserve(draft, HASH, (2 + 2 * (size_t)count) * sizeof *table);
    uint32_t *buckets = table + 2, *chains = buckets + count;
    table[0] = table[1] = count;
    for (uint32_t i = 1; i < count; i++) {
        const char *name = (const char *)draft->parts[NAMES]->data + symbols[i].st_name;
        uint32_t *bucket = &buckets[elf_hash(name) % count];
        chains[i] = *bucket;
        *bucket = i;
    }
}

/* The first stands for the file itself. */
static void define_version(Draft *draft, const char *name, bool is_last)
{
    Elf64_Half index = draft->parts[DEFINITIONS]->len ? 2 : 1;
    Elf64_Verdaux text = { add_string(draft, name) };
    Elf64_Verdef definition = { VER_DEF_CURRENT,
                                index == 1 ? VER_FLG_BASE : 0,
                                index,
                                .vd_cnt = 1,
                                (Elf64_Word)elf_hash(name),
                                sizeof definition,
                                is_last ? 0 : sizeof definition + sizeof text };
    APPEND(draft, DEFINITIONS, definition);
    APPEND(draft, DEFINITIONS, text);
    draft->headers[DEFINITIONS].sh_info = index;
}

static void add_tag(Draft *draft, Elf64_Sxword tag, uint64_t value)
{
    Elf64_Dyn entry = { tag, { value } };
    APPEND(draft, DYNAMIC, entry);
}

static void add_name_tags(Draft *draft, const Shim *shim)
{
    for (const char *const *needed = shim->needed; *needed; needed++)
        add_tag(draft, DT_NEEDED, add_string(draft, *needed));
    add_tag(draft, DT_SONAME, add_string(draft, shim->soname));
    if (shim->rpath)
        add_tag(draft, DT_RPATH, add_string(draft, shim->rpath));
    if (shim->runpath)
        add_tag(draft, DT_RUNPATH, add_string(draft, shim->runpath));
}

/* The loader needs no section headers, but a linker does, as when Triton builds its launcher. */
static void place_sections(Draft *draft)
{
    static const struct {
        const char *name;
        Elf64_Word type, link;
        size_t entry_size;
    } kinds[SECTION_COUNT] = {
        [SYMBOLS] = { ".dynsym", SHT_DYNSYM, NAMES, sizeof(Elf64_Sym) },
        [NAMES] = { ".dynstr", SHT_STRTAB },
        [HASH] = { ".hash", SHT_HASH, SYMBOLS, sizeof(uint32_t) },
        [VERSIONS] = { ".gnu.version", SHT_GNU_versym, SYMBOLS, sizeof(Elf64_Versym) },
        [DEFINITIONS] = { ".gnu.version_d", SHT_GNU_verdef, NAMES },
        [RELOCATIONS] = { ".rela.dyn", SHT_RELA, SYMBOLS, sizeof(Elf64_Rela) },
        [CALLS] = { ".rodata", SHT_PROGBITS },
        [CODE] = { ".text", SHT_PROGBITS },
        [SLOTS] = { ".got", SHT_PROGBITS },
        [DYNAMIC] = { ".dynamic", SHT_DYNAMIC, NAMES, sizeof(Elf64_Dyn) },
    };
    for (int i = 1; i < SECTION_COUNT; i++)
        draft->headers[i].sh_name = add_string(draft, kinds[i].name);
    draft->headers[SYMBOLS].sh_info = 1; /* the first that is not local */
    uint64_t offset =
        sizeof(Elf64_Ehdr) + SEGMENT_COUNT * sizeof(Elf64_Phdr) + sizeof draft->headers;
    for (int i = 1; i < SECTION_COUNT; i++) {
        Elf64_Shdr *header = &draft->headers[i];
        header->sh_type = kinds[i].type;
        header->sh_flags =
            SHF_ALLOC | (i == CODE ? SHF_EXECINSTR : 0) | (i >= SLOTS ? SHF_WRITE : 0);
        header->sh_addr = header->sh_offset = round_up(offset, i == SLOTS ? LARGEST_PAGE : 8);
        header->sh_size = draft->parts[i]->len;
        header->sh_link = kinds[i].link;
        header->sh_addralign = 8;
        header->sh_entsize = kinds[i].entry_size;
        offset = header->sh_offset + header->sh_size;
    }
}

static void fill_in_addresses(Draft *draft, const GArray *thunks)
{
    const Elf64_Shdr *at = draft->headers;
    Elf64_Sym *symbols = (Elf64_Sym *)draft->parts[SYMBOLS]->data;
    for (size_t i = 0; i < at[SYMBOLS].sh_size / sizeof *symbols; i++)
        symbols[i].st_value += at[symbols[i].st_shndx].sh_addr;
    Elf64_Rela *relocations = (Elf64_Rela *)draft->parts[RELOCATIONS]->data;
    for (size_t i = 0; i < at[RELOCATIONS].sh_size / sizeof *relocations; i++)
        relocations[i].r_offset += at[SLOTS].sh_addr;
    for (guint i = 0; i < thunks->len; i++) {
        const Thunk *thunk = &g_array_index(thunks, Thunk, i);
        uint64_t start = at[CODE].sh_addr + (uint64_t)i * THUNK_SIZE;
        (draft->is_arm ? write_arm_thunk : write_x86_thunk)(
            draft->parts[CODE]->data + (size_t)i * THUNK_SIZE,
            (int64_t)(at[SLOTS].sh_addr + thunk->slot - start),
            thunk->has_call ? (int64_t)(at[CALLS].sh_addr + thunk->call - start) : 0);
    }

    const uint64_t tags[][2] = {
        { DT_SYMTAB, at[SYMBOLS].sh_addr },     { DT_SYMENT, sizeof *symbols },
        { DT_STRTAB, at[NAMES].sh_addr },       { DT_STRSZ, at[NAMES].sh_size },
        { DT_HASH, at[HASH].sh_addr },          { DT_VERSYM, at[VERSIONS].sh_addr },
        { DT_VERDEF, at[DEFINITIONS].sh_addr }, { DT_VERDEFNUM, at[DEFINITIONS].sh_info },
        { DT_RELA, at[RELOCATIONS].sh_addr },   { DT_RELASZ, at[RELOCATIONS].sh_size },
        { DT_RELAENT, sizeof *relocations },    { DT_NULL },
    };
    APPEND(draft, DYNAMIC, tags);
    draft->headers[DYNAMIC].sh_size = draft->parts[DYNAMIC]->len;
}

static Elf64_Phdr describe_segment(Elf64_Word type, Elf64_Word flags, uint64_t start,
                                   const Elf64_Shdr *last)
{
    uint64_t size = last->sh_offset + last->sh_size - start;
    return (Elf64_Phdr){ type,  flags, start, start,
                         start, size,  size,  type == PT_LOAD ? LARGEST_PAGE : 8 };
}

static GBytes *join(const Draft *draft)
{
    const Elf64_Shdr *at = draft->headers;
    const Elf64_Phdr segments[SEGMENT_COUNT] = {
        describe_segment(PT_LOAD, PF_R | PF_X, 0, &at[CODE]),
        describe_segment(PT_LOAD, PF_R | PF_W, at[SLOTS].sh_offset, &at[DYNAMIC]),
        describe_segment(PT_DYNAMIC, PF_R | PF_W, at[DYNAMIC].sh_offset, &at[DYNAMIC]),
        { PT_GNU_STACK, PF_R | PF_W },
    };
    const Elf64_Ehdr header = {
        .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
        .e_type = ET_DYN,
        .e_machine = draft->is_arm ? EM_AARCH64 : EM_X86_64,
        .e_version = EV_CURRENT,
        .e_phoff = sizeof header,
        .e_shoff = sizeof header + sizeof segments,
        .e_ehsize = sizeof header,
        .e_phentsize = sizeof *segments,
        .e_phnum = SEGMENT_COUNT,
        .e_shentsize = sizeof *at,
        .e_shnum = SECTION_COUNT,
        .e_shstrndx = NAMES,
    };
    size_t size = at[DYNAMIC].sh_offset + at[DYNAMIC].sh_size;
    guint8 *file = g_malloc0(size);
    memcpy(file, &header, sizeof header);
    memcpy(file + header.e_phoff, segments, sizeof segments);
    memcpy(file + header.e_shoff, draft->headers, sizeof draft->headers);
    for (int i = 1; i < SECTION_COUNT; i++)
        if (at[i].sh_size)
            memcpy(file + at[i].sh_offset, draft->parts[i]->data, at[i].sh_size);
    return g_bytes_new_take(file, size);
}

GBytes *shim_encode(const Shim *shim, unsigned machine)
{
    Draft draft = { .is_arm = machine == EM_AARCH64 };
    for (int i = 1; i < SECTION_COUNT; i++)
        draft.parts[i] = g_byte_array_new();
    add_string(&draft, "");
    g_autoptr(GArray) thunks = export_functions(&draft, shim);
    add_hash_table(&draft);
    define_version(&draft, shim->soname, !shim->symbol_version);
    if (shim->symbol_version)
        define_version(&draft, shim->symbol_version, true);
    add_name_tags(&draft, shim);
    place_sections(&draft);
    fill_in_addresses(&draft, thunks);
    GBytes *file = join(&draft);
    for (int i = 1; i < SECTION_COUNT; i++)
        g_byte_array_unref(draft.parts[i]);
    return file;
}
