/* tests/e2e/test_inventory.py compares the loader with glibc's. These are the frameworks' ways. */
#include "tests/unit/testing.h"

#include <string.h>

#include "builder/inventory/loader.h"
#include "image/config.h"
#include "tests/unit/scans.h"

#define SITE "env/lib/python3.12/site-packages/"
#define PYTHON "env/bin/python3.12 elf rpath=$ORIGIN/../lib"
#define TORCH SITE "torch/version.py: cuda = '12.4'"

/* The first framework of an image, imported. */
typedef struct {
    Inventory *inventory;
    Loader *loader;
    LinkMap *map;
} Imported;

static void imported_clear(Imported *imported)
{
    link_map_free(imported->map);
    loader_free(imported->loader);
    inventory_free(imported->inventory);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Imported, imported_clear)

static Imported import_with(const char *library_path, Inventory *inventory)
{
    json_auto_t *config = config_new(&(Platform){ "linux", "amd64" });
    config_set_env(config, "LD_LIBRARY_PATH", library_path);
    Loader *loader = loader_new(inventory, config);
    return (Imported){ inventory, loader,
                       link_map_of_framework(loader, inventory->frameworks->pdata[0]) };
}

static const Loaded *expect(const Imported *imported, const char *name, Route route)
{
    const Loaded *loaded = link_map_find(imported->map, name);
    assert_non_null(loaded);
    assert_string_equal(route_get_name(loaded->route), route_get_name(route));
    return loaded;
}

TEST(an_older_library_on_the_path_beats_the_wheel_and_lacks_a_symbol)
{
    g_auto(Imported) torch = import_with(
        "/cuda",
        INVENTORY(TORCH,
                  SITE "torch/lib/libtorch_cuda.so elf needs=libcusparse.so.12"
                       " rpath=$ORIGIN/../../nvidia/a/lib:$ORIGIN/../../nvidia/b/lib",
                  SITE "nvidia/a/lib/libcusparse.so.12 elf runpath=$ORIGIN/../../b/lib"
                       " needs=libnvJitLink.so.12 imports=libnvJitLink.so.12@add_12_4",
                  SITE "nvidia/b/lib/libnvJitLink.so.12 elf exports=add_12_4",
                  "cuda/libcusparse.so.12 elf", "cuda/libnvJitLink.so.12 elf exports=add_12_1"));
    expect(&torch, "libcusparse.so.12", FOUND_IN_RPATH);
    const Loaded *older = expect(&torch, "libnvJitLink.so.12", FOUND_IN_LIBRARY_PATH);
    assert_contains(older->shadowed->path, "/nvidia/b/");
    assert_int_equal(torch.map->unmet->len, 1);
    assert_ptr_equal(g_array_index(torch.map->unmet, Unmet, 0).library, older);
}

TEST(torch_falls_back_on_the_wheels_and_extensions_share_what_it_loaded)
{
    g_auto(Imported) torch =
        import_with("", INVENTORY(PYTHON, TORCH, "env/lib/libz.so.1 elf",
                                  SITE "torch/lib/libtorch_cuda.so elf soname=libtorch_cuda.so"
                                       " needs=libcublas.so.12 needs=libz.so.1",
                                  SITE "nvidia/cublas/lib/libcublas.so.12 elf",
                                  SITE "flash.so elf needs=libtorch_cuda.so needs=libmpi.so.40"));
    expect(&torch, "libcublas.so.12", FOUND_BY_PATH);
    expect(&torch, "libz.so.1", FOUND_IN_RPATH);
    g_autoptr(LinkMap) extension = link_map_of_extension(
        torch.loader, torch.map, inventory_find(torch.inventory, SITE "flash.so"));
    assert_int_equal(extension->loaded->len, 2);
    assert_int_equal(link_map_find(extension, "libmpi.so.40")->route, FOUND_NOWHERE);
}

TEST(what_python_loaded_first_beats_the_systems_copy)
{
    g_auto(Imported) torch = import_with(
        "", INVENTORY(PYTHON, TORCH, "env/lib/libz.so.1 elf", "usr/lib/libz.so.1 elf",
                      "env/lib/python3.12/lib-dynload/zlib.so elf needs=libz.so.1",
                      SITE "torch/lib/libtorch_cuda.so elf runpath=/none needs=libz.so.1"));
    assert_int_equal(expect(&torch, "libz.so.1", FOUND_IN_RPATH)->need, LOAD_REQUIRED);
}

