#include "builder/smoke/image_loader.h"

#include <sys/stat.h>

#include "builder/inventory/binary.h"
#include "support/file.h"
#include "support/text.h"

const char *const *const system_library_dirs = STRINGS(
    "/usr/lib/" GLIBC_TRIPLET, "/lib/" GLIBC_TRIPLET, "/usr/lib64", "/lib64", "/usr/lib", "/lib");

const char *image_get_library_dir(const Rootfs *rootfs)
{
    for (const char *const *folder = system_library_dirs; *folder; folder++) {
        g_autofree char *libc = g_build_filename(*folder, "libc.so.6", NULL);
        if (rootfs_exists(rootfs, libc))
            return *folder;
    }
    return "/usr/lib";
}

bool image_prefers_compat(const Rootfs *rootfs, const HostGpu *gpu)
{
    g_autoptr(GPtrArray) libraries = rootfs_glob(rootfs, COMPAT_LIBRARY_PATTERN);
    if (!gpu->enable_compat || libraries->len != 1)
        return false;
    const char *library = libraries->pdata[0];
    auto_fd int fd = rootfs_open(rootfs, library, NULL);
    struct stat status;
    g_autoptr(Binary) binary =
        fd >= 0 && fstat(fd, &status) == 0 ? binary_read(fd, (uint64_t)status.st_size) : NULL;
    const char *note = binary ? binary->compat_note : NULL;
    return compat_library_is_turned_on(driver_library_version(library), note, gpu->version);
}
