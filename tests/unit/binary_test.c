/* Reads libraries that the host's compiler and linker make, whole and damaged. */
#include "tests/unit/testing.h"

#include <string.h>
#include <sys/mman.h>

#include "builder/inventory/coverage.h"
#include "builder/inventory/fatbin.h"
#include "support/file.h"
#include "support/size.h"
#include "support/text.h"

/* Entries are the kind, a PTX version, the capability and the flags, with 8 bytes of payload. */
static const char library_source[] =
    "#define ENTRY(kind, ptx, sm, flags) kind | 0x1010000, 64, 8, 0, 0, 0, ptx, sm, 0, 0, flags,"
    "    0, 0, 0, 0, 0, 1, 2\n"
    "#define CONTAINER(entries) 0xBA55ED50, 0x100001, 72 * entries, 0\n"
    "__attribute__((section(\".nv_fatbin\"), used, aligned(8))) const unsigned fatbin[] = {"
    "    CONTAINER(3), ENTRY(1, 0x80004, 90, 0), ENTRY(2, 0, 120, 0x200000),"
    "    ENTRY(2, 0, 90, 0x100000), 0, 0,"
    "    CONTAINER(2), ENTRY(2, 0, 80, 0), ENTRY(8, 0, 80, 0), CONTAINER(1), ENTRY(2, 0, 80, 0),"
    /* A concatenation of SASS that has a name, and of PTX that has options. */
    "    0xBA55ED50, 0x100001, 232, 0,"
    "    0x1010100, 224, 8, 0, 0, 64, 1, 0, 0, 0, 0x8011, 0, 0, 0, 0, 0, 2, 160,"
    "    0x1010002, 0, 8, 0, 0, 0, 0, 75, 64, 4, 0x11, 0, 0, 0, 0, 0, 0x75632e6b, 0,"
    "    0x1010001, 8, 8, 0, 0, 64, 0x90005, 86, 0, 0, 0x11, 0, 0, 0, 0, 0, 72, 0, 0, 0, 1, 2 };"
    "__attribute__((section(\".note.cuda.fwd_compatibility\"), used, aligned(4)))"
    "const struct { unsigned sizes[3]; char owner[20], json[4]; } note ="
    "    { { 19, 3, 0 }, \"NVIDIA Corporation\", \"{}\" };"
    "int cudaMalloc(void), cudaFree(void) __attribute__((weak));"
    "int cublasCreate(void) { return cudaMalloc() + cudaFree(); }";

static TempDir *folder;

static GBytes *compile(const char *name, const char *source, const char *const *flags)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *source_path = g_build_filename(folder, "source.c", NULL);
    g_autofree char *output = g_build_filename(folder, name, NULL);
    g_auto(GStrv) argv = NULL;
    strv_extend(&argv,
                STRINGS("cc", "-fPIC", "-s", "-o", name, "source.c", "-Wl,-z,noseparate-code"));
    strv_extend(&argv, flags);
    int status;
    assert_ok(g_file_set_contents(source_path, source, -1, &error) &&
              g_spawn_sync(folder, argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, NULL, &status,
                           &error) &&
              g_spawn_check_wait_status(status, &error));
    return file_read(AT_FDCWD, output, MIB, NULL);
}

static GBytes *compile_cublas(void)
{
    g_autoptr(GBytes) runtime =
        compile("cudart.so", "int cudaMalloc(void) { return 0; } int cudaFree(void) { return 0; }",
                STRINGS("-shared", "-Wl,-soname,libcudart.so.12,--default-symver"));
    return compile("cublas.so", library_source,
                   STRINGS("-shared", "./cudart.so", "-Wl,-soname,libcublas.so.12,--default-symver",
                           "-Wl,--enable-new-dtags,-rpath,$ORIGIN/a:/b"));
}

static Binary *read_data(const void *data, size_t length)
{
    auto_fd int fd = memfd_create("binary", MFD_CLOEXEC);
    assert_true(fd_write_all(fd, data, length, "binary", NULL));
    return binary_read(fd, length);
}