TEST(the_hosts_driver_loses_only_to_the_search_paths)
{
    const char *const *lines = STRINGS(TORCH, "stubs/libcuda.so.1 elf", "usr/lib/libcuda.so.1 elf");
    g_auto(Imported) plain = import_with("", inventory_of_lines(lines));
    g_auto(Imported) trapped = import_with("/stubs", inventory_of_lines(lines));
    expect(&plain, "libcuda.so.1", FOUND_ON_HOST);
    expect(&trapped, "libcuda.so.1", FOUND_IN_LIBRARY_PATH);
}

TEST(tensorflow_and_cudnn_open_libraries_that_no_header_names)
{
    g_auto(Imported) tensorflow = import_with(
        "", INVENTORY(SITE "tensorflow/python/platform/build_info.py: is_cuda_build = True\n"
                           "cuda_version_number = '11.8'\ncudnn_version_number = '8'",
                      SITE "tensorflow/libtensorflow_framework.so.2 elf runpath=/w",
                      "w/libcudart.so.11.0 elf", "w/libcudnn.so.8 elf runpath=$ORIGIN dlopen",
                      "w/libcudnn_ops_infer.so.8 elf needs=libzlib.so"));
    assert_true(expect(&tensorflow, "libcudart.so.11.0", FOUND_IN_RUNPATH)->dlopened);
    assert_int_equal(expect(&tensorflow, "libcufft.so.10", FOUND_NOWHERE)->need, LOAD_REQUIRED);
    assert_string_equal(expect(&tensorflow, "libzlib.so", FOUND_NOWHERE)->needed_by->name,
                        "libcudnn_ops_infer.so.8");
}

TEST(newer_jax_and_cupy_prefer_the_wheels_to_the_path)
{
    static const char *const frameworks[][3] = {
        { SITE "jaxlib/version.py: x", SITE "jax_cuda12_plugin/_versions.so elf",
          SITE "jax_plugins/xla_cuda12/__init__.py: _load_nvidia_libraries()" },
        { SITE "cupy/_version.py: __version__ = '14.0'", SITE "cupy/_core/core.so elf",
          SITE "cupy/.data/_wheel.json: {\"cuda\": \"12.x\"}" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(frameworks); i++) {
        g_auto(Imported) imported = import_with(
            "/cuda",
            INVENTORY(frameworks[i][0], frameworks[i][1], frameworks[i][2],
                      "cuda/libcublas.so.12 elf soname=libcublas.so.12",
                      SITE "nvidia/cublas/lib/libcublas.so.12 elf soname=libcublas.so.12"));
        expect(&imported, "libcublas.so.12", FOUND_BY_PATH);
        assert_int_equal(expect(&imported, "libcusolver.so.11", FOUND_NOWHERE)->need,
                         LOAD_ON_DEMAND);
    }
}

TEST(a_folder_that_ldconfig_never_saw_serves_on_a_gpu_node)
{
    g_auto(Imported) torch = import_with(
        "", INVENTORY(TORCH,
                      SITE "torch/lib/libtorch_cuda.so elf needs=libcudart.so.12 needs=libc.so.6",
                      "etc/ld.so.conf: /cuda", "cuda/libcudart.so.12 elf", "lib64/libc.so.6 elf"));
    expect(&torch, "libcudart.so.12", FOUND_AFTER_LDCONFIG);
    expect(&torch, "libc.so.6", FOUND_IN_DEFAULT);
}

TEST(configured_folders_follow_includes_in_order)
{
    g_auto(Imported) imported = import_with(
        "",
        INVENTORY(TORCH, "etc/ld.so.conf: include ld.so.conf.d/*.conf\n/last # why",
                  "etc/ld.so.conf.d/z.conf: /z\ninclude /etc/ld.so.conf",
                  "etc/ld.so.conf.d/00-compat.conf:  /compat\r\n",
                  "etc/ld.so.cache: glibc-ld.so.cache1.1 and then nothing that makes sense at all, "
                  "for long enough to hold an entry"));
    const GPtrArray *folders = loader_get_configured_folders(imported.loader);
    ConfiguredFolder **found = (ConfiguredFolder **)folders->pdata;
    assert_int_equal(folders->len, 3);
    assert_string_equal(found[0]->folder, "/compat");
    assert_string_equal(found[0]->source->name, "00-compat.conf");
    assert_string_equal(found[2]->folder, "/last");
}
