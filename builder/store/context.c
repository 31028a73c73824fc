#include "builder/store/context.h"

#include "builder/store/host_path.h"
#include "builder/store/watch.h"
#include "support/file.h"
#include "support/root.h"
#include "support/text.h"

struct Context {
    char *name;
    Rootfs *files;
    IgnoreList *ignored;
    char *ignore_file;
    struct stat store, trees;
    Watch *watch; /* NULL for files that are cukiln's own */
};

static Context *context_new(const Rootfs *below, Tree *top, const char *kind, const char *name)
{
    Context *context = g_new0(Context, 1);
    context->name = g_strdup_printf("the %s '%s'", kind, name);
    context->files = rootfs_extend(below, top);
    context->ignored = ignore_list_parse("", "", NULL);
    return context;
}

Context *context_of_folder(const char *directory, GError **error)
{
    g_autoptr(Rootfs) nothing = rootfs_new();
    g_autoptr(Tree) tree = tree_wrap(directory, error);
    return tree ? context_new(nothing, tree, "build context", tree->path) : NULL;
}

Context *context_of_image(const Rootfs *rootfs, const char *name, const Store *store,
                          GError **error)
{
    /* An empty image has a root all the same. */
    g_autoptr(Tree) root = rootfs->trees->len ? NULL : tree_draft_new(store, error);
    return rootfs->trees->len || root ? context_new(rootfs, root, "stage", name) : NULL;
}

/* In Podman's order. The last need not exist. */
static char *find_ignore_file(const char *directory, const char *dockerfile)
{
    for (const char *const *suffix = STRINGS(".dockerignore", ".containerignore");
         dockerfile && *suffix; suffix++) {
        g_autofree char *own = g_strconcat(dockerfile, *suffix, NULL);
        if (access(own, F_OK) == 0)
            return g_steal_pointer(&own);
    }
    g_autofree char *podmans = g_build_filename(directory, ".containerignore", NULL);
    return access(podmans, F_OK) == 0 ? g_steal_pointer(&podmans)
                                      : g_build_filename(directory, ".dockerignore", NULL);
}

Context *context_open_for(const char *directory, const char *dockerfile, const Store *store,
                          GError **error)
{
    g_autoptr(Context) context = context_of_folder(directory, error);
    if (!context)
        return NULL;
    context->watch = watch_new(context_get_tree(context));
    (void)stat(store_get_dir(store), &context->store);
    (void)stat(store_get_trees_dir(store), &context->trees);

    g_autofree char *path = find_ignore_file(directory, dockerfile);
    context->ignore_file = g_path_get_basename(path);
    if (!host_path_check_found(directory, path, error))
        return NULL;
    g_autofree char *text =
        access(path, F_OK) == 0 ? file_read_text(AT_FDCWD, path, 1 << 20, error) : g_strdup("");
    ignore_list_free(context->ignored);
    context->ignored = text ? ignore_list_parse(text, context->ignore_file, error) : NULL;
    return context->ignored ? g_steal_pointer(&context) : NULL;
}

Context *context_open(const char *directory, const Store *store, GError **error)
{
    return context_open_for(directory, NULL, store, error);
}

void context_free(Context *context)
{
    if (!context)
        return;
    g_free(context->name);
    watch_free(context->watch);
    rootfs_free(context->files);
    ignore_list_free(context->ignored);
    g_free(context->ignore_file);
    g_free(context);
}

const char *context_get_ignore_file(const Context *context)
{
    return context->ignore_file;
}

const Tree *context_get_tree(const Context *context)
{
    return context->files->trees->pdata[0];
}

const Tree *context_find_tree(const Context *context, const char *path)
{
    struct stat status;
    return context->files->trees->len == 1 ? context_get_tree(context)
                                           : rootfs_find(context->files, path, &status);
}

int context_open_file(const Context *context, const char *path, GError **error)
{
    return file_open(context_find_tree(context, path)->fd, path, O_RDONLY | O_NOFOLLOW, error);
}

static bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool may_admit(const IgnoreList *list, const char *path, const struct stat *status)
{
    return !ignore_list_excludes(list, path) ||
           (S_ISDIR(status->st_mode) && ignore_list_may_readmit(list, path));
}

static bool is_visible(const Context *context, const char *path, const struct stat *status)
{
    return !same_file(status, &context->store) && !same_file(status, &context->trees) &&
           may_admit(context->ignored, path, status);
}

static bool can_be_copied(const char *path, const struct stat *status, void *context)
{
    return !S_ISCHR(status->st_mode) && !S_ISBLK(status->st_mode) && !S_ISSOCK(status->st_mode) &&
           is_visible(context, path, status);
}

