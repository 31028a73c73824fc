#include "builder/store/disk.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

/* Unpacked over compressed. CUDA stacks give 2.0 with gzip and 2.8 with zstd. */
#define USUAL_EXPANSION 2.5

/* A write can fail while a filesystem still reports a little room. */
#define LEAST_SPARE_SIZE MIB
#define FEWEST_SPARE_FILES 4

#define REMEDY "make room with 'cukiln gc', or choose a larger disk with %s"

typedef struct {
    uint64_t least, likely;
} Need;

static uint64_t expand(uint64_t size)
{
    return (uint64_t)((double)size * USUAL_EXPANSION);
}

static bool check_disk(const char *folder, const char *work, Need need, const char *flags,
                       GError **error)
{
    struct statvfs disk;
    /* Some FUSE filesystems report no size at all. */
    if (statvfs(folder, &disk) < 0 || !disk.f_blocks)
        return true;
    uint64_t free_size = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (need.likely <= free_size)
        return true;

    bool hopeless = need.least > free_size;
    g_autofree char *shortage = g_strdup_printf(
        "%s needs %s %s on the disk of '%s', which has %s free", work,
        hopeless ? "at least" : "about", size_format(hopeless ? need.least : need.likely).text,
        folder, size_format(free_size).text);
    g_autofree char *remedy = g_strdup_printf(REMEDY, flags);
    if (!hopeless) {
        progress_warn("%s; if it fills, %s", shortage, remedy);
        return true;
    }
    error_set(error, ERROR_FAILED, "%s", shortage);
    return error_hint(error, "%s", remedy);
}

static bool is_one_disk(const char *first, const char *second)
{
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev;
}

bool disk_check_layers(const Store *store, uint64_t fetch_size, uint64_t unpack_size,
                       GError **error)
{
    const char *blobs_dir = store_get_write_dir(store), *trees_dir = store_get_trees_dir(store);
    Need blobs = { fetch_size, fetch_size }, trees = { unpack_size, expand(unpack_size) };
    if (fetch_size && unpack_size && is_one_disk(blobs_dir, trees_dir))
        return check_disk(blobs_dir, "fetching and unpacking the layers",
                          (Need){ blobs.least + trees.least, blobs.likely + trees.likely },
                          "--store, or for the unpacked files alone with --work-dir", error);
    return check_disk(blobs_dir, "fetching the layers", blobs, "--store", error) &&
           check_disk(trees_dir, "unpacking the layers", trees, "--work-dir", error);
}

bool disk_check_install(const Store *store, uint64_t download_size, GError **error)
{
    Need need = { download_size, download_size + expand(download_size) };
    return check_disk(store_get_trees_dir(store), "installing the packages", need, "--work-dir",
                      error);
}

bool disk_check_not_filled(const Store *store, GError **error)
{
    const char *folder = store_get_trees_dir(store);
    struct statvfs disk;
    if (statvfs(folder, &disk) < 0)
        return true;
    if ((!disk.f_blocks || (uint64_t)disk.f_bavail * disk.f_frsize >= LEAST_SPARE_SIZE) &&
        (!disk.f_files || disk.f_favail >= FEWEST_SPARE_FILES))
        return true;
    error_set(error, ERROR_FAILED, "no space is left on the disk of '%s', so files may be missing",
              folder);
    return error_hint(error, REMEDY, "--work-dir");
}

void disk_check_packing(const Store *store, uint64_t size)
{
    Need need = { .likely = (uint64_t)((double)size / USUAL_EXPANSION) };
    check_disk(store_get_write_dir(store), "writing the layers", need, "--store", NULL);
}