static Binary *read_bytes(GBytes *bytes)
{
    return read_data(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
}

static char *describe_fatbins(const Binary *binary)
{
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < binary->fatbins->len; i++) {
        const FatbinGroup *group = binary->fatbins->pdata[i];
        g_string_append_printf(text, "[%u x", group->containers);
        for (guint j = 0; j < group->codes->len; j++) {
            const FatbinCode *form = &g_array_index(group->codes, FatbinCode, j);
            g_autofree char *name = fatbin_code_to_text(form);
            g_string_append_printf(text, " %s/%s", name, version_format(form->ptx_isa).text);
        }
        g_string_append_c(text, ']');
    }
    return g_string_free(text, FALSE);
}

TEST(a_library_tells_its_needs_and_its_code)
{
    g_autoptr(GBytes) bytes = compile_cublas();
    g_autoptr(Binary) binary = read_bytes(bytes);
    assert_null(binary->defect);
    assert_string_equal(binary->soname, "libcublas.so.12");
    assert_string_equal(binary->runpath, "$ORIGIN/a:/b");
    assert_null(binary->rpath);
    assert_string_equal(binary->needed->pdata[0], "libcudart.so.12");
    assert_string_equal(((Import *)binary->needed_versions->pdata[0])->name, "libcudart.so.12");
    assert_int_equal(binary->needed_symbols->len, 1);
    assert_string_equal(((Import *)binary->needed_symbols->pdata[0])->name, "cudaMalloc");
    g_autofree char *exports = text_array_join(binary->defined_symbols, " ");
    assert_contains(exports, "cublasCreate fatbin");
    assert_string_equal(binary->compat_note, "{}");
    g_autofree char *fatbins = describe_fatbins(binary);
    assert_string_equal(fatbins, "[2 x sm_80/][1 x sm_90a/ sm_120f/ compute_90/8.4]"
                                 "[1 x sm_75/ compute_86/9.5]");
}

TEST(programs_are_read_and_object_files_are_not)
{
    static const char source[] = "int main(void) { return 0; }";
    g_autoptr(GBytes) program_bytes = compile("program", source, STRINGS("-no-pie"));
    g_autoptr(GBytes) object_bytes = compile("object.o", source, STRINGS("-r"));
    g_autoptr(Binary) program = read_bytes(program_bytes);
    assert_contains(program->interpreter, "/ld-");
    assert_null(program->defect);
    assert_null(read_bytes(object_bytes));
}

TEST(a_stub_never_calls_the_kernel)
{
    const char *const *flags = STRINGS("-shared", "-Wl,-soname,libcuda.so.1");
    g_autoptr(GBytes) hollow = compile("stub.so", "int cuInit(void) { return 34; }", flags);
    g_autoptr(GBytes) working = compile(
        "driver.so", "int ioctl(int, long, ...); int cuInit(void) { return ioctl(3, 0); }", flags);
    g_autoptr(Binary) stub = read_bytes(hollow);
    g_autoptr(Binary) driver = read_bytes(working);
    assert_true(stub->is_stub);
    assert_false(driver->is_stub);
}

TEST(a_library_cut_at_any_byte_has_a_defect)
{
    g_autoptr(GBytes) bytes = compile_cublas();
    for (size_t length = 0; length < g_bytes_get_size(bytes); length++) {
        g_autoptr(Binary) binary = read_data(g_bytes_get_data(bytes, NULL), length);
        assert_contains(binary->defect, "it ends after");
    }
}

TEST(the_sieve_keeps_what_is_read_however_the_stream_is_cut)
{
    g_autoptr(GBytes) bytes = compile_cublas();
    g_autoptr(Binary) whole = read_bytes(bytes);
    g_autofree char *expected = describe_fatbins(whole);
    gsize size;
    const char *data = g_bytes_get_data(bytes, &size);
    size_t kept = 0;
    for (size_t chunk = 1; chunk < 2 * size; chunk += 1 + chunk / 16) {
        g_autofree char *sieved = g_malloc0(size);
        FatbinSieve sieve = { 0 };
        for (kept = 0; sieve.next < size;) {
            size_t at = sieve.next;
            size_t count = fatbin_sieve_step(&sieve, data + at, MIN(chunk - at % chunk, size - at));
            memcpy(sieved + at, data + at, count);
            kept += count;
        }
        g_autoptr(Binary) binary = read_data(sieved, size);
        g_autofree char *fatbins = describe_fatbins(binary);
        assert_null(binary->defect);
        assert_string_equal(fatbins, expected);
    }
    assert_int_equal(size - kept, 6 * (72 - 48) + 8);
}

