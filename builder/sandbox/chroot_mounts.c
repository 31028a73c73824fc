#include "builder/sandbox/chroot_mounts.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "builder/sandbox/caller.h"
#include "builder/sandbox/mount_copy.h"
#include "builder/sandbox/mounts.h"
#include "support/file.h"
#include "support/root.h"
#include "support/text.h"

typedef struct {
    char *target;
    char *place;  /* the same, on the host */
    char *aside;  /* where what it hides is kept meanwhile */
    char *origin; /* where it was moved from, if it was */
    LoanCopy *copy;
    int fd; /* follows it, wherever the command puts it */
} Loan;

struct Loans {
    const Store *store;
    const Launch *launch;
    int root;
    GPtrArray *placed; /* of Loan */
    GPtrArray *targets;
};

static void loan_free(void *item)
{
    Loan *loan = item;
    g_free(loan->target);
    g_free(loan->place);
    g_free(loan->aside);
    g_free(loan->origin);
    loan_copy_free(loan->copy);
    fd_clear(&loan->fd);
    g_free(loan);
}

static bool make_folder(const char *path, mode_t mode, GError **error)
{
    return (mkdir(path, 0) == 0 && chmod(path, mode) == 0) ||
           error_errno(error, "cannot create '%s'", path);
}

/* Where devices cannot be made, or do not work on this disk, the relay opens the host's. */
static bool make_device(const Loans *loans, const char *source, const char *place, GError **error)
{
    struct stat status;
    if (stat(source, &status) == 0 && mknod(place, S_IFCHR, status.st_rdev) == 0 &&
        chmod(place, status.st_mode & 0777) == 0)
        return true;
    if (loans->launch->interception & INTERCEPT_RELAY)
        return file_write(AT_FDCWD, place, "", 0, 0666, error);
    error_errno(error, "cannot create the device '%s'", source);
    return error_hint(error, "before Linux 5.9, a chroot needs CAP_MKNOD");
}

static bool furnish_dev(const Loans *loans, GError **error)
{
    const char *root = loans->launch->root;
    for (const char *const *device = STRINGS(SYSTEM_DEVICES); *device; device++) {
        g_autofree char *place = g_strconcat(root, *device, NULL);
        if (!make_device(loans, *device, place, error))
            return false;
    }
    g_autofree char *memory = g_strconcat(root, "/dev/shm", NULL);
    g_autofree char *terminals = g_strconcat(root, "/dev/pts", NULL);
    return make_folder(memory, 01777, error) && make_folder(terminals, 0755, error) &&
           device_links_make(loans->root, error);
}

/* A source may lie in a folder that has been moved already. */
static char *locate_source(const Loans *loans, const char *source)
{
    for (guint i = 0; i < loans->placed->len; i++) {
        const Loan *loan = loans->placed->pdata[i];
        if (loan->origin && root_contains(loan->origin, source))
            return g_strconcat(loan->place, source + strlen(loan->origin), NULL);
    }
    return g_strdup(source);
}

static bool is_own_scratch(const Loans *loans, const char *source)
{
    return root_contains(store_get_temp_dir(loans->store), source);
}

static bool put(const Loans *loans, Loan *loan, const LaunchMount *mount, const char *source,
                GError **error)
{
    if (!*source)
        return make_folder(loan->place, 01777, error);
    if (launch_mount_is_device(mount))
        return make_device(loans, source, loan->place, error);
    if (!is_own_scratch(loans, mount->source))
        return (loan->copy = loan_copy_new(source, loan->place, mount->writable, error)) != NULL;
    if (rename(source, loan->place) < 0)
        return error_errno(error, "cannot move '%s'", source);
    loan->origin = g_strdup(source);
    return true;
}

static bool place(Loans *loans, const LaunchMount *mount, GError **error)
{
    g_autofree char *target = root_resolve(loans->root, mount->target, error);
    if (!target)
        return false;
    g_autofree char *path = g_build_filename(loans->launch->root, target, NULL);
    g_autofree char *source = locate_source(loans, mount->source);
    if (g_str_equal(source, path))
        return true;
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *aside = g_strdup_printf("%s/%u", loans->launch->folder, loans->placed->len);
    if (!*target || !directory_make(parent, NULL) || (rename(path, aside) < 0 && errno != ENOENT))
        return error_set(error, ERROR_FAILED, "cannot make room for it");

    Loan *loan = g_new(Loan, 1);
    *loan = (Loan){ g_strdup(target), g_strdup(path), g_strdup(aside), .fd = -1 };
    g_ptr_array_add(loans->placed, loan);
    g_ptr_array_add(loans->targets, g_strdup(target));
    return put(loans, loan, mount, source, error) &&
           (loan->fd = file_open(AT_FDCWD, path, O_PATH | O_NOFOLLOW, error)) >= 0;
}

