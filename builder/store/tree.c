#include "builder/store/tree.h"

#include <errno.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "builder/store/placeholders.h"
#include "builder/store/tree_index.h"
#include "builder/store/verify.h"
#include "image/entry.h"
#include "support/file.h"
#include "support/idmap.h"
#include "support/size.h"

/* A tree's folder holds its files, their index, and the ID of the boot that wrote them. */
#define FILES_NAME "fs"
#define INDEX_NAME "census"
#define BOOT_NAME "boot"
#define BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"

Tree *tree_wrap(const char *directory, GError **error)
{
    int fd = file_open(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY, error);
    if (fd < 0)
        return NULL;
    Tree *tree = g_atomic_rc_box_new0(Tree);
    tree->path = g_canonicalize_filename(directory, NULL);
    tree->fd = fd;
    return tree;
}

char *tree_dup_folder(const Store *store, const Digest *id)
{
    /* Or a command with one ID would replace a tree that one with real owners is reading. */
    Digest name = idmap_is_single() ? digest_of_data(id->text, strlen(id->text)) : *id;
    return g_build_filename(store_get_trees_dir(store), digest_get_hex(&name), NULL);
}

/* With one ID, owners are only recorded, which would mislead a step that has real ones. */
static char *dup_boot_mark(void)
{
    g_autofree char *boot = file_read_text(AT_FDCWD, BOOT_ID_PATH, KIB, NULL);
    return boot ? g_strconcat(boot, idmap_is_single() ? "one ID\n" : "", NULL) : NULL;
}

bool tree_is_trusted(const char *folder)
{
    g_autofree char *boot_path = g_build_filename(folder, BOOT_NAME, NULL);
    g_autofree char *then = file_read_text(AT_FDCWD, boot_path, KIB, NULL);
    g_autofree char *now = dup_boot_mark();
    g_autofree char *index_path = g_build_filename(folder, INDEX_NAME, NULL);
    return then && g_strcmp0(then, now) == 0 && access(index_path, F_OK) == 0;
}

bool tree_remove(const char *folder, GError **error)
{
    /* This goes first, so that a tree that is half removed is never trusted. */
    g_autofree char *boot_path = g_build_filename(folder, BOOT_NAME, NULL);
    return path_remove(AT_FDCWD, boot_path, error) && path_remove(AT_FDCWD, folder, error);
}

bool tree_confirm(const Tree *tree, GError **error)
{
    if (!*tree->id.text)
        return true;
    /* Not by its path, which another process may have given to a newer tree. */
    g_autoptr(GBytes) index = file_read(tree->fd, "../" INDEX_NAME, GIB, NULL);
    if (index && tree_index_holds(index, tree->fd))
        return true;
    (void)unlinkat(tree->fd, "../" BOOT_NAME, 0);
    error_set(error, ERROR_FAILED, "files have been removed from '%s'", tree->path);
    return error_hint(error, "try again; if this disk is purged, choose another with --work-dir");
}

void tree_mark_used(const Store *store, const Digest *id)
{
    g_autofree char *folder = tree_dup_folder(store, id);
    path_touch(folder);
}

Tree *tree_open(const Store *store, const Digest *id)
{
    Tree *held = placeholders_open_tree(store, id);
    if (held)
        return held;
    g_autofree char *folder = tree_dup_folder(store, id);
    g_autofree char *files = g_build_filename(folder, FILES_NAME, NULL);
    g_autoptr(Tree) tree = tree_is_trusted(folder) ? tree_wrap(files, NULL) : NULL;
    if (!tree)
        return NULL;
    tree->id = *id;
    g_autoptr(GError) loss = NULL;
    if (!store_tree_is_verified(store, id) && !tree_confirm(tree, &loss)) {
        progress_warn("%s, so it is not used", loss->message);
        return NULL;
    }
    store_mark_tree_verified(store, id);
    path_touch(folder);
    return g_steal_pointer(&tree);
}

Tree *tree_ref(Tree *tree)
{
    return g_atomic_rc_box_acquire(tree);
}

static void tree_clear(void *item)
{
    Tree *tree = item;
    fd_clear(&tree->fd);
    g_free(tree->path);
    temp_dir_free(tree->draft_folder);
}

