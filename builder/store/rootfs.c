#include "builder/store/rootfs.h"

#include <elf.h>
#include <fnmatch.h>

#include "image/config.h"
#include "support/file.h"
#include "support/owner.h"
#include "support/root.h"
#include "support/size.h"
#include "support/text.h"

Rootfs *rootfs_new(void)
{
    Rootfs *rootfs = g_new0(Rootfs, 1);
    rootfs->trees = g_ptr_array_new_with_free_func((GDestroyNotify)tree_unref);
    return rootfs;
}

Rootfs *rootfs_of_tree(Tree *tree)
{
    Rootfs *rootfs = rootfs_new();
    g_ptr_array_add(rootfs->trees, tree_ref(tree));
    return rootfs;
}

Rootfs *rootfs_extend(const Rootfs *below, Tree *top)
{
    Rootfs *rootfs = rootfs_new();
    for (guint i = 0; i < below->trees->len; i++)
        g_ptr_array_add(rootfs->trees, tree_ref(below->trees->pdata[i]));
    if (top)
        g_ptr_array_add(rootfs->trees, tree_ref(top));
    return rootfs;
}

void rootfs_free(Rootfs *rootfs)
{
    if (rootfs)
        g_ptr_array_unref(rootfs->trees);
    g_free(rootfs);
}

bool rootfs_confirm(const Rootfs *rootfs, GError **error)
{
    for (guint i = 0; i < rootfs->trees->len; i++) {
        if (!tree_confirm(rootfs->trees->pdata[i], error))
            return false;
    }
    return true;
}

