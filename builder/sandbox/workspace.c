#include "builder/sandbox/workspace.h"

#include <stdlib.h>

#include "builder/sandbox/clone.h"
#include "builder/store/tree_write.h"
#include "support/file.h"
#include "support/root.h"

/* No change to a file, nor another file in its place, leaves these as they were. */
typedef struct {
    uint64_t inode;
    int64_t born, changed; /* nanoseconds; `born` is 0 where the disk does not say */
    mode_t type;           /* 0 if there is no such file */
} Stamp;

typedef struct {
    Stamp copy;
    Stamp source;         /* of the file that it was copied from; zero for a link to the draft's */
    GHashTable *children; /* of a directory: name -> WorkspaceFile */
} WorkspaceFile;

struct Workspace {
    Tree *files;
    WorkspaceFile *top;
};

static int64_t nanoseconds(struct statx_timestamp time)
{
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static Stamp stamp_read(const Tree *tree, const char *path)
{
    struct statx status;
    if (statx(tree->fd, root_at(path), AT_SYMLINK_NOFOLLOW,
              STATX_TYPE | STATX_INO | STATX_CTIME | STATX_BTIME, &status) < 0)
        return (Stamp){ 0 };
    return (Stamp){ status.stx_ino,
                    status.stx_mask & STATX_BTIME ? nanoseconds(status.stx_btime) : 0,
                    nanoseconds(status.stx_ctime), status.stx_mode & S_IFMT };
}

static bool stamp_is_same_file(Stamp a, Stamp b)
{
    return a.type == b.type && a.inode == b.inode && a.born == b.born;
}

static bool stamp_equal(Stamp a, Stamp b)
{
    return stamp_is_same_file(a, b) && a.changed == b.changed;
}

static void node_free(void *item)
{
    WorkspaceFile *node = item;
    g_clear_pointer(&node->children, g_hash_table_unref);
    g_free(node);
}

Workspace *workspace_new(const char *directory, GError **error)
{
    g_autofree char *real = realpath(directory, NULL);
    Tree *files = tree_wrap(real ?: directory, error);
    if (!files)
        return NULL;
    Workspace *workspace = g_new(Workspace, 1);
    *workspace = (Workspace){ files, g_new0(WorkspaceFile, 1) };
    return workspace;
}

void workspace_free(Workspace *workspace)
{
    if (!workspace)
        return;
    tree_unref(workspace->files);
    node_free(workspace->top);
    g_free(workspace);
}

const char *workspace_get_path(const Workspace *workspace)
{
    return workspace->files->path;
}

typedef struct {
    const Tree *files, *draft;
} Update;

/* One path of the stack. */
typedef struct {
    const char *path;
    const GPtrArray *trees; /* those that make it up */
    struct stat status;
} Wanted;

static bool update_path(const Update *update, const Wanted *wanted, WorkspaceFile *node,
                        GError **error);

static bool update_file(const Update *update, const Wanted *wanted, WorkspaceFile *node,
                        GError **error)
{
    const char *path = wanted->path;
    const Tree *tree = wanted->trees->pdata[0];
    bool is_shared = tree == update->draft;
    Stamp copy = stamp_read(update->files, path), source = stamp_read(tree, path);
    g_clear_pointer(&node->children, g_hash_table_unref);
    if (is_shared ? !stamp_is_same_file(copy, source)
                  : !stamp_equal(copy, node->copy) || !stamp_equal(source, node->source)) {
        g_autofree char *from = tree_dup_host_path(tree, path);
        g_autofree char *to = tree_dup_host_path(update->files, path);
        if (copy.type && !path_remove(update->files->fd, path, error))
            return false;
        if (is_shared && linkat(tree->fd, path, update->files->fd, path, 0) < 0)
            return error_errno(error, "cannot link '%s'", from);
        if (!is_shared && !clone_file(from, to, &wanted->status, error))
            return false;
        copy = stamp_read(update->files, path);
    }
    node->copy = copy;
    node->source = is_shared ? (Stamp){ 0 } : source;
    return true;
}

static GHashTable *list_names(const Wanted *directory, GError **error)
{
    g_autoptr(GHashTable) all = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < directory->trees->len; i++) {
        const Tree *tree = directory->trees->pdata[i];
        g_autoptr(GPtrArray) names = directory_list(tree->fd, root_at(directory->path), error);
        if (!names)
            return NULL;
        for (guint j = 0; j < names->len; j++)
            g_hash_table_add(all, g_strdup(names->pdata[j]));
    }
    return g_steal_pointer(&all);
}

