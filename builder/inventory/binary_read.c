/*
 * Reads an ELF file as the loader does, through its program headers. Only the fatbin, the driver's
 * note and the symbols are found through sections.
 */
#include <elf.h>
#include <string.h>
#include <unistd.h>

#include "builder/cuda/compat.h"
#include "builder/inventory/fatbin.h"
#include "support/size.h"
#include "support/text.h"

#define MACHINE_CUDA 190
#define VERSION_INDEX_MASK 0x7fff
#define MOST_CONSTANTS (16 * MIB)
#define MOST_OPENED 64

typedef struct {
    Window window;
    Binary *binary;
    Elf64_Ehdr header;
    GArray *loads; /* of Elf64_Phdr */
    Extent dynamic;
    BinaryLayout layout;
    Extent strings;
    Extent constants;
    Extent symbols;
    Extent symbol_versions;
    GHashTable *nvidia_versions; /* a version's index -> the library that it is needed from */
} ElfFile;

static bool read_segments(ElfFile *elf)
{
    if (elf->header.e_phentsize != sizeof(Elf64_Phdr))
        return window_reject(&elf->window, "its program headers have the wrong size");
    for (unsigned i = 0; i < elf->header.e_phnum; i++) {
        Elf64_Phdr segment;
        if (!window_read(&elf->window, elf->header.e_phoff + i * sizeof segment, &segment,
                         sizeof segment, "program headers"))
            return false;
        Extent extent = { segment.p_offset, segment.p_filesz };
        if (segment.p_type == PT_LOAD) {
            window_contains(&elf->window, extent, "code and data");
            g_array_append_val(elf->loads, segment);
        } else if (segment.p_type == PT_DYNAMIC) {
            elf->dynamic = extent;
        } else if (segment.p_type == PT_INTERP && extent.size && !elf->binary->interpreter) {
            elf->binary->interpreter = window_dup_string(&elf->window, extent, 0, "interpreter");
        }
    }
    return true;
}

static bool find_address(ElfFile *elf, uint64_t address, uint64_t *offset, const char *what)
{
    for (guint i = 0; i < elf->loads->len; i++) {
        const Elf64_Phdr *load = &g_array_index(elf->loads, Elf64_Phdr, i);
        if (address >= load->p_vaddr && address - load->p_vaddr < load->p_filesz) {
            *offset = load->p_offset + (address - load->p_vaddr);
            return true;
        }
    }
    return window_reject(&elf->window, "the address of its %s is in no segment", what);
}

static char *dup_name(ElfFile *elf, uint64_t index)
{
    return window_dup_string(&elf->window, elf->strings, index, "string table");
}

/* NVIDIA names a library's one version after the library. */
static bool is_nvidia_version(const char *name)
{
    return (g_str_has_prefix(name, "libcu") || g_str_has_prefix(name, "libnv")) &&
           strstr(name, ".so");
}

static bool read_versions_of(ElfFile *elf, const char *library, uint64_t offset)
{
    Elf64_Vernaux version = { .vna_next = 1 };
    for (; version.vna_next; offset += version.vna_next) {
        if (!window_read(&elf->window, offset, &version, sizeof version, "list of versions"))
            return false;
        g_autofree char *name = dup_name(elf, version.vna_name);
        if (!name)
            return false;
        if (version.vna_flags & VER_FLG_WEAK)
            continue;
        /* The name is copied for each version, and so counts against the allowance each time. */
        elf->window.spent += strlen(library);
        Import *import = import_new(library, name);
        g_ptr_array_add(elf->binary->needed_versions, import);
        if (is_nvidia_version(name))
            g_hash_table_insert(elf->nvidia_versions, GUINT_TO_POINTER(version.vna_other),
                                import->library);
    }
    return true;
}

static void read_needed_versions(ElfFile *elf, uint64_t offset)
{
    Elf64_Verneed need = { .vn_next = 1 };
    for (; need.vn_next; offset += need.vn_next) {
        if (!window_read(&elf->window, offset, &need, sizeof need, "list of versions"))
            return;
        g_autofree char *library = dup_name(elf, need.vn_file);
        if (!library || !read_versions_of(elf, library, offset + need.vn_aux))
            return;
    }
}

