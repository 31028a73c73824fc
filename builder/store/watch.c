#include "builder/store/watch.h"

#include "support/file.h"
#include "support/root.h"

/* The kernel stamps files with a clock that ticks at least every 10 ms. Lustre keeps seconds. */
#define FINE_TICK_US (20 * G_TIME_SPAN_MILLISECOND)
#define COARSE_TICK_US (G_TIME_SPAN_SECOND + FINE_TICK_US)

struct Watch {
    const Tree *tree;
    GHashTable *seen; /* path -> struct stat */
    int64_t wait_us;  /* since the last settling */
};

Watch *watch_new(const Tree *tree)
{
    Watch *watch = g_new0(Watch, 1);
    *watch = (Watch){ tree, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free) };
    return watch;
}

void watch_free(Watch *watch)
{
    if (!watch)
        return;
    g_hash_table_unref(watch->seen);
    g_free(watch);
}

void watch_add(Watch *watch, const char *path, const struct stat *status)
{
    if (g_hash_table_contains(watch->seen, path))
        return;
    g_hash_table_insert(watch->seen, g_strdup(path), g_memdup2(status, sizeof *status));
    if (S_ISDIR(status->st_mode))
        return;
    int64_t tick = status->st_ctim.tv_nsec ? FINE_TICK_US : COARSE_TICK_US;
    int64_t changed = status->st_ctim.tv_sec * G_USEC_PER_SEC + status->st_ctim.tv_nsec / 1000;
    /* A file server's clock may be ahead. */
    int64_t age = MAX(g_get_real_time() - changed, 0);
    watch->wait_us = MAX(watch->wait_us, tick - age);
}

void watch_settle(Watch *watch)
{
    if (watch->wait_us)
        g_usleep((gulong)watch->wait_us);
    watch->wait_us = 0;
}

bool status_is_unchanged(const struct stat *before, const struct stat *after)
{
    return before->st_dev == after->st_dev && before->st_ino == after->st_ino &&
           before->st_size == after->st_size && before->st_mtime == after->st_mtime &&
           before->st_ctime == after->st_ctime && before->st_ctim.tv_nsec == after->st_ctim.tv_nsec;
}

static bool report_change(const char *path, GError **error)
{
    return error_set(error, ERROR_FAILED, "'%s' changed during the build", root_at(path));
}

static bool confirm_nothing_new(const Watch *watch, const char *directory, PathFilter filter,
                                void *context, GError **error)
{
    g_autoptr(GPtrArray) names = directory_list(watch->tree->fd, root_at(directory), error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = root_join(directory, names->pdata[i]);
        struct stat status;
        if (!g_hash_table_contains(watch->seen, path) &&
            fstatat(watch->tree->fd, path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            (!filter || filter(path, &status, context)))
            return report_change(path, error);
    }
    return names != NULL;
}

bool watch_confirm(const Watch *watch, PathFilter filter, void *context, GError **error)
{
    GHashTableIter iterator;
    void *path, *value;
    g_hash_table_iter_init(&iterator, watch->seen);
    while (g_hash_table_iter_next(&iterator, &path, &value)) {
        const struct stat *before = value;
        struct stat after;
        if (fstatat(watch->tree->fd, root_at(path), &after, AT_SYMLINK_NOFOLLOW) < 0)
            return report_change(path, error);
        if (status_is_unchanged(before, &after))
            continue;
        /* A folder's times also move for files that are no part of the build. */
        if (!S_ISDIR(before->st_mode) || before->st_mode != after.st_mode)
            return report_change(path, error);
        if (!confirm_nothing_new(watch, path, filter, context, error))
            return false;
    }
    return true;
}
