#include "builder/sandbox/stack.h"

#include "builder/sandbox/mounts.h"
#include "builder/store/tree_write.h"
#include "support/file.h"
#include "support/root.h"
#include "support/text.h"

static bool is_covered(const GPtrArray *mount_points, const char *path)
{
    for (guint i = 0; i < mount_points->len; i++) {
        if (root_contains(mount_points->pdata[i], path))
            return true;
    }
    return false;
}

static bool add_mount_point(TreeWriter *writer, const Rootfs *merged, const char *path,
                            bool directory, GError **error)
{
    struct stat status;
    if (rootfs_find(merged, path, &status))
        return true;
    Entry entry = { directory ? ENTRY_DIRECTORY : ENTRY_FILE, (char *)path, .mode = 0755 };
    return tree_writer_add(writer, &entry, NULL, error);
}

static bool add_mount_points(Tree *points, const Rootfs *merged, Launch *launch, GError **error)
{
    g_autoptr(TreeWriter) writer = tree_writer_new(points);
    g_autoptr(GPtrArray) covered = g_ptr_array_new();
    for (const char *const *path = STRINGS(SYSTEM_MOUNT_POINTS); *path; path++) {
        /* Whatever the image has here is hidden, so that a link cannot redirect the mount. */
        Entry entry = { ENTRY_DIRECTORY, (char *)*path, .mode = 0755 };
        if (!tree_writer_add(writer, &entry, NULL, error))
            return false;
        g_ptr_array_add(covered, (char *)*path);
    }
    for (guint i = 0; i < launch->mounts->len; i++) {
        LaunchMount *mount = launch->mounts->pdata[i];
        g_autofree char *plain = g_canonicalize_filename(mount->target, "/");
        g_autofree char *target =
            is_covered(covered, plain + 1) ? g_strdup(plain) : rootfs_resolve(merged, plain, error);
        if (!target)
            return false;
        text_assign(&mount->target, target + 1);
        bool directory = !*mount->source || g_file_test(mount->source, G_FILE_TEST_IS_DIR);
        if (!is_covered(covered, mount->target) &&
            !add_mount_point(writer, merged, mount->target, directory, error))
            return false;
        g_ptr_array_add(covered, mount->target);
    }
    return tree_writer_finish(writer, merged, error);
}

Rootfs *stack_add_mount_points(const Store *store, const Rootfs *below, Tree *draft, Launch *launch,
                               GError **error)
{
    g_autoptr(Rootfs) merged = rootfs_extend(below, draft);
    g_autoptr(Tree) points = tree_draft_new(store, error);
    if (!points || !add_mount_points(points, merged, launch, error))
        return NULL;
    return rootfs_extend(below, points);
}

#define MOST_LOWER_TREES 500 /* the kernel's limit */

/* Mount options must fit in one page, so each tree goes by a short link. */
static bool link_trees(const Launch *launch, const GPtrArray *lower, const Tree *draft,
                       GString *options, GError **error)
{
    auto_fd int folder = file_open(AT_FDCWD, launch->folder, O_PATH | O_DIRECTORY, error);
    if (folder < 0)
        return false;
    if (mkdir(launch->root, 0700) < 0 || mkdirat(folder, "work", 0700) < 0 ||
        symlinkat(draft->path, folder, "upper") < 0)
        return error_errno(error, "cannot prepare '%s'", launch->folder);
    g_string_append(options, "upperdir=upper,workdir=work,lowerdir=");
    for (guint i = 0; i < lower->len; i++) {
        g_autofree char *name = g_strdup_printf("%u", i);
        if (symlinkat(((Tree *)lower->pdata[i])->path, folder, name) < 0)
            return error_errno(error, "cannot prepare '%s'", launch->folder);
        g_string_append_printf(options, "%s%s", i ? ":" : "", name);
    }
    return true;
}

bool stack_prepare_overlay(const Rootfs *below, const Tree *draft, Launch *launch, GError **error)
{
    g_autoptr(GPtrArray) lower = rootfs_dup_visible_trees(below);
    if (lower->len > MOST_LOWER_TREES) {
        error_set(error, ERROR_FAILED, "the image has %u layers, and overlayfs can stack only %d",
                  lower->len - 1, MOST_LOWER_TREES - 1);
        return error_hint(error, "--snapshotter copy has no such limit");
    }
    launch->root = g_build_filename(launch->folder, "root", NULL);
    /* Without "volatile", every fsync and the unmount would wait for the disk. */
    g_autoptr(GString) options = g_string_new("userxattr,volatile,index=off,");
    if (!link_trees(launch, lower, draft, options, error))
        return false;
    launch->overlay = g_strdup(options->str);
    return true;
}
