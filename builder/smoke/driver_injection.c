/* Mounts the driver into an image and runs ldconfig there, as NVIDIA's container runtime does. */
#include "builder/smoke/host_gpu.h"

#include <string.h>
#include <sys/stat.h>

#include "builder/inventory/binary.h"
#include "support/file.h"
#include "support/text.h"

#define MOUNTED_LDCONFIG SANDBOX_MOUNT_DIR "/ldconfig"
#define MOUNTED_LOADER_CONFIG SANDBOX_MOUNT_DIR "/ld.so.conf"

/* The program itself, which is static, before Ubuntu's script around it. */
static const char *const *const ldconfig_paths =
    STRINGS("/sbin/ldconfig.real", "/sbin/ldconfig", "/usr/sbin/ldconfig");

const char *const *const system_library_dirs =
    STRINGS("/usr/lib/" GLIBC_TRIPLET, "/lib/" GLIBC_TRIPLET, "/usr/lib/" OTHER_TRIPLET,
            "/lib/" OTHER_TRIPLET, "/usr/lib64", "/lib64", "/usr/lib", "/lib");

static const char *image_get_library_dir(const Rootfs *rootfs)
{
    for (const char *const *folder = system_library_dirs; *folder; folder++) {
        g_autofree char *libc = g_build_filename(*folder, "libc.so.6", NULL);
        if (rootfs_exists(rootfs, libc))
            return *folder;
    }
    return "/usr/lib";
}

static char *read_compat_note(const Rootfs *rootfs, const char *library)
{
    auto_fd int fd = rootfs_open(rootfs, library, NULL);
    struct stat status;
    g_autoptr(Binary) binary =
        fd >= 0 && fstat(fd, &status) == 0 ? binary_read(fd, (uint64_t)status.st_size) : NULL;
    return binary ? g_steal_pointer(&binary->compat_note) : NULL;
}

bool image_prefers_compat(const Rootfs *rootfs, const HostGpu *gpu)
{
    g_autoptr(GPtrArray) libraries = rootfs_glob(rootfs, COMPAT_LIBRARY_PATTERN);
    if (!gpu->enable_compat || libraries->len != 1)
        return false;
    const char *library = libraries->pdata[0];
    g_autofree char *note = read_compat_note(rootfs, library);
    return compat_library_is_turned_on(driver_library_version(library), note, gpu->version);
}

/* NGC's start-up script would try the library, but no probe runs under that script. */
static bool serves_every_device(const char *note, const HostGpu *gpu)
{
    for (char **device = gpu->devices; device && *device; device++) {
        g_autofree char *name = g_strndup(*device, strcspn(*device, "("));
        Gpu model;
        if (!gpu_parse(name, &model, NULL))
            model = gpu_of_capability(name, host_gpu_get_capability(*device));
        if (compat_library_gpu_support(note, &model) != FORWARD_SERVED)
            return false;
    }
    return true;
}

/* The folder of the library that NGC's start-up script would turn on, or NULL. */
static char *find_ngc_compat_dir(const Rootfs *rootfs, const HostGpu *gpu)
{
    g_autoptr(GPtrArray) libraries = rootfs_glob(rootfs, NGC_COMPAT_LIBRARY_PATTERN);
    if (libraries->len != 1 || !rootfs_exists(rootfs, NGC_STARTUP_SCRIPT))
        return NULL;
    const char *library = libraries->pdata[0];
    g_autofree char *note = read_compat_note(rootfs, library);
    bool works = compat_library_is_turned_on(driver_library_version(library), note, gpu->version) &&
                 serves_every_device(note, gpu);
    return works ? g_path_get_dirname(library) : NULL;
}

void driver_injection_free(DriverInjection *injection)
{
    if (!injection)
        return;
    rootfs_free(injection->rootfs);
    g_free(injection->mounts);
    g_strfreev(injection->env);
    g_string_chunk_free(injection->strings);
    g_free(injection);
}

static GArray *list_mounts(const HostGpu *gpu, const Rootfs *rootfs, GStringChunk *strings)
{
    GArray *mounts = g_array_new(TRUE, FALSE, sizeof(Mount));
    const char *library_dir = image_get_library_dir(rootfs);
    for (guint i = 0; i < gpu->files->len; i++) {
        const DriverFile *file = gpu->files->pdata[i];
        g_autofree char *target = g_canonicalize_filename(file->target, library_dir);
        if (file->kind == DRIVER_ALIAS && rootfs_exists(rootfs, target))
            continue;
        /* A spec may name a device that exists only once something has used it. */
        if (file->kind != DRIVER_LIBRARY && !g_file_test(file->source, G_FILE_TEST_EXISTS))
            continue;
        Mount mount = { .source = g_string_chunk_insert(strings, file->source),
                        .target = g_string_chunk_insert(strings, target),
                        .writable = file->kind == DRIVER_DEVICE };
        g_array_append_val(mounts, mount);
    }
    return mounts;
}

