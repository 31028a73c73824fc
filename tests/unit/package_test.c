#include "tests/unit/testing.h"

#include <string.h>

#include "builder/inventory/package.h"
#include "builder/store/tree_scan.h"
#include "support/file.h"
#include "support/text.h"

#define CONDA_RECORD                                                                               \
    "{\"paths_data\": {\"name\": \"inner\", \"files\": [\"}\\\"\"]}, \"license\": \"name\","       \
    " \"build\" : \"cuda118_0\", \"name\": \"torch\", \"version\": \"2.3\", \"files\":"            \
    " [\"lib/a.py\", \"lib/caf\\u00e9\", \"lib/torch-2.3.dist-info/RECORD\"]}"

static char *describe(const GPtrArray *packages)
{
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < packages->len; i++) {
        const Package *package = packages->pdata[i];
        g_autofree char *files = text_array_join(package->files, " ");
        g_string_append_printf(text, "%s %s=%s=%s in '%s' [%s]", origin_get_name(package->origin),
                               package->name, package->version, package->build, package->home,
                               files);
    }
    return g_string_free(text, FALSE);
}

static char *parse(const char *path, const char *text, size_t length)
{
    g_autoptr(GBytes) content = g_bytes_new(text, length);
    g_autoptr(GPtrArray) packages = package_parse(path, content);
    return describe(packages);
}

static const char *const records[][3] = {
    { "env/conda-meta/t.json", CONDA_RECORD,
      "conda torch=2.3=cuda118_0 in 'env' [env/lib/a.py env/lib/café "
      "env/lib/torch-2.3.dist-info/RECORD env/conda-meta/t.json]" },
    { "conda-meta/t.json", "{\"name\": \"t\", \"files\": [\"../../x\", 3]}",
      "conda t== in '' [x conda-meta/t.json]" },
    { "env/conda-meta/state.json", "[1, 2]", "" },
    { "v/lib/sp/Nvidia_NCCL.cu12-2.1+x.dist-info/RECORD",
      "a.py,sha256=x,1\r\n\"b,\"\"c\",,\r\n../../bin/t,,\r\n\r\n",
      "pip nvidia-nccl-cu12=2.1+x= in 'v/lib/sp' [v/lib/sp/a.py v/lib/sp/b,\"c v/bin/t "
      "v/lib/sp/Nvidia_NCCL.cu12-2.1+x.dist-info/RECORD]" },
    { "sp/a-1.dist-info/METADATA", "Name: A_b\nVersion: 1\n\nVersion: 2", "pip a-b=1= in 'sp' []" },
    { "site-packages/a-1.egg-info/PKG-INFO", "Name: a\nVersion: 1",
      "pip a=1= in 'site-packages' []" },
    { "site-packages/a-1.egg-info", "Name: a\nVersion: 1", "pip a=1= in 'site-packages' []" },
    { "var/lib/dpkg/status",
      "Package: a\nStatus: install ok installed\nVersion: 1:2\nArchitecture: all\n\n"
      "Package: b\nStatus: deinstall ok config-files\n",
      "apt a=1:2=all in '' []" },
    { "var/lib/dpkg/info/libx1.2:amd64.list", "/.\n/lib/x\n",
      "apt libx1.2==amd64 in '' [lib/x var/lib/dpkg/info/libx1.2:amd64.list]" },
    { "R/torch/DESCRIPTION", "Package: torch\nVersion: 0.12.0\nBuilt: R 4.3",
      "R torch=0.12.0= in 'R/torch' []" },
    { "src/torch/DESCRIPTION", "Package: torch\nVersion: 0.12.0\n", "" },
};

TEST(each_installers_record_is_read)
{
    for (size_t i = 0; i < G_N_ELEMENTS(records); i++) {
        assert_int_not_equal(package_recognise(records[i][0]), ORIGIN_OTHER);
        g_autofree char *read = parse(records[i][0], records[i][1], strlen(records[i][1]));
        assert_string_equal(read, records[i][2]);
    }
    assert_int_equal(package_recognise("src/a.egg-info/PKG-INFO"), ORIGIN_OTHER);
    assert_int_equal(package_recognise("my-conda-meta/x.json"), ORIGIN_OTHER);
    assert_int_equal(package_recognise("chroot/var/lib/dpkg/status"), ORIGIN_OTHER);
}

TEST(a_record_cut_anywhere_gives_the_same_installers_packages_or_none)
{
    for (size_t i = 0; i < G_N_ELEMENTS(records); i++) {
        for (size_t length = 0; length < strlen(records[i][1]); length++) {
            g_autofree char *read = parse(records[i][0], records[i][1], length);
            assert_true(!*read || *read == *records[i][2]);
        }
    }
}

static void put(const char *root, const char *path, const char *text)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *full = g_build_filename(root, path, NULL);
    g_autofree char *folder = g_path_get_dirname(full);
    assert_ok(directory_make(folder, &error) && g_file_set_contents(full, text, -1, &error));
}

TEST(a_python_package_from_conda_is_not_pips)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(TempDir) root = temp_dir_new(g_get_tmp_dir(), &error);
    put(root, "env/conda-meta/t.json", CONDA_RECORD);
    put(root, "env/lib/torch-2.3.dist-info/RECORD", "a.py,,");
    put(root, "env/lib/six-1.dist-info/RECORD", "six.py,,");
    auto_fd int fd = file_open(AT_FDCWD, root, O_RDONLY, &error);
    Tree tree = { .path = root, .fd = fd };
    g_autoptr(GPtrArray) entries = tree_scan(&tree, &error);
    g_autoptr(GPtrArray) packages = packages_in_tree(&tree, entries, &error);
    assert_int_equal(packages->len, 2);

    g_autoptr(GHashTable) owners = package_owners_new(packages);
    assert_int_equal(package_owners_find(owners, "env/lib/a.py")->origin, ORIGIN_CONDA);
    assert_string_equal(
        package_owners_find(owners, "env/lib/__pycache__/six.cpython-312.opt-1.pyc")->name, "six");
    assert_null(package_owners_find(owners, "env/lib/__pycache__/b.cpython-312.pyc"));
}