void tree_unref(Tree *tree)
{
    if (tree)
        g_atomic_rc_box_release_full(tree, tree_clear);
}

Tree *tree_draft_new(const Store *store, GError **error)
{
    g_autoptr(TempDir) folder = temp_dir_new(store_get_temp_dir(store), error);
    if (!folder)
        return NULL;
    /* This becomes the mode of the root directory that steps see. */
    g_autofree char *files = g_build_filename(folder, FILES_NAME, NULL);
    if (mkdir(files, 0755) < 0 || chmod(files, 0755) < 0) {
        error_errno(error, "cannot create '%s'", files);
        return NULL;
    }
    Tree *draft = tree_wrap(files, error);
    if (draft)
        draft->draft_folder = g_steal_pointer(&folder);
    return draft;
}

/* No chain ID will ever start so. */
#define FRESH_ID_START "sha256:0000000000000000"

Digest tree_fresh_id(void)
{
    g_autofree char *unique = g_uuid_string_random();
    Digest id = digest_of_data(unique, strlen(unique));
    memcpy(id.text, FRESH_ID_START, sizeof FRESH_ID_START - 1);
    return id;
}

bool tree_id_is_fresh(const Digest *id)
{
    return g_str_has_prefix(id->text, FRESH_ID_START);
}

/* A tree that is distrusted here may be in use on another node, so a shared store keeps it. */
static bool retire(const Store *store, const char *folder)
{
    Digest unused = tree_fresh_id();
    g_autofree char *aside = tree_dup_folder(store, &unused);
    if (rename(folder, aside) < 0)
        return errno == ENOENT;
    if (!store_is_shared(store))
        tree_remove(aside, NULL);
    return true;
}

static bool replace_folder(const Store *store, const char *from, const char *to, GError **error)
{
    while (rename(from, to) < 0) {
        if ((errno != ENOTEMPTY && errno != EEXIST) || !retire(store, to))
            return error_errno(error, "cannot write '%s'", to);
    }
    return true;
}

bool tree_commit(Tree *draft, const Store *store, const Digest *id, GError **error)
{
    g_autofree char *folder = tree_dup_folder(store, id);
    g_autofree char *boot_path = g_build_filename(draft->draft_folder, BOOT_NAME, NULL);
    /* gVisor has no boot ID, so there a tree serves only the process that made it. */
    g_autofree char *boot = dup_boot_mark() ?: g_strdup("");
    g_autofree char *index_path = g_build_filename(draft->draft_folder, INDEX_NAME, NULL);
    g_autoptr(GBytes) index = tree_index_make(draft->fd, error);
    if (!index ||
        !file_write(AT_FDCWD, index_path, g_bytes_get_data(index, NULL), g_bytes_get_size(index),
                    0644, error) ||
        !placeholders_check(store, error))
        return false;
    if (placeholders_hold_tree(store, draft, id))
        return true;
    if (!file_write(AT_FDCWD, boot_path, boot, strlen(boot), 0644, error) ||
        !replace_folder(store, draft->draft_folder, folder, error))
        return false;
    g_clear_pointer(&draft->draft_folder, g_free);
    g_free(draft->path);
    draft->path = g_build_filename(folder, FILES_NAME, NULL);
    draft->id = *id;
    store_mark_tree_verified(store, id);
    return true;
}

char *tree_dup_host_path(const Tree *tree, const char *path)
{
    return g_strconcat(tree->path, "/", path, NULL);
}

bool tree_is_whiteout(const struct stat *status)
{
    return (S_ISCHR(status->st_mode) && status->st_rdev == 0) ||
           status->st_mode == PLAIN_WHITEOUT_MODE;
}

bool tree_is_opaque(const Tree *tree, const char *directory)
{
    g_autofree char *path = tree_dup_host_path(tree, directory);
    char value;
    ssize_t length = lgetxattr(path, OPAQUE_XATTR, &value, 1);
    if (length >= 0 || errno != ENOTSUP)
        return length == 1 && value == 'y';
    g_autofree char *marker = g_build_filename(path, OPAQUE_MARKER, NULL);
    struct stat status;
    return lstat(marker, &status) == 0 && tree_is_whiteout(&status);
}
