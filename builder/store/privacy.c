#include "builder/store/privacy.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include "support/file.h"
#include "support/file_draft.h"
#include "support/text.h"

/* The trees and the cache are always for their owner alone. */
#define CONTENT_FOLDERS "blobs", "records", "tags", "locks"

bool private_folder_make(const char *path, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    return directory_make(parent, error) && (mkdir(path, 0700) == 0 || directory_make(path, error));
}

static bool is_set_up_for_group(const char *dir)
{
    struct stat status;
    return stat(dir, &status) == 0 && status.st_mode & S_IWGRP &&
           (status.st_mode & S_ISGID || getxattr(dir, "system.posix_acl_access", NULL, 0) > 0);
}

static bool withdraw_access(const char *path, mode_t rights)
{
    struct stat status;
    return stat(path, &status) == 0 &&
           (!(status.st_mode & rights) || chmod(path, status.st_mode & 07777 & ~rights) == 0);
}

static bool holds_only_a_store(const char *dir)
{
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, dir, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        if (!g_str_has_prefix(names->pdata[i], FILE_DRAFT_PREFIX) &&
            !g_strv_contains(STRINGS(CONTENT_FOLDERS, "trees", "cache", "format", "lock"),
                             names->pdata[i]))
            return false;
    }
    return names != NULL;
}

bool privacy_close_store(const char *dir)
{
    mode_t rights = is_set_up_for_group(dir) ? S_IRWXO : S_IRWXG | S_IRWXO;
    bool closed = true;
    for (const char *const *name = STRINGS(CONTENT_FOLDERS); *name; name++) {
        g_autofree char *path = g_build_filename(dir, *name, NULL);
        (void)mkdir(path, 0777 & ~rights);
        closed = withdraw_access(path, rights) && closed;
    }
    /* The store may lie in a folder with other uses, or in a volume that is not the user's. */
    struct stat status;
    if (stat(dir, &status) == 0 && !(status.st_mode & S_ISVTX) && holds_only_a_store(dir))
        withdraw_access(dir, rights);
    return closed;
}
