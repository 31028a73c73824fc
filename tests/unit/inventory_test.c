#include "tests/unit/testing.h"

#include "tests/unit/scans.h"

#define SITE "env/lib/python3.12/site-packages/"

static char *join_paths(const GPtrArray *files)
{
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < files->len; i++)
        g_string_append_printf(text, "%s%s", i ? " " : "",
                               ((InventoryFile *)files->pdata[i])->path);
    return g_string_free(text, FALSE);
}

static const char *owner_of(const Inventory *inventory, const char *path)
{
    const InventoryPackage *owner = inventory_find(inventory, path)->owner;
    return owner ? owner->package->name : "nobody";
}

TEST(later_layers_delete_and_replace)
{
    g_autoptr(Inventory) inventory =
        INVENTORY("a/old: 1", "b/gone: 22", "c/x: 333", "d: 4444", "e -> a", "---", "a/new: x",
                  "!a", "-b", "-never", "c: file", "d: new", "e/implied: x");
    g_autofree char *paths = join_paths(inventory->files);
    assert_string_equal(paths, "/a /a/new /c /d /e /e/implied");
    assert_int_equal(inventory->hidden->len, 4);
    for (guint i = 0; i < inventory->hidden->len; i++) {
        const HiddenFile *hidden = inventory->hidden->pdata[i];
        assert_int_equal(hidden->hidden_by, 1);
        assert_int_equal(hidden->replaced, g_str_equal(hidden->path, "/d"));
    }
    assert_int_equal(g_array_index(inventory->layers, InventoryLayer, 0).hidden_size, 10);
}

TEST(links_resolve_inside_the_image)
{
    g_autoptr(Inventory) inventory =
        INVENTORY("usr/lib/x.so.1 elf", "usr/lib/x.so -> x.so.1", "usr/bin/cc elf",
                  "lib -> usr/lib", "up -> ../../../lib", "loop -> /loop", "lib/through: x");
    assert_string_equal(inventory_find(inventory, "/up/./x.so")->path, "/usr/lib/x.so.1");
    assert_string_equal(inventory_find(inventory, "/lib/../bin/cc")->path, "/usr/bin/cc");
    assert_non_null(inventory_find(inventory, "/usr/lib/through"));
    assert_null(inventory_find(inventory, "/loop"));
    assert_null(inventory_find(inventory, "/usr/bin/cc/.."));
    assert_non_null(inventory_find_program(inventory, NULL, "cc"));
    assert_null(inventory_find_program(inventory, "/opt:/usr", "bin"));
    g_autoptr(GPtrArray) matches = inventory_glob(inventory, "/*/x.so*");
    g_autofree char *paths = join_paths(matches);
    assert_string_equal(paths, "/usr/lib/x.so.1");
}

TEST(a_hardlinked_file_counts_once_and_for_its_package)
{
    g_autoptr(Inventory) inventory =
        INVENTORY(".cache/x.so elf", "a/x.so elf", "sp/x.so == .cache/x.so", "b/x.so == a/x.so",
                  "sp/x-1.dist-info/RECORD: x.so", "---", "-a");
    assert_int_equal(inventory_file_sum_sizes(inventory->root), 2004);
    assert_int_equal(((InventoryPackage *)inventory->packages->pdata[0])->size, 1004);
    assert_non_null(inventory_find(inventory, "/b/x.so")->binary);
    assert_int_equal(inventory->hidden->len, 0);
}

TEST(each_file_has_its_installer)
{
    g_autoptr(Inventory) inventory = INVENTORY(
        "lib -> usr/lib", "usr/lib/libc.so.6 elf",
        "var/lib/dpkg/info/libc6:amd64.list: /lib/libc.so.6",
        "var/lib/dpkg/status: Package: libc6\nStatus: install ok installed\nVersion: 2.36\n"
        "Architecture: amd64",
        "---",
        "env/conda-meta/a.json: {\"name\": \"a\", \"files\": [\"a.py\", \"a-1.dist-info/RECORD\"]}",
        "env/a.py: x", "env/__pycache__/a.cpython-312.pyc: x", "env/a-1.dist-info/RECORD: a.py",
        "R/b/DESCRIPTION: Package: b\nBuilt: R", "R/b/libs/b.so elf", "app: x");
    assert_int_equal(inventory->packages->len, 3);
    const InventoryFile *libc = inventory_find(inventory, "/lib/libc.so.6");
    assert_string_equal(libc->owner->package->version, "2.36");
    assert_int_equal(inventory_get_origin(inventory, libc), ORIGIN_BASE);
    static const struct {
        const char *path;
        PackageOrigin origin;
    } cases[] = { { "/env/__pycache__/a.cpython-312.pyc", ORIGIN_CONDA },
                  { "/R/b/libs/b.so", ORIGIN_R },
                  { "/app", ORIGIN_OTHER } };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_int_equal(inventory_get_origin(inventory, inventory_find(inventory, cases[i].path)),
                         cases[i].origin);
}

