/*
 * The kernel launch for hosts that allow no sandbox, not even a chroot with /proc.
 *
 * The probe runs on the host, but through the image's own loader, over links to the image's own
 * libraries. The image's LD_LIBRARY_PATH still comes before the driver. Its ld.so.conf and its user
 * do not apply, and nothing confines its libraries.
 */
#include "builder/smoke/probe_runner.h"

#include <errno.h>

#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "image/config.h"
#include "support/text.h"

/* The links repeat the image's paths under this folder of the probe's working directory. */
#define MIRROR "./image"

/* Links to a file of the image, in whichever tree has it. Does nothing if it is no file. */
static bool mirror_file(const Rootfs *rootfs, const char *scratch, const char *path, GError **error)
{
    auto_fd int fd = rootfs_open(rootfs, path, NULL);
    if (fd < 0)
        return true;
    g_autofree char *opened = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *source = g_file_read_link(opened, error);
    g_autofree char *link = g_build_filename(scratch, MIRROR, path, NULL);
    g_autofree char *folder = g_path_get_dirname(link);
    if (!source || !directory_make(folder, error))
        return false;
    if (symlink(source, link) < 0 && errno != EEXIST)
        return error_errno(error, "cannot create '%s'", link);
    return true;
}

/* Mirrors the libraries in a folder of the image, and appends it to `search_path`. */
static bool mirror_folder(const Rootfs *rootfs, const char *scratch, const char *spelling,
                          GPtrArray *search_path, GError **error)
{
    g_autofree char *folder = g_canonicalize_filename(spelling, "/");
    g_autoptr(GPtrArray) names = rootfs_list(rootfs, folder, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);
        if (strstr(names->pdata[i], ".so") && !mirror_file(rootfs, scratch, path, error))
            return false;
    }
    g_ptr_array_add(search_path, g_strconcat(MIRROR, folder, NULL));
    return true;
}

static bool mirror_folders(const Rootfs *rootfs, const char *scratch, const char *const *folders,
                           GPtrArray *search_path, GError **error)
{
    for (; *folders; folders++) {
        if (g_path_is_absolute(*folders) &&
            !mirror_folder(rootfs, scratch, *folders, search_path, error))
            return false;
    }
    return true;
}

/*
 * The driver's folders may hold the host's libc too, so they follow the image's system folders.
 * A link to libcuda alone goes before those, as a real node's ldconfig would have arranged.
 */
static char *mirror_search_path(const Rootfs *rootfs, const json_t *config, const HostGpu *gpu,
                                const char *scratch, GError **error)
{
    g_auto(GStrv) preferred = g_strsplit(config_get_env(config, "LD_LIBRARY_PATH") ?: "", ":", -1);
    if (image_prefers_compat(rootfs, gpu))
        strv_append(&preferred, CUDA_COMPAT_DIR);
    g_autofree char *libcuda = g_build_filename(scratch, "libcuda.so.1", NULL);
    if (symlink(gpu->libcuda, libcuda) < 0) {
        error_errno(error, "cannot create '%s'", libcuda);
        return NULL;
    }

    g_autoptr(GPtrArray) search_path = text_array_new();
    if (!mirror_folders(rootfs, scratch, (const char *const *)preferred, search_path, error))
        return NULL;
    g_ptr_array_add(search_path, g_strdup("."));
    if (!mirror_folders(rootfs, scratch, system_library_dirs, search_path, error))
        return NULL;
    for (guint i = 0; i < gpu->files->len; i++) {
        const DriverFile *file = gpu->files->pdata[i];
        g_autofree char *folder = g_path_get_dirname(file->source);
        if (file->kind == DRIVER_LIBRARY &&
            !g_ptr_array_find_with_equal_func(search_path, folder, g_str_equal, NULL))
            g_ptr_array_add(search_path, g_steal_pointer(&folder));
    }
    return text_array_join(search_path, ":");
}

/* Of the image's variables only CUDA's, since the paths in the others would mean the host's. */
static GStrv compose_env(const json_t *config, const HostGpu *gpu)
{
    g_auto(GStrv) image_env = config_dup_env(config);
    GStrv env = g_strdupv(gpu->env); /* the first of a name is the one that getenv() finds */
    for (char **variable = image_env; *variable; variable++) {
        if (g_str_has_prefix(*variable, "CUDA_"))
            strv_append(&env, *variable);
    }
    return g_environ_setenv(env, "CUDA_CACHE_DISABLE", "1", TRUE);
}

/* Puts the driver's path as the image, or else the host, knows it. */
static void restore_driver_path(json_t *output, const HostGpu *gpu)
{
    const char *loaded = probe_output_get(output, "driver");
    const char *mirrored = loaded ? strstr(loaded, MIRROR "/") : NULL;
    if (loaded)
        json_array_append_new(json_object_get(output, "driver"),
                              json_text(mirrored ? mirrored + strlen(MIRROR) : gpu->libcuda));
}

bool unconfined_launch_kernel(const Store *store, const Rootfs *rootfs, const json_t *config,
                              const HostGpu *gpu, ProbeResult *result, GError **error)
{
    g_autoptr(TempDir) scratch = probe_files_write(store, error);
    g_autofree char *search_path =
        scratch ? mirror_search_path(rootfs, config, gpu, scratch, error) : NULL;
    if (!search_path || !mirror_file(rootfs, scratch, GLIBC_LOADER, error) ||
        (result->path && !mirror_file(rootfs, scratch, result->path, error)))
        return false;

    g_autofree char *runtime = result->path ? g_strconcat(MIRROR, result->path, NULL) : NULL;
    const char *const *argv = STRINGS(MIRROR GLIBC_LOADER, "--inhibit-cache", "--library-path",
                                      search_path, "./" PROBE_PROGRAM, "launch", runtime);
    g_auto(GStrv) env = compose_env(config, gpu);
    g_auto(Outcome) outcome = { 0 };
    json_auto_t *output =
        probe_output_collect_on_host(argv, (const char *const *)env, scratch, &outcome, error);
    if (!output)
        return false;
    restore_driver_path(output, gpu);
    probe_output_judge(output, &outcome, result);
    return true;
}