/* Keeps, of the trees that make up its parent, those that make up `path`. */
static void narrow(GPtrArray *trees, const char *path, struct stat *topmost)
{
    guint kept = 0;
    for (guint i = 0; i < trees->len; i++) {
        Tree *tree = trees->pdata[i];
        struct stat status;
        if (fstatat(tree->fd, root_at(path), &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (tree_is_whiteout(&status) || (kept && !S_ISDIR(status.st_mode)))
            break;
        if (!kept)
            *topmost = status;
        trees->pdata[kept++] = tree;
        if (!S_ISDIR(status.st_mode) || (i + 1 < trees->len && tree_is_opaque(tree, path)))
            break;
    }
    g_ptr_array_set_size(trees, (int)kept);
}

/* The trees that make up `path`, topmost first: several for a directory, none if it is missing. */
static GPtrArray *trees_at(const Rootfs *rootfs, const char *path, struct stat *status)
{
    GPtrArray *trees = g_ptr_array_new();
    for (guint i = rootfs->trees->len; i > 0; i--)
        g_ptr_array_add(trees, rootfs->trees->pdata[i - 1]);
    narrow(trees, "", status);
    for (const char *end = path; *end && trees->len;) {
        end = strchrnul(end + 1, '/');
        g_autofree char *prefix = g_strndup(path, (gsize)(end - path));
        if (!S_ISDIR(status->st_mode))
            g_ptr_array_set_size(trees, 0);
        narrow(trees, prefix, status);
    }
    return trees;
}

GPtrArray *rootfs_dup_visible_trees(const Rootfs *rootfs)
{
    struct stat status;
    return trees_at(rootfs, "", &status);
}

GPtrArray *rootfs_descend(const GPtrArray *of_parent, const char *path, struct stat *status)
{
    GPtrArray *trees = g_ptr_array_copy((GPtrArray *)of_parent, NULL, NULL);
    narrow(trees, path, status);
    return trees;
}

const Tree *rootfs_find(const Rootfs *rootfs, const char *path, struct stat *status)
{
    g_autoptr(GPtrArray) trees = trees_at(rootfs, path, status);
    return trees->len ? trees->pdata[0] : NULL;
}

static char *read_link(const char *path, const void *rootfs)
{
    struct stat status;
    const Tree *tree = rootfs_find(rootfs, path, &status);
    return tree && S_ISLNK(status.st_mode) ? root_read_link(tree->fd, path) : NULL;
}

char *rootfs_resolve(const Rootfs *rootfs, const char *path, GError **error)
{
    g_autofree char *resolved = root_resolve_with(path, read_link, rootfs, error);
    return resolved ? g_strconcat("/", resolved, NULL) : NULL;
}

typedef struct {
    char *path;
    GPtrArray *trees;
    struct stat status;
} Found;

static void found_clear(Found *found)
{
    g_free(found->path);
    g_clear_pointer(&found->trees, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Found, found_clear)

static bool follow(const Rootfs *rootfs, const char *path, Found *found, GError **error)
{
    if (!(found->path = root_resolve_with(path, read_link, rootfs, error)))
        return false;
    found->trees = trees_at(rootfs, found->path, &found->status);
    return found->trees->len || error_set(error, ERROR_NOT_FOUND, "the image has no '%s'", path);
}

bool rootfs_stat(const Rootfs *rootfs, const char *path, struct stat *status, GError **error)
{
    g_auto(Found) found = { 0 };
    if (!follow(rootfs, path, &found, error))
        return false;
    g_autofree char *host_path = tree_dup_host_path(found.trees->pdata[0], found.path);
    *status = found.status;
    owner_correct(host_path, status);
    return true;
}

bool rootfs_exists(const Rootfs *rootfs, const char *path)
{
    g_auto(Found) found = { 0 };
    return follow(rootfs, path, &found, NULL);
}

int rootfs_open(const Rootfs *rootfs, const char *path, GError **error)
{
    g_auto(Found) found = { 0 };
    if (!follow(rootfs, path, &found, error))
        return -1;
    if (!S_ISREG(found.status.st_mode)) {
        error_set(error, ERROR_NOT_FOUND, "'%s' is not a regular file", path);
        return -1;
    }
    const Tree *tree = found.trees->pdata[0];
    return file_open(tree->fd, found.path, O_RDONLY | O_NOFOLLOW, error);
}

char *rootfs_read_text(const Rootfs *rootfs, const char *path, GError **error)
{
    auto_fd int fd = rootfs_open(rootfs, path, error);
    return fd < 0 ? NULL : fd_read_text(fd, 64 * MIB, path, error);
}

GPtrArray *rootfs_list(const Rootfs *rootfs, const char *path, GError **error)
{
    g_auto(Found) found = { 0 };
    if (!follow(rootfs, path, &found, error))
        return NULL;
    if (!S_ISDIR(found.status.st_mode)) {
        error_set(error, ERROR_NOT_FOUND, "'%s' is not a directory", path);
        return NULL;
    }

    g_autoptr(GPtrArray) visible = text_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < found.trees->len; i++) {
        const Tree *tree = found.trees->pdata[i];
        g_autoptr(GPtrArray) names = directory_list(tree->fd, root_at(found.path), error);
        if (!names)
            return NULL;
        for (guint j = 0; j < names->len; j++) {
            g_autofree char *child = root_join(found.path, names->pdata[j]);
            struct stat status;
            if (g_hash_table_add(seen, g_strdup(names->pdata[j])) &&
                fstatat(tree->fd, child, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                !tree_is_whiteout(&status))
                g_ptr_array_add(visible, g_strdup(names->pdata[j]));
        }
    }
    text_array_sort(visible);
    return g_steal_pointer(&visible);
}

static void glob_below(const Rootfs *rootfs, const char *directory, char **patterns,
                       GPtrArray *matches)
{
    if (!*patterns) {
        if (rootfs_exists(rootfs, directory))
            g_ptr_array_add(matches, g_strdup(directory));
        return;
    }
    if (!strpbrk(*patterns, "*?[")) {
        g_autofree char *path = g_build_path("/", directory, *patterns, NULL);
        glob_below(rootfs, path, patterns + 1, matches);
        return;
    }
    g_autoptr(GPtrArray) names = rootfs_list(rootfs, directory, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = g_build_path("/", directory, names->pdata[i], NULL);
        if (fnmatch(*patterns, names->pdata[i], 0) == 0)
            glob_below(rootfs, path, patterns + 1, matches);
    }
}

GPtrArray *rootfs_glob(const Rootfs *rootfs, const char *pattern)
{
    GPtrArray *matches = text_array_new();
    g_auto(GStrv) patterns = g_strsplit(pattern, "/", -1);
    glob_below(rootfs, "/", patterns, matches);
    return matches;
}

char *rootfs_find_program(const Rootfs *rootfs, const char *search_path, const char *name)
{
    g_auto(GStrv) directories =
        g_strsplit(strchr(name, '/') ? "/" : search_path ?: DEFAULT_PATH, ":", -1);
    for (char **directory = directories; *directory; directory++) {
        g_autofree char *path = g_build_path("/", *directory, name, NULL);
        struct stat status;
        if (rootfs_stat(rootfs, path, &status, NULL) && S_ISREG(status.st_mode) &&
            (status.st_mode & 0111))
            return g_steal_pointer(&path);
    }
    return NULL;
}

unsigned rootfs_read_machine(const Rootfs *rootfs)
{
    auto_fd int shell = rootfs_open(rootfs, "/bin/sh", NULL);
    Elf64_Ehdr header;
    bool is_elf = shell >= 0 && read(shell, &header, sizeof header) == sizeof header &&
                  memcmp(header.e_ident, ELFMAG, SELFMAG) == 0;
    return is_elf ? header.e_machine : EM_NONE;
}