TEST(the_later_of_two_wheels_owns_a_shared_file)
{
    g_autoptr(Inventory) inventory =
        INVENTORY("sp/nccl_cu12-2.dist-info/RECORD: n.so", "sp/n.so elf", "---",
                  "sp/nccl_cu11-2.dist-info/RECORD: n.so", "sp/n.so elf");
    assert_string_equal(owner_of(inventory, "/sp/n.so"), "nccl-cu11");
    assert_string_equal(inventory_find(inventory, "/sp/n.so")->rival->package->name, "nccl-cu12");
}

TEST(a_librarys_version_comes_from_the_best_evidence)
{
    static const struct {
        const char *lines[4];
        const char *version;
    } cases[] = {
        { { "lib/libcudart.so.11.8.89 elf soname=libcudart.so.11.0" }, "11.8.89" },
        { { "lib/libcudart.so.11.0 elf" }, "11" },
        { { "sp/libcudart.so.11.0 elf",
            "sp/nvidia_cuda_runtime_cu11-11.7.99.dist-info/RECORD: libcudart.so.11.0" },
          "11.7.99" },
        { { "sp/libcudart.so.12 elf", "sp/other-3.1.dist-info/RECORD: libcudart.so.12" }, "12" },
        { { SITE "torch/lib/libcudart-d0da41ae.so.11.0 elf",
            SITE "torch/version.py: cuda = '11.8'" },
          "11.8" },
        { { "c/lib/libcudnn.so.8 elf",
            "c/include/cudnn_version.h: #define CUDNN_MAJOR 8\n#define CUDNN_MINOR 4" },
          "8.4.0" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Inventory) inventory = inventory_of_lines(cases[i].lines);
        assert_int_equal(inventory->libraries->len, 1);
        const CudaLibrary *library = inventory->libraries->pdata[0];
        assert_string_equal(version_format(library->version).text, cases[i].version);
    }
}