static bool add_name(ElfFile *elf, GPtrArray *names, uint64_t index)
{
    char *name = dup_name(elf, index);
    if (name)
        g_ptr_array_add(names, name);
    return name != NULL;
}

static void read_defined_versions(ElfFile *elf, uint64_t offset)
{
    Elf64_Verdef version = { .vd_next = 1 };
    for (; version.vd_next; offset += version.vd_next) {
        Elf64_Verdaux name;
        if (!window_read(&elf->window, offset, &version, sizeof version, "list of versions") ||
            !window_read(&elf->window, offset + version.vd_aux, &name, sizeof name,
                         "list of versions") ||
            !add_name(elf, elf->binary->defined_versions, name.vda_name))
            return;
    }
}

static void set_name(ElfFile *elf, char **slot, uint64_t index)
{
    g_free(*slot);
    *slot = dup_name(elf, index);
}

static void read_tag(ElfFile *elf, const Elf64_Dyn *tag)
{
    uint64_t value = tag->d_un.d_val, offset = 0;
    if (tag->d_tag == DT_NEEDED)
        add_name(elf, elf->binary->needed, value);
    else if (tag->d_tag == DT_SONAME)
        set_name(elf, &elf->binary->soname, value);
    else if (tag->d_tag == DT_RPATH)
        set_name(elf, &elf->binary->rpath, value);
    else if (tag->d_tag == DT_RUNPATH)
        set_name(elf, &elf->binary->runpath, value);
    else if (tag->d_tag == DT_VERNEED && find_address(elf, value, &offset, "list of versions"))
        read_needed_versions(elf, offset);
    else if (tag->d_tag == DT_VERDEF && find_address(elf, value, &offset, "list of versions"))
        read_defined_versions(elf, offset);
}

static void read_dynamic(ElfFile *elf)
{
    enum {
        MOST_TAGS = 4096
    };
    g_autoptr(GArray) tags = g_array_new(FALSE, FALSE, sizeof(Elf64_Dyn));
    Elf64_Dyn tag;
    for (uint64_t at = 0; at + sizeof tag <= elf->dynamic.size; at += sizeof tag) {
        if (!window_read(&elf->window, elf->dynamic.offset + at, &tag, sizeof tag, "dynamic table"))
            return;
        if (tag.d_tag == DT_NULL)
            break;
        if (tags->len == MOST_TAGS) {
            window_reject(&elf->window, "its dynamic table has no end");
            return;
        }
        if (tag.d_tag == DT_STRTAB &&
            !find_address(elf, tag.d_un.d_ptr, &elf->strings.offset, "string table"))
            return;
        if (tag.d_tag == DT_STRSZ)
            elf->strings.size = tag.d_un.d_val;
        g_array_append_val(tags, tag);
    }
    for (guint i = 0; i < tags->len; i++)
        read_tag(elf, &g_array_index(tags, Elf64_Dyn, i));
}

static void read_compat_note(ElfFile *elf, Extent section)
{
    Elf64_Nhdr note;
    if (!window_read(&elf->window, section.offset, &note, sizeof note, "compatibility note"))
        return;
    uint64_t payload = sizeof note + ((note.n_namesz + UINT64_C(3)) & ~UINT64_C(3));
    g_free(elf->binary->compat_note);
    elf->binary->compat_note = g_malloc0(sizeof elf->window.buffer + 1);
    window_read(&elf->window, section.offset + payload, elf->binary->compat_note,
                MIN(note.n_descsz, sizeof elf->window.buffer), "compatibility note");
}

static bool read_section_header(ElfFile *elf, unsigned index, Elf64_Shdr *section)
{
    return window_read(&elf->window, elf->header.e_shoff + index * sizeof *section, section,
                       sizeof *section, "section table");
}

