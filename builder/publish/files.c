#include "builder/publish/files.h"

#include "builder/pull/unpack.h"
#include "builder/store/tree_scan.h"
#include "image/layer_write.h"
#include "support/file.h"
#include "support/file_draft.h"
#include "support/root.h"
#include "support/source.h"

typedef struct {
    GPtrArray *entries;  /* of Entry, each folder before what it holds */
    GHashTable *sources; /* an ENTRY_FILE -> its path on the host */
    GPtrArray *stacks;   /* of Rootfs, which keep those paths alive */
} Listing;

static void listing_clear(Listing *listing)
{
    g_ptr_array_unref(listing->entries);
    g_hash_table_unref(listing->sources);
    g_ptr_array_unref(listing->stacks);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Listing, listing_clear)

static bool list_folder(Listing *listing, const Rootfs *rootfs, const char *prefix,
                        const char *folder, GError **error)
{
    g_autoptr(GPtrArray) names = rootfs_list(rootfs, *folder ? folder : "/", error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = root_join(folder, names->pdata[i]);
        struct stat status;
        const Tree *tree = rootfs_find(rootfs, path, &status);
        Entry *entry = tree_read_entry(tree, path, error);
        if (!entry)
            return false;
        g_free(entry->path);
        entry->path = root_join(prefix, path);
        g_ptr_array_add(listing->entries, entry);
        if (entry->kind == ENTRY_FILE)
            g_hash_table_insert(listing->sources, entry, tree_dup_host_path(tree, path));
        if (entry->kind == ENTRY_DIRECTORY && !list_folder(listing, rootfs, prefix, path, error))
            return false;
    }
    return names != NULL;
}

static bool list_image(Listing *listing, const Host *host, const Image *image, bool has_folder,
                       GError **error)
{
    g_autofree char *prefix =
        has_folder ? g_strdelimit(image_dup_platform(image), "/.", '_') : g_strdup("");
    if (has_folder) {
        Entry *folder = entry_new(ENTRY_DIRECTORY, prefix);
        folder->mode = 0755;
        g_ptr_array_add(listing->entries, folder);
    }
    Rootfs *rootfs = unpack_to_run(host, image, error);
    g_ptr_array_add(listing->stacks, rootfs);
    return rootfs && (!rootfs->trees->len || list_folder(listing, rootfs, prefix, "", error));
}

static bool read_content(const Entry *entry, Sink *sink, void *sources, GError **error)
{
    auto_fd int fd = file_open(AT_FDCWD, g_hash_table_lookup(sources, entry), O_RDONLY, error);
    return fd >= 0 && sink_write_fd(sink, fd, entry->path, error);
}

static bool write_tar(const Listing *listing, const char *path, GError **error)
{
    g_autoptr(FileDraft) draft = file_draft_new(path, error);
    g_autoptr(Sink) sink = draft ? sink_fd_new(draft->fd, path) : NULL;
    return sink &&
           layer_write_with(listing->entries, read_content, listing->sources, sink, error) &&
           sink_finish(sink, error) && file_draft_commit(draft, error);
}

static bool write_entry(const Listing *listing, const Entry *entry, const char *path,
                        GError **error)
{
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return entry->kind == ENTRY_DIRECTORY ||
               error_set(error, ERROR_FAILED, "'%s' is a folder, and in the image it is not", path);
    /* Never through a link, which an earlier image may have left. */
    unlink(path);
    mode_t mode = entry->mode & 0777;
    if (entry->kind != ENTRY_FILE) {
        int result = entry->kind == ENTRY_DIRECTORY ? mkdir(path, mode | 0700)
                     : entry->kind == ENTRY_SYMLINK ? symlink(entry->link, path)
                                                    : mkfifo(path, mode);
        return result == 0 || error_errno(error, "cannot create '%s'", path);
    }
    auto_fd int from =
        file_open(AT_FDCWD, g_hash_table_lookup(listing->sources, entry), O_RDONLY, error);
    auto_fd int to = from < 0 ? -1 : file_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, error);
    return to >= 0 &&
           (fchmod(to, mode) == 0 || error_errno(error, "cannot set the mode of '%s'", path)) &&
           fd_copy(from, to, path, error) && fd_finish(&to, path, error);
}

static bool write_folder(const Listing *listing, const char *folder, GError **error)
{
    bool written = directory_make(folder, error);
    for (guint i = 0; written && i < listing->entries->len; i++) {
        const Entry *entry = listing->entries->pdata[i];
        g_autofree char *path = g_build_filename(folder, entry->path, NULL);
        written = write_entry(listing, entry, path, error);
    }
    return written;
}

bool files_write(const Host *host, const GPtrArray *images, const FilesOutput *output,
                 GError **error)
{
    g_auto(Listing) listing = { g_ptr_array_new_with_free_func((GDestroyNotify)entry_free),
                                g_hash_table_new_full(NULL, NULL, NULL, g_free),
                                g_ptr_array_new_with_free_func((GDestroyNotify)rootfs_free) };
    progress_step("write the files to %s", output->path);
    for (guint i = 0; i < images->len; i++) {
        if (!list_image(&listing, host, images->pdata[i], images->len > 1, error))
            return false;
    }
    return (output->is_tar ? write_tar : write_folder)(&listing, output->path, error);
}
