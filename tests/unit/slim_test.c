/* Slims libraries whose fatbins are made by hand, since nvcc writes none of the odd ones. */
#include "tests/unit/testing.h"

#include <elf.h>
#include <string.h>
#include <sys/mman.h>

#include "builder/inventory/surplus.h"
#include "builder/slim/library.h"
#include "support/file.h"
#include "support/size.h"

enum {
    ENTRY_SIZE = 64 + 4096 * 3,
    ADDRESS = 0x100000,
};

static void append(GByteArray *bytes, const void *data, size_t length)
{
    g_byte_array_append(bytes, data, (guint)length);
}

/* A word such as s90a: SASS, PTX, LTO or an unknown kind; the capability; and an oddity. */
static void append_entry(GByteArray *bytes, const char *word)
{
    char *suffix;
    uint32_t entry[ENTRY_SIZE / 4];
    memset(entry, g_str_hash(word) % 100 + 1, sizeof entry);
    memset(entry, 0, 64);
    entry[7] = (uint32_t)strtoul(word + 1, &suffix, 10);
    entry[0] = (*suffix == 'v' ? 0x1020000 : 0x1010000) | (*word == 's'   ? 2
                                                           : *word == 'p' ? 1
                                                           : *word == 'l' ? 8
                                                                          : 16);
    entry[1] = 64;
    entry[2] = ENTRY_SIZE - 64;
    entry[10] = 0x11 | (*suffix == 'a'   ? 0x100000
                        : *suffix == 'f' ? 0x200000
                        : *suffix == '?' ? 0x400000
                                         : 0);
    append(bytes, entry, sizeof entry);
}

/* Bars separate containers, and each dash stands for an entry's worth of zeros after one. */
static Elf64_Shdr append_section(GByteArray *bytes, const char *text, unsigned name)
{
    static const char zeros[ENTRY_SIZE];
    guint start = bytes->len;
    g_auto(GStrv) containers = g_strsplit(text, " | ", -1);
    for (char **container = containers; *container; container++) {
        g_auto(GStrv) words = g_strsplit(*container, " ", -1);
        uint64_t header[2] = { 0x00100001BA55ED50 };
        for (char **word = words; *word; word++)
            header[1] += **word == '-' ? 0 : ENTRY_SIZE;
        append(bytes, header, sizeof header);
        for (char **word = words; *word; word++) {
            if (**word == '-')
                append(bytes, zeros, sizeof zeros);
            else
                append_entry(bytes, *word);
        }
    }
    return (Elf64_Shdr){ name, SHT_PROGBITS, 0, ADDRESS + start, start, bytes->len - start };
}

/* `pointer` is where in the fatbin its one relocation points. */
static GByteArray *make_library(const char *fatbin, const char *relocatable, int64_t pointer)
{
    static const char names[48] = "\0.nv_fatbin\0__nv_relfatbin\0.rela.dyn";
    GByteArray *bytes = g_byte_array_new();
    Elf64_Ehdr header = { { 0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB },
                          ET_DYN,
                          EM_X86_64,
                          .e_phentsize = sizeof(Elf64_Phdr),
                          .e_shnum = 5,
                          .e_shstrndx = 1 };
    append(bytes, &header, sizeof header);
    Elf64_Shdr sections[5] = {
        [1] = { 0, SHT_STRTAB, .sh_offset = bytes->len, .sh_size = sizeof names },
    };
    append(bytes, names, sizeof names);
    sections[2] = append_section(bytes, relocatable, 12);
    sections[3] = append_section(bytes, fatbin, 1);
    Elf64_Rela relocation = { 0, R_X86_64_RELATIVE, (int64_t)sections[3].sh_addr + pointer };
    sections[4] = (Elf64_Shdr){ 27, SHT_RELA, .sh_offset = bytes->len, sizeof relocation };
    append(bytes, &relocation, sizeof relocation);
    ((Elf64_Ehdr *)bytes->data)->e_shoff = bytes->len;
    append(bytes, sections, sizeof sections);
    return bytes;
}

static GArray *parse_gpus(const char *text)
{
    g_auto(GStrv) names = g_strsplit(text, " ", -1);
    GArray *gpus = g_array_new(FALSE, TRUE, sizeof(Gpu));
    g_array_set_size(gpus, g_strv_length(names));
    for (guint i = 0; i < gpus->len; i++)
        assert_true(gpu_parse(names[i], &g_array_index(gpus, Gpu, i), NULL));
    return gpus;
}

static int open_bytes(const GByteArray *bytes)
{
    int fd = memfd_create("library", MFD_CLOEXEC);
    assert_true(fd_write_all(fd, bytes->data, bytes->len, "library", NULL));
    return fd;
}

/* The bytes that go, having checked that the library becomes `expected` unless that is NULL. */
static uint64_t slim(const GByteArray *whole, const GArray *gpus, const GByteArray *expected)
{
    auto_fd int fd = open_bytes(whole);
    SlimLibrary *library = slim_library_open(fd, whole->len, gpus);
    g_autoptr(Source) source = library ? &library->source : source_fd_new(fd, "library");
    g_autoptr(GByteArray) result = g_byte_array_new();
    g_autoptr(Sink) sink = sink_bytes_new(result, GIB);
    assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
    assert_true(source_copy(source, sink, NULL));
    assert_int_equal(result->len, whole->len);
    assert_true(!expected || memcmp(result->data, expected->data, expected->len) == 0);
    return library ? library->removed : 0;
}

