#include "builder/inventory/scan.h"

#include <elf.h>
#include <fnmatch.h>
#include <string.h>

#include "builder/inventory/fatbin.h"
#include "builder/inventory/weights.h"
#include "image/layer_read.h"
#include "support/file.h"
#include "support/parallel.h"
#include "support/text.h"

#define KEPT_FILE_LIMIT (4 * MIB)
#define MOST_KEPT_BYTES (256 * MIB) /* of a stream's small files and lists of packages' files */

ScannedFile *scanned_file_new(void)
{
    return g_new0(ScannedFile, 1);
}

static void scanned_file_free(void *data)
{
    ScannedFile *file = data;
    entry_free(file->entry);
    binary_free(file->binary);
    g_clear_pointer(&file->packages, g_ptr_array_unref);
    g_bytes_unref(file->content);
    g_free(file);
}

GPtrArray *scan_new(void)
{
    return g_ptr_array_new_with_free_func(scanned_file_free);
}

bool scan_keeps_content(const char *path)
{
    static const char *const patterns[] = {
        "etc/passwd",
        "etc/group",
        "etc/os-release",
        "usr/lib/os-release",
        "etc/ld.so.*",
        "*cuda*/version.json",
        "*cuda*/version.txt",
        "*/cudnn_version*.h",
        "*/version.py",
        "*/_version.py",
        "*/__version__.py",
        "*/build_*info.py",
        "*/build-version",
        "*/_wheel.json",
        "*-info/entry_points.txt",
        "*/jax_plugins/xla_cuda*/__init__.py",
        "*/gpus/cuda/cuda_config.h",
        "*/paddle/version/__init__.py",
        "*entrypoint*.sh",
        "*start*.sh",
        "*run.sh",
        "*serve*.sh",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++) {
        if (fnmatch(patterns[i], path, 0) == 0)
            return true;
    }
    return false;
}

static bool is_read_whole(const Entry *entry)
{
    return (entry->size <= PACKAGE_RECORD_LIMIT && package_recognise(entry->path)) ||
           (entry->size <= KEPT_FILE_LIMIT && scan_keeps_content(entry->path)) ||
           (lfs_pointer_may_have_size(entry->size) && !strstr(entry->path, ".so."));
}

static void take_content(ScannedFile *file, GBytes *content)
{
    if (package_recognise(file->entry->path)) {
        file->packages = package_parse(file->entry->path, content);
    } else if (scan_keeps_content(file->entry->path) ||
               lfs_is_pointer(g_bytes_get_data(content, NULL))) {
        file->content = g_bytes_ref(content);
    }
    g_bytes_unref(content);
}

static const char *get_name(const Entry *entry)
{
    const char *slash = strrchr(entry->path, '/');
    return slash ? slash + 1 : entry->path;
}

bool scan_may_be_binary(const Entry *entry)
{
    return (entry->mode & 0111) || strstr(get_name(entry), ".so");
}

static bool starts_as_elf(const char *start, size_t length)
{
    return length >= SELFMAG && memcmp(start, ELFMAG, SELFMAG) == 0;
}

/* The loader gives up at a libNAME.so.N that is something else, such as a failed download. */
static Binary *describe_non_elf(const Entry *entry)
{
    const char *name = get_name(entry), *version = strstr(name, ".so.");
    if (!g_str_has_prefix(name, "lib") || !version ||
        version[3 + strspn(version + 3, ".0123456789")])
        return NULL;
    Binary *binary = binary_new();
    binary->defect = g_strdup(entry->size ? "it is not an ELF file" : "it is empty");
    return binary;
}

typedef struct {
    const Tree *tree;
    GPtrArray *wanted; /* of ScannedFile */
} TreeJob;

static bool scan_tree_file(size_t index, void *context, GError **error)
{
    const TreeJob *job = context;
    ScannedFile *file = job->wanted->pdata[index];
    const Entry *entry = file->entry;
    auto_fd int fd = file_open(job->tree->fd, entry->path, O_RDONLY | O_NOFOLLOW, error);
    if (fd < 0)
        return false;
    if (is_read_whole(entry)) {
        GBytes *content = fd_read_all(fd, entry->size, entry->path, error);
        if (content)
            take_content(file, content);
        return content != NULL;
    }
    /* Reading ahead would fetch the code between the headers from a cold disk. */
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    char start[SELFMAG];
    ssize_t count = TEMP_FAILURE_RETRY(read(fd, start, sizeof start));
    if (count < 0)
        return error_errno(error, "cannot read '%s'", entry->path);
    file->binary = starts_as_elf(start, (size_t)count) ? binary_read(fd, entry->size)
                                                       : describe_non_elf(entry);
    return true;
}

/* Consumes `found`, which may be NULL after a failure. */
static GPtrArray *scan_entries(const Tree *tree, GPtrArray *found, GHashTable *known, unsigned jobs,
                               GError **error)
{
    g_autoptr(GPtrArray) entries = found;
    if (!entries)
        return NULL;
    g_autoptr(GPtrArray) scan = scan_new();
    g_autoptr(GPtrArray) wanted = g_ptr_array_new();
    for (guint i = 0; i < entries->len; i++) {
        ScannedFile *file = scanned_file_new();
        file->entry = g_steal_pointer(&entries->pdata[i]);
        g_ptr_array_add(scan, file);
        ScannedFile *same = known ? g_hash_table_lookup(known, file->entry->path) : NULL;
        if (same)
            file->binary = g_steal_pointer(&same->binary);
        else if (file->entry->kind == ENTRY_FILE &&
                 (scan_may_be_binary(file->entry) || is_read_whole(file->entry)))
            g_ptr_array_add(wanted, file);
    }
    TreeJob job = { tree, wanted };
    if (!parallel_for(wanted->len, jobs, scan_tree_file, &job, error))
        return NULL;
    return g_steal_pointer(&scan);
}