TEST(a_framework_tells_how_it_was_built)
{
    static const char *const flavours[] = { "cuda", "cpu", "incomplete" };
    static const struct {
        const char *lines[5];
        const char *expected; /* name, version, flavour, CUDA, cuDNN */
    } cases[] = {
        { { SITE "torch/version.py: __version__ = '2.5.1+cu124'\ncuda: Optional[str] = '12.4'",
            SITE "torch-2.5.1.dist-info/RECORD: torch/version.py",
            SITE "torch-2.5.1.dist-info/METADATA: Name: torch\n"
                 "Requires-Dist: nvidia-cudnn-frontend>=1\n"
                 "Requires-Dist: nvidia-cudnn-cu12 (==9.1.0.70) ; x" },
          "torch 2.5.1+cu124 cuda 12.4 9.1.0" },
        { { SITE "torch/version.py: __version__ = '2.5.1'\ncuda: Optional[str] = None" },
          "torch 2.5.1 cpu  " },
        { { SITE "torch/version.py: cuda = '12.9'",
            "env/conda-meta/t.json: {\"name\": \"t\", \"depends\": [\"libcudnn >=9.10.2.21,<10\"],"
            " \"version\": \"2\", \"files\": "
            "[\"lib/python3.12/site-packages/torch/version.py\"]}" },
          "torch 2 cuda 12.9 9.10.2" },
        { { SITE "tensorflow/python/platform/build_info.py: [('cuda_version', '12.5.1'), "
                 "('cudnn_version', '9'), ('is_cuda_build', True)]" },
          "tensorflow  cuda 12.5 9" },
        { { SITE "tensorflow/python/platform/build_info.py: {'is_cuda_build': False}" },
          "tensorflow  cpu  " },
        { { SITE "jaxlib/version.py: __version__ = \"0.4.13\"", SITE "jaxlib/cuda/_linalg.so elf",
            SITE "jaxlib-0.4.13+cuda11.cudnn86.dist-info/RECORD: jaxlib/cuda/_linalg.so" },
          "jax 0.4.13 cuda 11 8.6" },
        { { SITE "jaxlib/version.py: _version = \"0.7.0\"",
            SITE "jax_cuda13_plugin/_versions.so elf" },
          "jax 0.7.0 cuda 13 " },
        { { SITE "jaxlib/version.py: _version = \"0.7.0\"" }, "jax 0.7.0 cpu  " },
        { { SITE "cupy/_version.py: __version__ = '13.3.0'",
            SITE "cupy/.data/_wheel.json: {\"cuda\": \"12.x\"}" },
          "cupy 13.3.0 cuda 12 " },
        { { SITE "cudf/core/dataframe.py: x",
            SITE "cudf_cu12-25.2.dist-info/RECORD: cudf/core/dataframe.py" },
          "cudf 25.2 cuda 12 " },
        { { SITE "tensorrt/tensorrt.so elf", SITE "t-8.4.dist-info/RECORD: tensorrt/tensorrt.so",
            SITE "t-8.4.dist-info/METADATA: Name: t\nRequires-Dist: nvidia-cuda-runtime-cu11" },
          "tensorrt 8.4 cuda 11 " },
        { { "R/torch/DESCRIPTION: Package: torch\nVersion: 0.12.0\nBuilt: R" },
          "r-torch 0.12.0 incomplete  " },
        { { "R/torch/DESCRIPTION: Package: torch\nBuilt: R", "home/lib/liblantern.so elf" },
          "r-torch  cpu  " },
        { { "R/torch/DESCRIPTION: Package: torch\nBuilt: R", "R/torch/lib/liblantern.so elf",
            "R/torch/lib/libtorch_cuda.so elf needs=libcudart-d0da41ae.so.11.0" },
          "r-torch  cuda 11 " },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Inventory) inventory = inventory_of_lines(cases[i].lines);
        assert_int_equal(inventory->frameworks->len, 1);
        const Framework *found = inventory->frameworks->pdata[0];
        g_autofree char *text =
            g_strjoin(" ", found->row->name, found->version, flavours[found->flavour],
                      version_format(found->cuda).text, version_format(found->cudnn).text, NULL);
        assert_string_equal(text, cases[i].expected);
    }
}

TEST(the_scanner_keeps_every_file_that_a_row_reads)
{
    TABLE_FOREACH (WorkloadRow, row, TABLE_WORKLOADS) {
        const Clue *clues[] = { row->version, row->cuda, row->cudnn, row->gpu_if, row->cpu_if };
        for (size_t i = 0; i < G_N_ELEMENTS(clues); i++) {
            for (const Clue *clue = clues[i]; clue; clue = clue->next) {
                const char *file = g_str_equal(clue->file, "marker") ? row->markers[0] : clue->file;
                g_autofree char *path = g_strconcat(SITE, row->folders[0], "/", file, NULL);
                assert_true(g_strv_contains(STRINGS("package", "kernels"), file) ||
                            scan_keeps_content(path));
            }
        }
    }
}

TEST(a_site_can_add_a_package_by_a_row)
{
    g_autoptr(GError) error = NULL;
    assert_ok(tables_extend(
        "workloads.txt",
        "\xef\xbb\xbfName\tsim\r\n\r\ntitle  Our Sim\r\nfolder  sim\r\n"
        "marker  _sim.*so\r\nversion  version.py  v = (\\S+)\r\nmodules  _sim.*so\r\n",
        &error));
    g_autoptr(Inventory) inventory = INVENTORY(SITE "sim/version.py: v = 3.1",
                                               SITE "sim/_sim.abi3.so elf needs=libcudart.so.12");
    assert_int_equal(inventory->frameworks->len, 1);
    const Framework *sim = inventory->frameworks->pdata[0];
    assert_string_equal(sim->row->title, "Our Sim");
    assert_string_equal(sim->version, "3.1");
    assert_string_equal(version_format(sim->cuda).text, "12");
}

TEST(caches_sources_and_namesakes_hold_no_software)
{
    g_autoptr(Inventory) inventory =
        INVENTORY("pkgs/t/info/index.json: {}", "pkgs/t/" SITE "torch/version.py: x",
                  "pkgs/t/lib/libcudart.so.12 elf", "src/pytorch/torch/version.py: x",
                  SITE "ray/train/torch/version.py: x", "lib/libcurl.so.4 elf",
                  "lib/stubs/libcublas.so elf soname=libcublas.so.12");
    assert_int_equal(inventory->frameworks->len, 0);
    assert_int_equal(inventory->libraries->len, 0);
}

