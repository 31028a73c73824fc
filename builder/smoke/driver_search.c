/* Finds the rest of a driver from where its libcuda is, for hosts that have no CDI spec. */
#include "builder/smoke/host_gpu.h"

#include <stdlib.h>

#include "support/file.h"
#include "support/text.h"

#define WSL_DRIVER_STORE "/usr/lib/wsl/drivers"

static const char *const *const library_patterns =
    STRINGS("libnvidia-*.so.*", "libcudadebugger.so.*", "libnvcuvid.so.*", "libnvoptix.so.*",
            "libdxcore.so");
static const char *const *const device_patterns = STRINGS("nvidia*", "dxg");
static const char *const *const programs =
    STRINGS("nvidia-smi", "nvidia-debugdump", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server");

static GPtrArray *list_matches(const char *folder, const char *const *patterns)
{
    GPtrArray *paths = text_array_new();
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, folder, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        for (const char *const *pattern = patterns; *pattern; pattern++) {
            if (g_pattern_match_simple(*pattern, names->pdata[i]))
                g_ptr_array_add(paths, g_build_filename(folder, names->pdata[i], NULL));
        }
    }
    return paths;
}

/* Under the name of its file. ldconfig adds the links. */
static void add_library(HostGpu *gpu, const char *path, bool of_any_driver)
{
    g_autofree char *source = realpath(path, NULL);
    if (!source)
        return;
    Version version = driver_library_version(source);
    bool left_over = version.count && gpu->version.count && version_compare(version, gpu->version);
    g_autofree char *name = g_path_get_basename(source);
    if (of_any_driver || !left_over)
        host_gpu_add_file(gpu, DRIVER_LIBRARY, source, name);
}

static void add_libraries_beside(HostGpu *gpu, const char *library)
{
    g_autofree char *folder = g_path_get_dirname(library);
    g_autoptr(GPtrArray) paths = list_matches(folder, library_patterns);
    for (guint i = 0; i < paths->len; i++)
        add_library(gpu, paths->pdata[i], false);
}

/* WSL keeps them beside the libraries, and GKE in the next folder. */
static void add_program(HostGpu *gpu, const char *name, const char *library_folder)
{
    g_autofree char *target = g_build_filename("/usr/bin", name, NULL);
    g_autofree char *beside = g_build_filename(library_folder, name, NULL);
    g_autofree char *near = g_build_filename(library_folder, "../bin", name, NULL);
    for (const char *const *place = STRINGS(beside, near, name); *place; place++) {
        g_autofree char *source = g_find_program_in_path(*place);
        if (source)
            host_gpu_add_file(gpu, DRIVER_OTHER, source, target);
    }
}

/* On WSL, libcuda only forwards to Windows's driver store, which lies next to its folder. */
static void add_wsl_driver_store(HostGpu *gpu, const char *library_folder)
{
    g_autofree char *dxcore = g_build_filename(library_folder, "libdxcore.so", NULL);
    g_autofree char *store = g_canonicalize_filename("../drivers", library_folder);
    if (g_file_test(dxcore, G_FILE_TEST_EXISTS) && g_file_test(store, G_FILE_TEST_IS_DIR))
        host_gpu_add_file(gpu, DRIVER_OTHER, store, WSL_DRIVER_STORE);
}

void driver_search_files(HostGpu *gpu, const char *libcuda_link, const char *nvml_link)
{
    g_autofree char *folder = g_path_get_dirname(gpu->libcuda);
    gpu->enable_compat = true;

    add_library(gpu, gpu->libcuda, true);
    host_gpu_add_file(gpu, DRIVER_ALIAS, gpu->libcuda, "libcuda.so");
    add_libraries_beside(gpu, gpu->libcuda);
    add_libraries_beside(gpu, libcuda_link);
    /* It is the kernel driver's, and so is elsewhere if the host itself uses a compat library. */
    if (nvml_link)
        add_library(gpu, nvml_link, true);

    for (const char *const *name = programs; *name; name++)
        add_program(gpu, *name, folder);
    add_wsl_driver_store(gpu, folder);

    g_autoptr(GPtrArray) devices = list_matches("/dev", device_patterns);
    for (guint i = 0; i < devices->len; i++)
        host_gpu_add_file(gpu, DRIVER_DEVICE, devices->pdata[i], devices->pdata[i]);
}