Loans *loans_place(const Store *store, const Launch *launch, GError **error)
{
    g_autoptr(Loans) loans = g_new(Loans, 1);
    *loans = (Loans){ store, launch, file_open(AT_FDCWD, launch->root, O_PATH, error),
                      g_ptr_array_new_with_free_func(loan_free), text_array_new() };
    if (loans->root < 0)
        return NULL;
    for (const char *const *path = STRINGS(SYSTEM_MOUNT_POINTS); *path; path++) {
        if (!place(loans, &(LaunchMount){ "", (char *)*path }, error))
            return NULL;
    }
    if (!furnish_dev(loans, error))
        return NULL;
    for (guint i = 0; i < launch->mounts->len; i++) {
        const LaunchMount *mount = launch->mounts->pdata[i];
        if (!place(loans, mount, error)) {
            error_wrap(error, "cannot lend '/%s' to a chroot", mount->target);
            return NULL;
        }
    }
    return g_steal_pointer(&loans);
}

const GPtrArray *loans_get_targets(const Loans *loans)
{
    return loans->targets;
}

/* The command may have put a link in place of a parent, which from here would lead to the host. */
static bool is_reachable(const Loans *loans, const Loan *loan)
{
    g_autofree char *parent = root_dup_parent(loan->target);
    g_autofree char *resolved = root_resolve(loans->root, parent, NULL);
    return g_strcmp0(parent, resolved) == 0;
}

static bool is_in_place(const Loans *loans, const Loan *loan)
{
    struct stat lent, found;
    return is_reachable(loans, loan) && fstat(loan->fd, &lent) == 0 &&
           lstat(loan->place, &found) == 0 && lent.st_ino == found.st_ino;
}

/* Whether it is in the root at all: not deleted, nor set aside for a later loan. */
static bool is_in_root(const Loans *loans, const Loan *loan)
{
    struct stat status;
    g_autofree char *path = root_read_link(AT_FDCWD, fd_path(loan->fd).text);
    return fstat(loan->fd, &status) == 0 && status.st_nlink && !S_ISSOCK(status.st_mode) &&
           (!path || root_contains(loans->launch->root, path));
}

bool loans_check(const Loans *loans, GError **error)
{
    for (guint i = 0; i < loans->placed->len; i++) {
        const Loan *loan = loans->placed->pdata[i];
        if (!is_in_place(loans, loan) && is_in_root(loans, loan))
            return error_set(error, ERROR_FAILED, "the command moved '/%s', which is only lent",
                             loan->target);
    }
    return true;
}

static bool take_out(const Loans *loans, Loan *loan, bool carry_back, GError **error)
{
    bool in_place = is_in_place(loans, loan);
    fd_clear(&loan->fd);
    if (!is_reachable(loans, loan))
        return true;
    if (in_place && loan->origin && rename(loan->place, loan->origin) < 0)
        return error_errno(error, "cannot take back '/%s'", loan->target);
    if (in_place && carry_back && loan->copy &&
        !loan_copy_carry_back(loan->copy, loans->store, error))
        return false;
    if (!path_remove(loans->root, loan->target, error))
        return false;
    /* If this fails, the workspace's next update mends it. */
    (void)rename(loan->aside, loan->place);
    return true;
}

static bool take_out_last(Loans *loans, bool carry_back, GError **error)
{
    guint last = loans->placed->len - 1;
    bool taken = take_out(loans, loans->placed->pdata[last], carry_back, error);
    g_ptr_array_remove_index(loans->placed, last);
    return taken;
}

bool loans_return(Loans *loans, GError **error)
{
    while (loans->placed->len) {
        if (!take_out_last(loans, true, error))
            return false;
    }
    return true;
}

void loans_free(Loans *loans)
{
    if (!loans)
        return;
    while (loans->placed->len)
        take_out_last(loans, false, NULL);
    g_ptr_array_unref(loans->placed);
    g_ptr_array_unref(loans->targets);
    fd_clear(&loans->root);
    g_free(loans);
}
