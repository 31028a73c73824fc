/* Puts what a copy step found into a draft. */
#include "builder/steps/copy_parts.h"

#include "builder/store/account.h"
#include "builder/store/tree_write.h"
#include "support/mode.h"
#include "support/root.h"

typedef struct {
    const Copy *copy;
    Rootfs *merged; /* with the draft on top */
    TreeWriter *writer;
    Account *owner;          /* may be NULL */
    GHashTable *first_names; /* "device:inode" -> where that file was put */
    char *destination;       /* of the current item, free of links */
} Placing;

static void placing_clear(Placing *placing)
{
    rootfs_free(placing->merged);
    tree_writer_free(placing->writer);
    account_free(placing->owner);
    g_hash_table_unref(placing->first_names);
    g_free(placing->destination);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Placing, placing_clear)

static bool is_directory(const Placing *placing, const char *path)
{
    struct stat status;
    return !path[1] ||
           (rootfs_stat(placing->merged, path, &status, NULL) && S_ISDIR(status.st_mode));
}

/* `path` is absolute, and its parents are free of links. */
static bool place(const Placing *placing, Entry entry, Source *content, const char *path,
                  GError **error)
{
    struct stat old;
    if (rootfs_find(placing->merged, path + 1, &old) && !S_ISLNK(old.st_mode) &&
        S_ISDIR(old.st_mode) != (entry.kind == ENTRY_DIRECTORY))
        return error_set(error, ERROR_FAILED, "cannot copy a %s over the %s '%s'",
                         S_ISDIR(old.st_mode) ? "file" : "folder",
                         S_ISDIR(old.st_mode) ? "folder" : "file", path);
    entry.path = (char *)path + 1;
    if (placing->owner) {
        entry.uid = placing->owner->uid;
        entry.gid = placing->owner->gid;
    }
    return tree_writer_add(placing->writer, &entry, content, error);
}

static bool make_directories(const Placing *placing, const char *path, GError **error)
{
    if (is_directory(placing, path))
        return true;
    const CopyRequest *request = placing->copy->request;
    const char *chmod = request->chmods_new_folders ? request->chmod : NULL;
    mode_t mode = chmod && g_ascii_isdigit(*chmod) ? mode_apply(chmod, 0, true) : 0755;
    g_autofree char *parent = g_path_get_dirname(path);
    return make_directories(placing, parent, error) &&
           place(placing, (Entry){ ENTRY_DIRECTORY, .mode = mode }, NULL, path, error);
}

/* Links in the image are followed to folders, so that copying into /lib does not replace it. */
static char *prepare_path(const Placing *placing, const char *path, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *directory = rootfs_resolve(placing->merged, parent, error);
    if (!directory || !make_directories(placing, directory, error))
        return NULL;
    return g_build_path("/", directory, root_get_leaf(path), NULL);
}

static bool copy_entry(const Placing *placing, Entry entry, Source *content, const char *path,
                       GError **error)
{
    g_autofree char *resolved = prepare_path(placing, path, error);
    g_autofree char *first =
        entry.kind == ENTRY_HARDLINK && resolved ? prepare_path(placing, entry.link, error) : NULL;
    if (!resolved || (entry.kind == ENTRY_HARDLINK && !first))
        return false;
    struct stat old;
    if (entry.kind == ENTRY_DIRECTORY && rootfs_find(placing->merged, resolved + 1, &old) &&
        S_ISLNK(old.st_mode) && is_directory(placing, resolved))
        return true;
    entry.link = first ? first + 1 : entry.link;
    return place(placing, entry, content, resolved, error);
}