TEST(what_the_gpus_can_load_moves_to_the_front_and_the_rest_goes)
{
    static const struct {
        const char *gpus, *before, *after;
    } cases[] = {
        { "T4", "s60 s70 s75 s80 p70 p80", "s70 s75 p70 - - -" },
        { "A100", "s75 s80 s86 p86", "s80 - - -" },
        { "L4", "s75 s80 s86 s89 s90", "s80 s86 s89 - -" },
        { "T4 H100", "s75 s80 s90", "s75 s90 -" },
        { "H100", "s90a p90a s90 s100a p100", "s90a p90a s90 - -" },
        { "sm_103", "s100 s100a s100f p100f s103a s120f p90a", "s100 s100f p100f s103a - - -" },
        { "sm_120", "p100f p100 s120f s121", "p100 s120f - -" },
        { "T4", "l90 s80 s75", "l90 s75 -" },
        { "T4", "s80 s75 | s80 s90 | s90 s70", "s75 - | s80 s90 | s70 -" },
        { "T4", "s75 s70 - | s80 s75", "s75 s70 - | s75 -" },
        /* Nothing suits, or something is not understood. */
        { "T4", "s80 p80 l75", "s80 p80 l75" },
        { "T4", "s75 s80 x80 | s80 s75", "s75 s80 x80 | s75 -" },
        { "T4", "s75 s80?", "s75 s80?" },
        { "T4", "s75 s80v", "s75 s80v" },
        { "T4", "s75 s70a", "s75 s70a" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GArray) gpus = parse_gpus(cases[i].gpus);
        g_autoptr(GByteArray) whole = make_library(cases[i].before, cases[i].before, 0);
        g_autoptr(GByteArray) slimmed = make_library(cases[i].after, cases[i].after, 0);
        auto_fd int fd = open_bytes(whole);
        g_autoptr(Binary) binary = binary_read(fd, whole->len);
        assert_int_equal(slim(whole, gpus, slimmed), surplus_in_binary(binary, gpus));
        assert_int_equal(slim(slimmed, gpus, slimmed), 0);
    }
}

TEST(a_container_that_the_library_points_into_stays_whole)
{
    g_autoptr(GArray) gpus = parse_gpus("T4");
    g_autoptr(GByteArray) whole = make_library("s80 s75 | s80 s75", "", 16 + ENTRY_SIZE);
    g_autoptr(GByteArray) slimmed = make_library("s80 s75 | s75 -", "", 16 + ENTRY_SIZE);
    assert_int_equal(slim(whole, gpus, slimmed), ENTRY_SIZE);
}

TEST(a_library_with_a_malformed_fatbin_stays_whole)
{
    g_autoptr(GArray) gpus = parse_gpus("T4");
    g_autoptr(GByteArray) whole = make_library("s80 s75", "s80 s75", 0);
    *(char *)memmem(whole->data, whole->len, "\x50\xed\x55\xba", 4) = 1;
    assert_int_equal(slim(whole, gpus, whole), 0);
}

/* The sanitizers are the judge here, and slim() checks the length. */
TEST(random_damage_is_survived)
{
    g_autoptr(GArray) gpus = parse_gpus("T4");
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    unsigned slimmed = 0;
    for (int round = 0; round < 1000; round++) {
        g_autoptr(GByteArray) bytes = make_library("s80 s75", "s80 s75", 0);
        /* The headers at the start, and the tables at the end. */
        int place = g_rand_int_range(random, -344, 192);
        bytes->data[place < 0 ? (int)bytes->len + place : place] = (guint8)g_rand_int(random);
        slimmed += slim(bytes, gpus, NULL) > 0;
    }
    assert_in_range(slimmed, 500, 950);
}

TEST(blocks_of_zeros_become_holes)
{
    g_autoptr(GByteArray) bytes = make_library("s75 - - - -", "", 0);
    g_byte_array_set_size(bytes, 15 * 4096); /* ends among the zeros */
    auto_fd int fd = memfd_create("sparse", MFD_CLOEXEC);
    g_autoptr(Sink) sink = sink_sparse_new(fd, "sparse");
    assert_true(sink_write(sink, bytes->data, 100, NULL) &&
                sink_write(sink, bytes->data + 100, bytes->len - 100, NULL) &&
                sink_finish(sink, NULL));
    assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
    g_autoptr(GBytes) content = fd_read_all(fd, GIB, "sparse", NULL);
    assert_int_equal(g_bytes_get_size(content), bytes->len);
    assert_memory_equal(g_bytes_get_data(content, NULL), bytes->data, bytes->len);
    assert_true(lseek(fd, 0, SEEK_HOLE) <= MAX(4 * 4096, sysconf(_SC_PAGESIZE)));
}