static bool match_is_visible(const Context *context, const char *match)
{
    struct stat status;
    g_autofree char *resolved = rootfs_resolve(context->files, match, NULL);
    return resolved && rootfs_stat(context->files, resolved, &status, NULL) &&
           (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) &&
           is_visible(context, match + 1, &status) && is_visible(context, resolved + 1, &status);
}

static void explain_miss(const Context *context, const char *pattern, bool exists, GError **error)
{
    error_set(error, ERROR_USAGE, "%s has no '%s'", context->name, pattern);
    if (exists)
        error_hint(error, "it is left out by %s, or is not a file or folder",
                   context->ignore_file ?: "an ignore file");
    g_autofree char *parent = g_path_get_dirname(pattern);
    g_autofree char *name = g_path_get_basename(pattern);
    g_autoptr(GPtrArray) siblings = rootfs_list(context->files, parent, NULL) ?: text_array_new();
    g_ptr_array_add(siblings, NULL);
    const char *nearest = text_nearest(name, (const char *const *)siblings->pdata);
    if (nearest && !g_str_equal(nearest, name))
        error_hint(error, "did you mean '%s'?", nearest);
    error_hint(error, "paths and links are followed only inside the context");
}

GPtrArray *context_match(const Context *context, const char *pattern, GError **error)
{
    g_autofree char *absolute = g_canonicalize_filename(pattern, "/");
    g_autoptr(GPtrArray) matches = rootfs_glob(context->files, absolute);
    bool exists = matches->len > 0;
    for (guint i = matches->len; i > 0; i--) {
        if (!match_is_visible(context, matches->pdata[i - 1]))
            g_ptr_array_remove_index(matches, i - 1);
    }
    if (matches->len || strpbrk(pattern, "*?["))
        return g_steal_pointer(&matches);
    explain_miss(context, pattern, exists, error);
    return NULL;
}

typedef struct {
    const Context *context;
    const IgnoreList *unwanted;
    size_t top_length; /* with its slash */
    GPtrArray *entries;
} Selection;

static bool select_below(const Selection *selection, const char *directory, GError **error);

static bool select_path(const Selection *selection, const char *path, GError **error)
{
    const Context *context = selection->context;
    const Tree *tree = context_find_tree(context, path);
    const char *below_top = path + selection->top_length;
    struct stat status;
    if (!tree || fstatat(tree->fd, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(error, "cannot read '%s'", path);
    if (!can_be_copied(path, &status, (Context *)context) ||
        !may_admit(selection->unwanted, below_top, &status))
        return true;
    if (context->watch)
        watch_add(context->watch, path, &status);
    Entry *entry = tree_read_entry(tree, path, error);
    if (!entry)
        return false;
    g_ptr_array_add(selection->entries, entry);
    if (entry->kind != ENTRY_DIRECTORY)
        return true;

    guint count = selection->entries->len;
    if (!select_below(selection, path, error))
        return false;
    /* An excluded folder stays only for the sake of something in it. */
    if (selection->entries->len == count && (ignore_list_excludes(context->ignored, path) ||
                                             ignore_list_excludes(selection->unwanted, below_top)))
        g_ptr_array_remove_index(selection->entries, count - 1);
    return true;
}

static bool select_below(const Selection *selection, const char *directory, GError **error)
{
    g_autoptr(GPtrArray) names = rootfs_list(selection->context->files, directory, error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = root_join(directory, names->pdata[i]);
        if (!select_path(selection, path, error))
            return false;
    }
    return names != NULL;
}

GPtrArray *context_select(const Context *context, const char *match, const IgnoreList *unwanted,
                          GError **error)
{
    struct stat status = { 0 };
    g_autofree char *path = rootfs_resolve(context->files, match, error);
    if (!path)
        return NULL;
    const Tree *tree = rootfs_find(context->files, path + 1, &status) ?: context_get_tree(context);
    Entry *top = tree_read_entry(tree, path + 1, error);
    if (!top)
        return NULL;
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func((GDestroyNotify)entry_free);
    g_ptr_array_add(entries, top);
    Selection selection = { context, unwanted, path[1] ? strlen(path) : 0, entries };
    if (top->kind == ENTRY_DIRECTORY && !select_below(&selection, top->path, error))
        return NULL;
    if (context->watch) {
        watch_add(context->watch, top->path, &status);
        watch_settle(context->watch);
    }
    return g_steal_pointer(&entries);
}

GPtrArray *context_scan(const Context *context, const char *match, GError **error)
{
    g_autoptr(IgnoreList) nothing = ignore_list_parse("", "", NULL);
    return context_select(context, match, nothing, error);
}

bool context_confirm(const Context *context, GError **error)
{
    return !context->watch ||
           watch_confirm(context->watch, can_be_copied, (Context *)context, error);
}