static bool update_children(const Update *update, const Wanted *directory, WorkspaceFile *node,
                            GError **error)
{
    g_autoptr(GHashTable) names = list_names(directory, error);
    if (!names)
        return false;
    g_autoptr(GHashTable) before = node->children;
    node->children = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, node_free);
    g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(names), (GCompareFunc)strcmp);
    for (const GList *name = sorted; name; name = name->next) {
        g_autofree char *path = root_join(directory->path, name->data);
        Wanted wanted = { path };
        g_autoptr(GPtrArray) trees = rootfs_descend(directory->trees, path, &wanted.status);
        if (!trees->len)
            continue;
        wanted.trees = trees;
        void *key, *child;
        if (!before || !g_hash_table_steal_extended(before, name->data, &key, &child)) {
            key = g_strdup(name->data);
            child = g_new0(WorkspaceFile, 1);
        }
        g_hash_table_insert(node->children, key, child);
        if (!update_path(update, &wanted, child, error))
            return false;
    }
    return true;
}

static bool remove_strays(const Tree *files, const char *directory, const WorkspaceFile *node,
                          GError **error)
{
    g_autoptr(GPtrArray) names = directory_list(files->fd, root_at(directory), error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = root_join(directory, names->pdata[i]);
        if (!g_hash_table_contains(node->children, names->pdata[i]) &&
            !path_remove(files->fd, path, error))
            return false;
    }
    return names != NULL;
}

static bool update_directory(const Update *update, const Wanted *wanted, WorkspaceFile *node,
                             GError **error)
{
    const Tree *files = update->files, *tree = wanted->trees->pdata[0];
    const char *path = wanted->path;
    if (!S_ISDIR(stamp_read(files, path).type)) {
        if (!path_remove(files->fd, path, error))
            return false;
        if (mkdirat(files->fd, path, 0700) < 0)
            return error_errno(error, "cannot create '/%s'", path);
    }
    if (!update_children(update, wanted, node, error) || !remove_strays(files, path, node, error))
        return false;

    Stamp source = stamp_read(tree, path);
    if (stamp_equal(stamp_read(files, path), node->copy) && stamp_equal(source, node->source))
        return true;
    g_autofree char *from = tree_dup_host_path(tree, path);
    g_autofree char *to = tree_dup_host_path(files, path);
    if (!clone_metadata(from, to, &wanted->status, error))
        return false;
    node->copy = stamp_read(files, path);
    node->source = source;
    return true;
}

static bool update_path(const Update *update, const Wanted *wanted, WorkspaceFile *node,
                        GError **error)
{
    return S_ISDIR(wanted->status.st_mode) ? update_directory(update, wanted, node, error)
                                           : update_file(update, wanted, node, error);
}

bool workspace_update(Workspace *workspace, const Rootfs *below, Tree *draft, GError **error)
{
    g_autoptr(Rootfs) merged = rootfs_extend(below, draft);
    g_autoptr(GPtrArray) trees = rootfs_dup_visible_trees(merged);
    Wanted top = { "", trees };
    rootfs_find(merged, "", &top.status);
    return update_directory(&(Update){ workspace->files, draft }, &top, workspace->top, error) ||
           error_wrap(error, "cannot copy the image's files");
}

static WorkspaceFile *find_node(WorkspaceFile *node, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; node && *name; name++)
        node = node->children ? g_hash_table_lookup(node->children, *name) : NULL;
    return node;
}

/* A disk's clock moves in steps, and a change within the step of the last one would not show. */
static void wait_for_clock(const Tree *files)
{
    path_touch(files->path);
    Stamp start = stamp_read(files, "");
    gint64 deadline = g_get_monotonic_time() + 3 * G_TIME_SPAN_SECOND;
    for (path_touch(files->path);
         stamp_equal(start, stamp_read(files, "")) && g_get_monotonic_time() < deadline;
         path_touch(files->path))
        g_usleep(G_TIME_SPAN_MILLISECOND);
}

void workspace_watch(Workspace *workspace, const GPtrArray *mounted)
{
    for (guint i = 0; mounted && i < mounted->len; i++) {
        g_autofree char *parent = root_dup_parent(mounted->pdata[i]);
        WorkspaceFile *node = find_node(workspace->top, parent);
        if (node)
            node->copy = stamp_read(workspace->files, parent);
    }
    wait_for_clock(workspace->files);
}

typedef struct {
    const Tree *files;
    const Rootfs *below;
    Tree *draft;
    const GPtrArray *mounted;
} Collection;

