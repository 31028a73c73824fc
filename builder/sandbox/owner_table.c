#include "builder/sandbox/owner_table.h"

#include <errno.h>

#include "builder/sandbox/caller.h"
#include "support/file.h"
#include "support/root.h"

struct OwnerTable {
    GHashTable *held;    /* name_inode() -> Owner */
    GHashTable *folders; /* the paths of those with links in `held` */
};

OwnerTable *owner_table_new(void)
{
    OwnerTable *owners = g_new(OwnerTable, 1);
    owners->held = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    owners->folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return owners;
}

/* With the type, since a deleted link's number may go to a file that we never hear of. */
static char *name_inode(const struct stat *status)
{
    return g_strdup_printf("%ju:%ju:%o", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino,
                           status->st_mode & S_IFMT);
}

static const Owner *find_held(const OwnerTable *owners, const struct stat *status)
{
    g_autofree char *inode = name_inode(status);
    return g_hash_table_lookup(owners->held, inode);
}

static void hold(OwnerTable *owners, const struct stat *status, Owner owner)
{
    g_hash_table_insert(owners->held, name_inode(status), g_memdup2(&owner, sizeof owner));
}

/* NULL for a pipe or a socket that is in no folder. */
static char *dup_path(int fd)
{
    g_autofree char *path = root_read_link(AT_FDCWD, fd_path(fd).text);
    return path && *path == '/' ? g_steal_pointer(&path) : NULL;
}

bool owner_table_stat(const OwnerTable *owners, int fd, struct stat *status)
{
    if (fstat(fd, status) < 0)
        return false;
    const Owner *held = find_held(owners, status);
    if (held) {
        status->st_uid = held->uid;
        status->st_gid = held->gid;
        return true;
    }
    g_autofree char *path =
        owner_is_by_folder(status->st_mode) ? dup_path(fd) : g_strdup(fd_path(fd).text);
    if (path)
        owner_correct(path, status);
    return true;
}

/* The paths of the links and FIFOs in a folder, each with its lstat(). */
static GHashTable *list_links(const char *folder)
{
    GHashTable *links = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, folder, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);
        struct stat status;
        if (lstat(path, &status) == 0 && owner_is_by_folder(status.st_mode))
            g_hash_table_insert(links, g_steal_pointer(&path), g_memdup2(&status, sizeof status));
    }
    return links;
}

/* So that they do not follow their folder to its new owner. */
static void hold_links_of(OwnerTable *owners, const char *folder)
{
    g_autoptr(GHashTable) links = list_links(folder);
    g_autoptr(GList) paths = g_hash_table_get_keys(links);
    for (const GList *path = paths; path; path = path->next) {
        struct stat *status = g_hash_table_lookup(links, path->data);
        owner_correct(path->data, status);
        if (!find_held(owners, status))
            hold(owners, status, (Owner){ status->st_uid, status->st_gid });
    }
    if (paths)
        g_hash_table_add(owners->folders, g_strdup(folder));
}

bool owner_table_assign(OwnerTable *owners, int fd, Owner owner)
{
    struct stat status;
    if (!owner_table_stat(owners, fd, &status))
        return false;
    g_autofree char *path = S_ISREG(status.st_mode) ? NULL : dup_path(fd);
    if (owner_is_by_folder(status.st_mode)) {
        if (path)
            g_hash_table_add(owners->folders, g_path_get_dirname(path));
        hold(owners, &status, owner);
        return true;
    }
    if (path && (status.st_uid != owner.uid || status.st_gid != owner.gid))
        hold_links_of(owners, path);
    bool recorded = owner_record(fd_path(fd).text, status.st_mode, owner);
    if (!recorded && errno != ENOTSUP)
        return false;
    if (!recorded || find_held(owners, &status))
        hold(owners, &status, owner);
    return true;
}

static void record_links_of(const OwnerTable *owners, const char *folder, char **inexact)
{
    g_autoptr(GHashTable) links = list_links(folder);
    g_autoptr(GList) paths = g_list_sort(g_hash_table_get_keys(links), (GCompareFunc)strcmp);
    for (const GList *path = paths; path; path = path->next) {
        const struct stat *status = g_hash_table_lookup(links, path->data);
        const Owner *held = find_held(owners, status);
        if (held && !owner_record(path->data, status->st_mode, *held) && errno != ENOTSUP &&
            !*inexact)
            *inexact = g_strdup(root_get_leaf(path->data));
    }
}

char *owner_table_close(OwnerTable *owners)
{
    char *inexact = NULL;
    g_autoptr(GList) folders = g_hash_table_get_keys(owners->folders);
    for (const GList *folder = folders; folder; folder = folder->next)
        record_links_of(owners, folder->data, &inexact);
    g_hash_table_unref(owners->held);
    g_hash_table_unref(owners->folders);
    g_free(owners);
    return inexact;
}