GPtrArray *scan_tree(const Tree *tree, GHashTable *known, unsigned jobs, GError **error)
{
    return scan_entries(tree, tree_scan(tree, error), known, jobs, error);
}

GPtrArray *scan_part_of_tree(const Tree *tree, PathFilter filter, void *context, unsigned jobs,
                             GError **error)
{
    return scan_entries(tree, tree_scan_below(tree, "", filter, context, error), NULL, jobs, error);
}

typedef struct {
    GPtrArray *scan;
    const char *scratch_dir;
    uint64_t kept_bytes;
} StreamJob;

/* Fills `buffer`, or as much of it as there is content for. */
static ssize_t read_fully(Source *content, char *buffer, size_t length, GError **error)
{
    size_t done = 0;
    ssize_t count = 1;
    while (done < length && (count = source_read(content, buffer + done, length - done, error)) > 0)
        done += (size_t)count;
    return count < 0 ? -1 : (ssize_t)done;
}

/* A file with no name, of `size` zeros that take no room. */
static int open_spool(const char *folder, uint64_t size, GError **error)
{
    g_autofree char *path = g_build_filename(folder, "scan-XXXXXX", NULL);
    auto_fd int spool = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
    if (spool < 0 || unlink(path) < 0 || ftruncate(spool, (off_t)size) < 0) {
        error_errno(error, "cannot create a file in '%s'", folder);
        return -1;
    }
    return fd_steal(&spool);
}

static bool spool_chunk(int spool, FatbinSieve *sieve, const char *data, Extent chunk,
                        GError **error)
{
    while (sieve->next - chunk.offset < chunk.size) {
        uint64_t offset = sieve->next, start = offset - chunk.offset;
        size_t kept = fatbin_sieve_step(sieve, data + start, chunk.size - start);
        if (!fd_write_sparse(spool, offset, data + start, kept, "the scanner's scratch file",
                             error))
            return false;
    }
    return true;
}

/* The section table comes last, so the file has to be kept until then, but not its kernels. */
static bool spool_binary(StreamJob *job, ScannedFile *file, Source *content, GError **error)
{
    enum {
        CHUNK = 256 * 1024
    };
    g_autofree char *buffer = g_malloc(CHUNK);
    ssize_t count = read_fully(content, buffer, CHUNK, error);
    if (count < 0)
        return false;
    if (!starts_as_elf(buffer, (size_t)count)) {
        file->binary = describe_non_elf(file->entry);
        return true;
    }
    auto_fd int spool = open_spool(job->scratch_dir, file->entry->size, error);
    if (spool < 0)
        return false;
    FatbinSieve sieve = { 0 };
    for (uint64_t offset = 0; count > 0; count = read_fully(content, buffer, CHUNK, error)) {
        if (!spool_chunk(spool, &sieve, buffer, (Extent){ offset, (uint64_t)count }, error))
            return false;
        offset += (uint64_t)count;
    }
    if (count == 0)
        file->binary = binary_read(spool, file->entry->size);
    return count == 0;
}

static bool count_kept(StreamJob *job, const ScannedFile *file, GError **error)
{
    job->kept_bytes += file->content ? file->entry->size : 0;
    for (guint i = 0; file->packages && i < file->packages->len; i++) {
        const GPtrArray *paths = ((Package *)file->packages->pdata[i])->files;
        for (guint j = 0; j < paths->len; j++)
            job->kept_bytes += strlen(paths->pdata[j]) + 32;
    }
    return job->kept_bytes <= MOST_KEPT_BYTES ||
           error_set(error, ERROR_FAILED,
                     "at '%.200s': its settings and package records are over the limit of %s",
                     file->entry->path, size_format(MOST_KEPT_BYTES).text);
}

static bool scan_stream_entry(const Entry *entry, Source *content, void *context, GError **error)
{
    StreamJob *job = context;
    ScannedFile *file = scanned_file_new();
    g_ptr_array_add(job->scan, file);
    file->entry = entry_dup(entry);
    if (entry->kind != ENTRY_FILE)
        return true;
    if (!is_read_whole(entry))
        return !scan_may_be_binary(entry) || spool_binary(job, file, content, error);

    g_autofree char *data = g_malloc0(entry->size + 1);
    if (read_fully(content, data, entry->size, error) < 0)
        return false;
    take_content(file, g_bytes_new_take(g_steal_pointer(&data), entry->size));
    return count_kept(job, file, error);
}

GPtrArray *scan_stream(Source *blob, const char *scratch_dir, GError **error)
{
    g_autoptr(GPtrArray) scan = scan_new();
    StreamJob job = { scan, scratch_dir };
    return layer_read(blob, NULL, scan_stream_entry, &job, error) ? g_steal_pointer(&scan) : NULL;
}