TEST(a_fatbin_whose_sizes_are_wrong_has_a_defect)
{
    static const struct {
        size_t offset; /* from the first container */
        uint32_t value;
        const char *defect;
    } cases[] = {
        { 0, 1, "malformed container" },
        { 4, 1, "malformed container" },
        { 12, UINT32_MAX, "malformed container" },
        { 8, 100, "malformed entry" },
        { 20, 0, "malformed entry" },
        { 28, UINT32_MAX, "malformed entry" },
    };
    g_autoptr(GBytes) bytes = compile_cublas();
    size_t size = g_bytes_get_size(bytes);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *data = g_memdup2(g_bytes_get_data(bytes, NULL), size);
        char *container = memmem(data, size, "\x50\xed\x55\xba", 4);
        memcpy(container + cases[i].offset, &cases[i].value, sizeof cases[i].value);
        g_autoptr(Binary) binary = read_data(data, size);
        assert_contains(binary->defect, cases[i].defect);
        assert_string_equal(binary->soname, "libcublas.so.12");
    }
}

TEST(what_an_entry_of_an_unknown_kind_or_layout_serves_is_uncertain)
{
    /* From the concatenation: its kind, its count, its list's size and a member's kind. */
    static const uint32_t changes[][2] = {
        { 0, 0x1010080 }, { 64, 1 }, { 64, 3 }, { 68, 152 }, { 72, 0x1010080 },
    };
    g_autoptr(GBytes) bytes = compile_cublas();
    g_autoptr(Binary) whole = read_bytes(bytes);
    assert_int_equal(coverage_of_binary(whole, 70, (Version){ 0 }).kind, COVERAGE_NONE);
    size_t size = g_bytes_get_size(bytes);
    for (size_t i = 0; i < G_N_ELEMENTS(changes); i++) {
        g_autofree char *data = g_memdup2(g_bytes_get_data(bytes, NULL), size);
        char *entry = memmem(data, size, "\x00\x01\x01\x01\xe0", 5);
        memcpy(entry + changes[i][0], &changes[i][1], sizeof changes[i][1]);
        g_autoptr(Binary) binary = read_data(data, size);
        assert_null(binary->defect);
        assert_true(coverage_of_binary(binary, 70, (Version){ 0 }).is_uncertain);
        assert_false(coverage_of_binary(binary, 80, (Version){ 0 }).is_uncertain);
    }
}

/* The sanitizers are the judge here. */
TEST(random_damage_is_survived)
{
    static const uint64_t values[] = { 0, 1, 16, 0xffff, INT32_MAX, UINT32_MAX, INT64_MAX, -8 };
    g_autoptr(GBytes) bytes = compile_cublas();
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    int size = (int)g_bytes_get_size(bytes);
    unsigned defects = 0;
    for (int round = 0; round < 10000; round++) {
        g_autofree char *data = g_memdup2(g_bytes_get_data(bytes, NULL), size);
        for (int changes = g_rand_int_range(random, 1, 12); changes > 0; changes--) {
            uint64_t value = g_rand_boolean(random)
                                 ? values[g_rand_int_range(random, 0, G_N_ELEMENTS(values))]
                                 : (uint64_t)g_rand_int_range(random, 0, size);
            int width = 1 << g_rand_int_range(random, 0, 4);
            memcpy(data + g_rand_int_range(random, 0, size / width) * width, &value, width);
        }
        g_autoptr(Binary) binary = read_data(data, size);
        for (FatbinSieve sieve = { 0 }; sieve.next < (uint64_t)size;)
            assert_true(fatbin_sieve_step(&sieve, data + sieve.next, size - sieve.next) > 0);
        defects += binary && binary->defect;
    }
    assert_in_range(defects, 1000, 9000);
}

int main(void)
{
    g_autoptr(TempDir) scratch = folder = temp_dir_new(g_get_tmp_dir(), NULL);
    return testing_run();
}
