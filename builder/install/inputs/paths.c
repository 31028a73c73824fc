/* Wheels and projects in the build context. */
#include "builder/install/inputs/record.h"

#include <errno.h>
#include <string.h>

#include "builder/store/context.h"
#include "support/file.h"
#include "support/owner.h"
#include "support/root.h"
#include "support/text.h"

static bool has_file(int context, const char *path, const char *suffix)
{
    g_autofree char *full = g_strconcat(path, suffix, NULL);
    return faccessat(context, full, F_OK, 0) == 0;
}

static bool is_by_product(int context, const Entry *entry)
{
    const char *path = entry->path;
    if (g_str_has_suffix(path, ".lock")) {
        g_autofree char *stem = g_strndup(path, strlen(path) - strlen(".lock"));
        return has_file(context, stem, ".yaml") || has_file(context, stem, ".yml");
    }
    return entry->kind == ENTRY_DIRECTORY &&
           (g_str_equal(root_get_leaf(path), "__pycache__") ||
            has_file(context, path, "/pyvenv.cfg") || has_file(context, path, "/conda-meta") ||
            has_file(context, path, "/oci-layout"));
}

/* Whatever the umask under which the files were checked out. */
static mode_t plain_mode(const Entry *entry)
{
    return entry->kind == ENTRY_DIRECTORY || entry->mode & S_IXUSR ? 0755 : 0644;
}

static bool hash_entry(Hasher *hasher, const Entry *entry, int dir, const char *path,
                       GError **error)
{
    bool regular = entry->kind == ENTRY_FILE;
    g_autofree char *header =
        g_strdup_printf("%d %o %ju %s -> %s", entry->kind, plain_mode(entry),
                        regular ? (uintmax_t)entry->size : 0, entry->path, entry->link ?: "");
    hasher_add(hasher, header, strlen(header) + 1);
    if (!regular)
        return true;

    auto_fd int fd = file_open(dir, path, O_RDONLY | O_NOFOLLOW, error);
    if (fd < 0)
        return false;
    char buffer[64 * 1024];
    ssize_t count;
    while ((count = TEMP_FAILURE_RETRY(read(fd, buffer, sizeof buffer))) > 0)
        hasher_add(hasher, buffer, (size_t)count);
    return count == 0 || error_errno(error, "cannot read '%s'", entry->path);
}

static bool copy_file(int context, const char *path, const char *copy, GError **error)
{
    auto_fd int from = file_open(context, path, O_RDONLY | O_NOFOLLOW, error);
    if (from < 0)
        return false;
    auto_fd int to = file_open(AT_FDCWD, copy, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, error);
    return to >= 0 && fd_copy(from, to, path, error);
}

static bool make_folder(const char *path, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    if (access(path, F_OK) == 0)
        return true;
    return make_folder(parent, error) && ((mkdir(path, 0) == 0 && chmod(path, 0755) == 0) ||
                                          error_errno(error, "cannot create '%s'", path));
}

static bool copy_entry(int context, const Entry *entry, const char *copy, const Account *owner,
                       GError **error)
{
    g_autofree char *parent = g_path_get_dirname(copy);
    if (!make_folder(entry->kind == ENTRY_DIRECTORY ? copy : parent, error))
        return false;
    if (entry->kind == ENTRY_SYMLINK)
        return symlink(entry->link, copy) == 0 || errno == EEXIST ||
               error_errno(error, "cannot copy '%s'", entry->path);
    if (entry->kind == ENTRY_FILE && !copy_file(context, entry->path, copy, error))
        return false;
    if (chmod(copy, plain_mode(entry)) < 0)
        return error_errno(error, "cannot copy '%s'", entry->path);
    return owner_set(copy, owner->uid, owner->gid, error);
}

/* `entries` are those that went into `digest`. */
static bool examine(Inputs *inputs, const Context *context, const char *path,
                    const GPtrArray *entries, const Digest *digest, GError **error)
{
    Suspects *suspects = inputs->sources.suspects;
    if (!suspects)
        return true;
    inputs_record(inputs, "secret files", path,
                  json_integer(suspects_add_secret_files(suspects, context, entries)));
    return suspects_add_files(suspects, &(SuspectFiles){ context, entries, digest }, error);
}

/* With `to`, it is the copy that is hashed, so the record is of what the step really gets. */
static bool read_path(Inputs *inputs, const char *path, const char *to, const Account *owner,
                      Digest *digest, GError **error)
{
    const InputSources *sources = &inputs->sources;
    g_autoptr(Context) context =
        context_open_for(sources->context_dir, sources->recipe_file, sources->store, error);
    g_autoptr(GPtrArray) visible = context ? context_match(context, path, error) : NULL;
    g_autoptr(GPtrArray) entries = visible ? context_scan(context, path, error) : NULL;
    if (!entries)
        return false;
    int top = context_get_tree(context)->fd;
    g_autoptr(Hasher) hasher = hasher_new();
    g_autoptr(GPtrArray) used = g_ptr_array_new();
    const char *skipped = NULL;
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        if (entry->kind == ENTRY_FIFO || (skipped && root_contains(skipped, entry->path)))
            continue;
        g_autofree char *copy = to ? g_canonicalize_filename(entry->path, to) : NULL;
        if (i > 0 && is_by_product(top, entry))
            skipped = entry->path;
        else if ((copy && !copy_entry(top, entry, copy, owner, error)) ||
                 !hash_entry(hasher, entry, top, copy ?: entry->path, error))
            return false;
        else
            g_ptr_array_add(used, (Entry *)entry);
    }
    *digest = hasher_finish(hasher);
    if (!examine(inputs, context, path, used, digest, error))
        return false;
    bool is_file = ((Entry *)entries->pdata[0])->kind == ENTRY_FILE;
    if (inputs_record(inputs, "paths", path, json_string(digest->text)) && is_file &&
        inputs->beyond_digest)
        inputs_add_read(inputs, path, digest);
    return true;
}

bool inputs_digest_path(Inputs *inputs, const char *path, Digest *digest, GError **error)
{
    return read_path(inputs, path, NULL, NULL, digest, error);
}

bool inputs_copy_path(Inputs *inputs, const char *path, const char *to, const Account *owner,
                      GError **error)
{
    g_autofree char *absolute = g_canonicalize_filename(to, NULL);
    return read_path(inputs, path, absolute, owner, &(Digest){ 0 }, error);
}