static void read_sections(ElfFile *elf)
{
    Elf64_Shdr names, section;
    if (!elf->header.e_shoff || elf->header.e_shstrndx == SHN_UNDEF ||
        elf->header.e_shstrndx == SHN_XINDEX ||
        !read_section_header(elf, elf->header.e_shstrndx, &names))
        return;
    for (unsigned i = 0; i < elf->header.e_shnum && read_section_header(elf, i, &section); i++) {
        Extent extent = { section.sh_offset, section.sh_size };
        if (section.sh_type == SHT_DYNSYM)
            elf->symbols = extent;
        if (section.sh_type == SHT_GNU_versym)
            elf->symbol_versions = extent;
        if (section.sh_type != SHT_PROGBITS && section.sh_type != SHT_NOTE &&
            section.sh_type != SHT_RELA)
            continue;
        g_autofree char *name =
            window_dup_string(&elf->window, (Extent){ names.sh_offset, names.sh_size },
                              section.sh_name, "table of section names");
        if (g_strcmp0(name, ".nv_fatbin") == 0)
            elf->layout.fatbin = (Section){ extent, section.sh_addr };
        else if (g_strcmp0(name, "__nv_relfatbin") == 0)
            elf->layout.relocatable_fatbin = (Section){ extent, section.sh_addr };
        else if (g_strcmp0(name, ".rodata") == 0)
            elf->constants = extent;
        else if (g_strcmp0(name, ".rela.dyn") == 0)
            elf->layout.relocations = (Section){ extent, section.sh_addr };
        else if (g_strcmp0(name, COMPAT_NOTE_SECTION) == 0)
            read_compat_note(elf, extent);
    }
}

static const char *find_prefixed(const GPtrArray *names, const char *prefix)
{
    for (guint i = 0; i < names->len; i++) {
        if (g_str_has_prefix(names->pdata[i], prefix))
            return names->pdata[i];
    }
    return NULL;
}

static bool is_driver(const Binary *binary)
{
    return binary->soname &&
           g_strv_contains(STRINGS("libcuda.so.1", "libnvidia-ml.so.1"), binary->soname);
}

static bool is_nvidia_library(const Binary *binary)
{
    /* The first version stands for the file itself. */
    for (guint i = 1; i < binary->defined_versions->len; i++) {
        if (is_nvidia_version(binary->defined_versions->pdata[i]))
            return true;
    }
    return binary->soname && g_str_has_prefix(binary->soname, "libnccl.so");
}

/* The library of NVIDIA's that an undefined symbol is wanted from, or NULL. */
static const char *find_provider(ElfFile *elf, uint64_t index, const char *name)
{
    Elf64_Versym version = 0;
    if (g_str_has_prefix(name, "nccl")) /* which has no versions */
        return find_prefixed(elf->binary->needed, "libnccl.so");
    if (index < elf->symbol_versions.size / sizeof version)
        window_read(&elf->window, elf->symbol_versions.offset + index * sizeof version, &version,
                    sizeof version, "list of versions");
    return g_hash_table_lookup(elf->nvidia_versions,
                               GUINT_TO_POINTER(version & VERSION_INDEX_MASK));
}

static bool read_import(ElfFile *elf, uint64_t index, const Elf64_Sym *symbol)
{
    g_autofree char *name = dup_name(elf, symbol->st_name);
    if (!name)
        return false;
    Binary *binary = elf->binary;
    const char *provider = find_provider(elf, index, name);
    if (provider && ELF64_ST_BIND(symbol->st_info) != STB_WEAK) {
        elf->window.spent += strlen(provider);
        g_ptr_array_add(binary->needed_symbols, import_new(provider, name));
    }
    binary->uses_dlopen |= g_str_equal(name, "dlopen");
    /* A driver calls on the kernel or, under WSL, on another library. A stub calls on nothing. */
    if (binary->uses_dlopen || g_str_equal(name, "ioctl"))
        binary->is_stub = false;
    return true;
}