static bool copy_found(const Placing *placing, const CopyItem *item, const Entry *found,
                       const char *path, GError **error)
{
    if (g_hash_table_contains(placing->copy->linked, found)) {
        g_autofree char *resolved = prepare_path(placing, path, error);
        return resolved != NULL;
    }
    const CopyRequest *request = placing->copy->request;
    Entry entry = *found;
    if (request->chmod && entry.kind != ENTRY_SYMLINK)
        entry.mode = mode_apply(request->chmod, entry.mode, entry.kind == ENTRY_DIRECTORY);
    if (entry.kind != ENTRY_FILE)
        return copy_entry(placing, entry, NULL, path, error);
    auto_fd int fd = context_open_file(item->context, entry.path, error);
    if (fd < 0)
        return false;
    /* Hard links on the host are an accident of how the files got there; in an image they are not.
     */
    struct stat status;
    if (request->from.stage && fstat(fd, &status) == 0 && status.st_nlink > 1) {
        g_autofree char *inode =
            g_strdup_printf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
        if ((entry.link = g_hash_table_lookup(placing->first_names, inode)))
            entry.kind = ENTRY_HARDLINK;
        else
            g_hash_table_insert(placing->first_names, g_steal_pointer(&inode), g_strdup(path));
    }
    g_autoptr(Source) content = source_fd_new(fd, entry.path);
    return copy_entry(placing, entry, content, path, error);
}

static bool copy_member(const Entry *member, Source *content, void *context, GError **error)
{
    const Placing *placing = context;
    if (member->kind == ENTRY_WHITEOUT || member->kind == ENTRY_OPAQUE)
        return error_set(error, ERROR_FAILED, "a layer cannot hold a name that starts with '%s'",
                         WHITEOUT_PREFIX);
    Entry entry = *member;
    g_autofree char *path = g_build_path("/", placing->destination, entry.path, NULL);
    g_autofree char *first = g_build_path("/", placing->destination, entry.link, NULL);
    entry.link = entry.kind == ENTRY_HARDLINK ? first : entry.link;
    return copy_entry(placing, entry, content, path, error);
}

static bool copy_file(Placing *placing, const CopyItem *item, GError **error)
{
    const Entry *file = item->entries->pdata[0];
    auto_fd int fd = item->unpack ? context_open_file(item->context, file->path, NULL) : -1;
    if (fd >= 0 && tarball_is_one(fd))
        return (make_directories(placing, placing->destination, error) &&
                tarball_read(fd, copy_member, placing, error)) ||
               error_wrap(error, "cannot unpack '%s'", item->name);
    if (fd >= 0 && !tarball_rule_out(fd, item->name, error))
        return false;
    bool inside = placing->copy->into_directory || is_directory(placing, placing->destination);
    g_autofree char *path =
        g_build_path("/", placing->destination, inside ? item->name : NULL, NULL);
    return copy_found(placing, item, file, path, error);
}

static bool copy_item(Placing *placing, const CopyItem *item, GError **error)
{
    const Entry *top = item->entries->pdata[0];
    g_hash_table_remove_all(placing->first_names);
    g_free(placing->destination);
    placing->destination = rootfs_resolve(placing->merged, placing->copy->destination, error);
    if (!placing->destination)
        return false;
    if (top->kind != ENTRY_DIRECTORY)
        return copy_file(placing, item, error);
    /* A folder stands for its contents, but a mount of anything below the top shows it too. */
    if (!make_directories(placing, placing->destination, error))
        return false;
    guint first = placing->copy->is_for_mount && *top->path ? 0 : 1;
    for (guint i = first; i < item->entries->len; i++) {
        const Entry *entry = item->entries->pdata[i];
        g_autofree char *path =
            g_build_path("/", placing->destination, entry->path + strlen(top->path), NULL);
        if (!copy_found(placing, item, entry, path, error))
            return false;
    }
    return true;
}

bool copy_write(const Copy *copy, const Rootfs *below, Tree *draft, GError **error)
{
    /* --link copies as if into an empty image, which BuildKit gives up when there is a --chmod. */
    g_autoptr(Rootfs) nothing = rootfs_new();
    g_auto(Placing) placing = {
        .copy = copy,
        .merged =
            rootfs_extend(copy->request->link && !copy->request->chmod ? nothing : below, draft),
        .writer = tree_writer_new(draft),
        .first_names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
    };
    if (copy->owner && !(placing.owner = account_lookup(below, copy->owner, error)))
        return false;
    for (guint i = 0; i < copy->items->len; i++) {
        if (!copy_item(&placing, copy->items->pdata[i], error))
            return false;
    }
    return tree_writer_finish(placing.writer, below, error);
}