TEST(a_framework_has_the_interpreter_of_its_prefix)
{
    g_autoptr(Inventory) inventory =
        INVENTORY("usr/bin/python3.12 elf", "env/bin/python3.12 -> /usr/bin/python3.12",
                  SITE "torch/version.py: x", "usr/local/bin/python3 elf",
                  "usr/local/lib/python3.12/dist-packages/torch/version.py: x");
    Framework **frameworks = (Framework **)inventory->frameworks->pdata;
    assert_string_equal(frameworks[0]->interpreter, "/env/bin/python3.12");
    assert_string_equal(frameworks[1]->interpreter, "/usr/bin/python3.12");
}

TEST(a_damaged_or_outdated_record_is_not_used)
{
    g_autoptr(Inventory) inventory = INVENTORY("caf\xe9 elf");
    assert_non_null(inventory_find(inventory, "/caf\xe9"));
    json_auto_t *record = scan_to_record(inventory->scans->pdata[0]);
    json_auto_t *outdated = json_deep_copy(record);
    json_object_set_new(outdated, "format", json_integer(SCAN_FORMAT + 1));
    json_object_set_new(record, "scan", json_string(json_get_text(outdated, "scan") + 4));
    assert_null(scan_from_record(outdated));
    assert_null(scan_from_record(record));
}

TEST(a_scan_that_could_lead_an_outline_astray_is_not_used)
{
    static const struct {
        Entry entry;
        bool is_sound;
    } cases[] = {
        { { ENTRY_FILE, "a/.../..b" }, true },
        { { ENTRY_OPAQUE, "" }, true },
        { { ENTRY_SYMLINK, "a", "../b" }, true },
        { { ENTRY_FILE, "a/.." } },
        { { ENTRY_FILE, "/a" } },
        { { ENTRY_FILE, "" } },
        { { ENTRY_FILE, NULL } },
        { { ENTRY_SYMLINK, "a" } },
        { { ENTRY_HARDLINK, "a", "../b" } },
        { { ENTRY_OPAQUE + 1, "a" } },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GPtrArray) scan = scan_new();
        ScannedFile *file = scanned_file_new();
        file->entry = entry_dup(&cases[i].entry);
        g_ptr_array_add(scan, file);
        json_auto_t *record = scan_to_record(scan);
        g_autoptr(GPtrArray) recalled = scan_from_record(record);
        assert_int_equal(recalled != NULL, cases[i].is_sound);
    }
}

/* A record may come from a registry's cache. */
TEST(a_record_that_contradicts_itself_is_ignored)
{
    for (int fault = 0; fault < 4; fault++) {
        g_autoptr(GPtrArray) scan = scan_new();
        ScannedFile *file = scanned_file_new();
        g_ptr_array_add(scan, file);
        file->entry = entry_new(ENTRY_FILE, "a/DESCRIPTION");
        file->content = g_bytes_new_static("Package: a\nBuilt: R", 19);
        file->entry->size = fault == 1 ? 9999 : 19;
        file->packages = package_parse(file->entry->path, file->content);
        Package *package = file->packages->pdata[0];
        if (fault >= 2)
            text_assign(fault == 2 ? &package->metadata : &package->home, "elsewhere");
        json_auto_t *record = scan_to_record(scan);
        g_autoptr(GPtrArray) recalled = scan_from_record(record);
        assert_int_equal(recalled == NULL, fault > 0);
    }
}

/* Last, since the tables must not be used after a failure. */
TEST(a_bad_row_of_keys_is_refused_with_its_place)
{
    static const char *const cases[][2] = {
        { "title  A", "workloads.txt:1: a row starts with its name" },
        { "name  a\ntitel  A", "workloads.txt:2: 'titel' is not a key" },
        { "name  a\ntitle A", "workloads.txt:2: 'title A' is not a key with a value" },
        { "name  a\ncuda  marker", "cuda: 'marker' is not a file and a regular expression" },
        { "name  a\ncuda  marker (", "workloads.txt:2: cuda: " },
        { "name  a\ntitle  A\nfolder  a", "workloads.txt: 'a' has no marker" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        assert_false(tables_extend("workloads.txt", cases[i][0], &error));
        assert_error(error, ERROR_USAGE, cases[i][1], NULL);
    }
}