/* As NVIDIA's update-ldcache hook tells: /usr/lib64 is none of Debian's, and the triplet is. */
static bool is_system_dir_of_image(const Rootfs *rootfs, const char *folder)
{
    bool is_debian = rootfs_exists(rootfs, "/etc/debian_version");
    return g_strv_contains(system_library_dirs, folder) &&
           !g_str_has_suffix(folder, is_debian ? "lib64" : "-linux-gnu");
}

/* Folders that only the driver uses come before the image's own, and the system's after them. */
static GString *compose_loader_config(const HostGpu *gpu, const Rootfs *rootfs)
{
    GString *config = g_string_new(image_prefers_compat(rootfs, gpu) ? CUDA_COMPAT_DIR "\n" : "");
    g_autofree char *ngc_compat = find_ngc_compat_dir(rootfs, gpu);
    if (ngc_compat)
        g_string_append_printf(config, "%s\n", ngc_compat);
    for (guint i = 0; i < gpu->files->len; i++) {
        const DriverFile *file = gpu->files->pdata[i];
        g_autofree char *folder = g_path_get_dirname(file->target);
        if (file->kind == DRIVER_LIBRARY && g_path_is_absolute(folder) &&
            !is_system_dir_of_image(rootfs, folder))
            g_string_append_printf(config, "%s\n", folder);
    }
    g_string_append(config, "include /etc/ld.so.conf\n");
    for (const char *const *folder = system_library_dirs; *folder; folder++)
        g_string_append_printf(config, "%s\n", *folder);
    return config;
}

/* The image's own, or else the host's, for which it adds a mount. */
static const char *choose_ldconfig(const Rootfs *rootfs, GArray *mounts, GError **error)
{
    for (const char *const *path = ldconfig_paths; *path; path++) {
        if (rootfs_exists(rootfs, *path))
            return *path;
    }
    for (const char *const *path = ldconfig_paths; *path; path++) {
        if (g_file_test(*path, G_FILE_TEST_IS_EXECUTABLE)) {
            g_array_append_vals(mounts, &(Mount){ *path, MOUNTED_LDCONFIG }, 1);
            return MOUNTED_LDCONFIG;
        }
    }
    error_set(error, ERROR_FAILED, "neither the image nor this host has ldconfig");
    return NULL;
}

static bool run_ldconfig(const HostGpu *gpu, const Sandbox *sandbox, GArray *driver_mounts,
                         GError **error)
{
    g_autoptr(TempDir) scratch = temp_dir_new(store_get_temp_dir(sandbox->store), error);
    if (!scratch)
        return false;
    g_autoptr(GString) config = compose_loader_config(gpu, sandbox->rootfs);
    g_autofree char *config_path = g_build_filename(scratch, "ld.so.conf", NULL);
    if (!file_write(AT_FDCWD, config_path, config->str, config->len, 0644, error))
        return false;

    g_autoptr(GArray) mounts = g_array_new(TRUE, FALSE, sizeof(Mount));
    g_array_append_vals(mounts, driver_mounts->data, driver_mounts->len);
    g_array_append_vals(mounts, &(Mount){ config_path, MOUNTED_LOADER_CONFIG }, 1);
    const char *ldconfig = choose_ldconfig(sandbox->rootfs, mounts, error);
    Command command = { .argv = STRINGS(ldconfig, "-f", MOUNTED_LOADER_CONFIG),
                        .mounts = (Mount *)mounts->data,
                        .output = OUTPUT_QUIET };
    return ldconfig && sandbox_run(sandbox, &command, error);
}

DriverInjection *driver_injection_new(const HostGpu *gpu, const Host *host, const Rootfs *rootfs,
                                      GError **error)
{
    g_autoptr(DriverInjection) injection = g_new0(DriverInjection, 1);
    injection->strings = g_string_chunk_new(1024);
    g_autoptr(GArray) mounts = list_mounts(gpu, rootfs, injection->strings);
    g_autoptr(Tree) links = tree_draft_new(host->store, error);
    Sandbox sandbox = {
        .runtime = host->sandboxes, .store = host->store, .rootfs = rootfs, .draft = links
    };
    if (!links || !run_ldconfig(gpu, &sandbox, mounts, error))
        return NULL;

    injection->rootfs = rootfs_extend(rootfs, links);
    injection->mounts = (Mount *)g_array_free(g_steal_pointer(&mounts), FALSE);
    injection->env = g_strdupv(gpu->env);
    return g_steal_pointer(&injection);
}