/* In these, `node` is NULL for a new path, and `hidden` says that the draft hides what is below. */
static bool collect_path(const Collection *work, const char *path, const WorkspaceFile *node,
                         bool hidden, GError **error);

static bool is_mounted(const Collection *work, const char *path)
{
    return work->mounted &&
           g_ptr_array_find_with_equal_func((GPtrArray *)work->mounted, path, g_str_equal, NULL);
}

static bool must_hide(const Collection *work, const char *path, bool hidden)
{
    struct stat status;
    return !hidden && rootfs_find(work->below, path, &status);
}

/* Its parents were folders in the workspace, and so are folders in the draft if they are there. */
static bool make_folder(const Collection *work, const char *path, GError **error)
{
    g_autofree char *host_path = tree_dup_host_path(work->draft, path);
    return directory_make(host_path, error);
}

static bool clear_place(const Collection *work, const char *path, GError **error)
{
    g_autofree char *parent = root_dup_parent(path);
    return make_folder(work, parent, error) && path_remove(work->draft->fd, path, error);
}

static bool collect_deletions(const Collection *work, const char *directory,
                              const WorkspaceFile *node, bool hidden, GError **error)
{
    g_autoptr(GList) names = g_hash_table_get_keys(node->children);
    for (const GList *name = names; name; name = name->next) {
        g_autofree char *path = root_join(directory, name->data);
        if (stamp_read(work->files, path).type || is_mounted(work, path))
            continue;
        if (!clear_place(work, path, error) ||
            (must_hide(work, path, hidden) && !tree_make_whiteout(work->draft, path, error)))
            return false;
    }
    return true;
}

static bool collect_children(const Collection *work, const char *directory,
                             const WorkspaceFile *node, bool hidden, GError **error)
{
    g_autoptr(GPtrArray) names = directory_list(work->files->fd, root_at(directory), error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = root_join(directory, names->pdata[i]);
        const WorkspaceFile *child =
            node ? g_hash_table_lookup(node->children, names->pdata[i]) : NULL;
        if (!is_mounted(work, path) && !collect_path(work, path, child, hidden, error))
            return false;
    }
    return names != NULL;
}

static bool collect_metadata(const Collection *work, const char *path, GError **error)
{
    g_autofree char *from = tree_dup_host_path(work->files, path);
    g_autofree char *to = tree_dup_host_path(work->draft, path);
    struct stat status;
    if (lstat(from, &status) < 0)
        return error_errno(error, "cannot read '%s'", from);
    return clone_metadata(from, to, &status, error);
}

static bool collect_new_directory(const Collection *work, const char *path, bool hidden,
                                  GError **error)
{
    return clear_place(work, path, error) && make_folder(work, path, error) &&
           (!must_hide(work, path, hidden) || tree_make_opaque(work->draft, path, error)) &&
           collect_children(work, path, NULL, true, error) && collect_metadata(work, path, error);
}

static bool collect_path(const Collection *work, const char *path, const WorkspaceFile *node,
                         bool hidden, GError **error)
{
    Stamp now = stamp_read(work->files, path);
    bool changed = !node || !stamp_equal(now, node->copy);
    if (!S_ISDIR(now.type))
        return !changed || (clear_place(work, path, error) &&
                            (linkat(work->files->fd, path, work->draft->fd, path, 0) == 0 ||
                             error_errno(error, "cannot link '/%s'", path)));
    /* Where nothing was, it replaces nothing: not even what others have since put in a volume. */
    if (!node)
        return collect_new_directory(work, path, hidden || !stamp_read(work->draft, path).type,
                                     error);
    if (!stamp_is_same_file(now, node->copy))
        return collect_new_directory(work, path, hidden, error);

    hidden = hidden || tree_is_opaque(work->draft, path);
    if (changed &&
        (!make_folder(work, path, error) || !collect_deletions(work, path, node, hidden, error)))
        return false;
    return collect_children(work, path, node, hidden, error) &&
           (!stamp_read(work->draft, path).type || collect_metadata(work, path, error));
}

bool workspace_collect(const Workspace *workspace, const Rootfs *below, Tree *draft,
                       const GPtrArray *mounted, GError **error)
{
    Collection work = { workspace->files, below, draft, mounted };
    return (collect_deletions(&work, "", workspace->top, false, error) &&
            collect_children(&work, "", workspace->top, false, error) &&
            collect_metadata(&work, "", error)) ||
           error_wrap(error, "cannot collect the command's changes");
}