static void read_symbols(ElfFile *elf)
{
    Binary *binary = elf->binary;
    bool exports = is_nvidia_library(binary);
    if (!exports && !is_driver(binary) && g_hash_table_size(elf->nvidia_versions) == 0 &&
        !find_prefixed(binary->needed, "libnccl.so"))
        return;
    binary->is_stub = is_driver(binary) && elf->symbols.size > 0;

    Elf64_Sym symbol;
    bool readable = true;
    for (uint64_t i = 1; readable && i < elf->symbols.size / sizeof symbol; i++) {
        readable = window_read(&elf->window, elf->symbols.offset + i * sizeof symbol, &symbol,
                               sizeof symbol, "symbol table");
        if (readable && symbol.st_shndx == SHN_UNDEF)
            readable = read_import(elf, i, &symbol);
        else if (readable && exports)
            readable = add_name(elf, binary->defined_symbols, symbol.st_name);
    }
    text_array_sort(binary->defined_symbols);
}

static void read_fatbins(ElfFile *elf)
{
    fatbin_read(&elf->window, elf->layout.fatbin.extent, elf->binary->fatbins);
    /* A flaw here is no defect, since this code is seldom loaded. */
    Window window = { .fd = elf->window.fd, .size = elf->window.size };
    fatbin_read(&window, elf->layout.relocatable_fatbin.extent, elf->binary->relocatable_fatbins);
    g_free(window.defect);
}

/* What a file passes to dlopen() lies among its constants. NVIDIA's own have too many to read. */
static void read_opened_names(ElfFile *elf)
{
    Binary *binary = elf->binary;
    size_t size = elf->constants.size;
    if (!binary->fatbins->len || is_nvidia_library(binary) || size > MOST_CONSTANTS ||
        size > elf->window.size)
        return;
    g_autofree char *data = g_malloc0(size + 1);
    if (pread(elf->window.fd, data, size, (off_t)elf->constants.offset) < 0)
        return;
    for (const char *at = data; binary->opened->len < MOST_OPENED &&
                                (at = memmem(at, size - (size_t)(at - data), "\0lib", 4));
         at++) {
        const char *name = at + 1;
        if (is_nvidia_version(name) &&
            g_regex_match_simple("^[\\w-]{1,64}\\.so(\\.\\d{1,4}){1,2}\\z", name, G_REGEX_RAW, 0))
            text_array_add_once(binary->opened, name);
    }
}

/* False if no loader takes this kind of file. */
static bool read_elf(ElfFile *elf)
{
    Elf64_Ehdr *header = &elf->header;
    if (!window_read(&elf->window, 0, header, sizeof *header, "ELF header"))
        return true;
    bool swapped = header->e_ident[EI_DATA] == ELFDATA2MSB;
    unsigned type = swapped ? GUINT16_SWAP_LE_BE(header->e_type) : header->e_type;
    elf->binary->machine = swapped ? GUINT16_SWAP_LE_BE(header->e_machine) : header->e_machine;
    elf->binary->is_64_bit = header->e_ident[EI_CLASS] == ELFCLASS64;
    if ((type != ET_EXEC && type != ET_DYN) || elf->binary->machine == MACHINE_CUDA)
        return false;
    if (elf->binary->is_64_bit && !swapped && read_segments(elf)) {
        read_dynamic(elf);
        read_sections(elf);
        read_symbols(elf);
        read_fatbins(elf);
        read_opened_names(elf);
    }
    return true;
}

Binary *binary_read_with_layout(int fd, uint64_t size, BinaryLayout *layout)
{
    g_autoptr(Binary) binary = binary_new();
    g_autoptr(GArray) loads = g_array_new(FALSE, FALSE, sizeof(Elf64_Phdr));
    g_autoptr(GHashTable) nvidia_versions = g_hash_table_new(NULL, NULL);
    ElfFile elf = {
        .window = { .fd = fd, .size = size },
        .binary = binary,
        .loads = loads,
        .nvidia_versions = nvidia_versions,
    };
    bool loadable = read_elf(&elf);
    binary->defect = elf.window.defect;
    *layout = elf.layout;
    return loadable ? g_steal_pointer(&binary) : NULL;
}

Binary *binary_read(int fd, uint64_t size)
{
    return binary_read_with_layout(fd, size, &(BinaryLayout){ 0 });
}
