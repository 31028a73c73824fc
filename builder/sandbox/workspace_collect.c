#include "builder/sandbox/clone.h"
#include "builder/sandbox/workspace_index.h"
#include "builder/store/tree_write.h"
#include "support/file.h"
#include "support/root.h"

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
