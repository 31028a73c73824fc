#include "builder/steps/any_uid.h"

#include "builder/inventory/uid_access.h"
#include "builder/steps/configure.h"
#include "builder/store/account.h"
#include "builder/store/tree_scan.h"
#include "builder/store/tree_write.h"
#include "image/config.h"
#include "support/file.h"
#include "support/text.h"

#define MOST_COPIED_BYTES (16 * MIB) /* for each writable path */
#define DEFAULT_NAME "user"

typedef struct {
    WorkingImage *working;
    GStrv writable;

    /* These are set once the step runs. */
    const Rootfs *below;
    const Inventory *inventory;
    const Account *account; /* the image's own user */
    TreeWriter *writer;
    GHashTable *written; /* of InventoryFile */
} AnyUid;

static Entry *read_entry(const AnyUid *step, const InventoryFile *file, GError **error)
{
    struct stat status;
    const Tree *tree = rootfs_find(step->below, file->path + 1, &status);
    if (!tree)
        error_set(error, ERROR_FAILED, "'%s' has vanished", file->path);
    return tree ? tree_read_entry(tree, file->path + 1, error) : NULL;
}

/* The image's own user may have had its rights through the group that this replaces. */
static void share_with_group_0(const AnyUid *step, Entry *entry)
{
    entry->uid = step->account->uid ?: entry->uid;
    entry->gid = 0;
    entry->mode |= entry->kind == ENTRY_DIRECTORY || (entry->mode & S_IXUSR) ? 0770 : 0660;
}

static bool make_writable(const AnyUid *step, const InventoryFile *file, GError **error)
{
    bool is_folder = file->kind == ENTRY_DIRECTORY;
    if (unknown_uid_may(file, R_OK | W_OK | (is_folder ? X_OK : 0)) ||
        !g_hash_table_add(step->written, (void *)file))
        return true;
    g_autoptr(Entry) entry = read_entry(step, file, error);
    auto_fd int fd = entry && !is_folder ? rootfs_open(step->below, file->path, error) : -1;
    if (!entry || (!is_folder && fd < 0))
        return false;
    share_with_group_0(step, entry);
    g_autoptr(Source) content = is_folder ? NULL : source_fd_new(fd, file->path);
    return tree_writer_add(step->writer, entry, content, error);
}

/* conda takes an environment or a cache for read-only unless it can append to these. */
static bool is_conda_probe(const InventoryFile *file)
{
    return g_str_has_suffix(file->path, "/conda-meta/history") ||
           g_str_has_suffix(file->path, "/pkgs/urls.txt");
}

static bool open_all_below(const AnyUid *step, const InventoryFile *file, bool with_files,
                           GError **error)
{
    /* A program that changes its user's ID must not become anyone's to edit. */
    if (file->kind == ENTRY_FILE && !(file->mode & (S_ISUID | S_ISGID)))
        return !(with_files || is_conda_probe(file)) || make_writable(step, file, error);
    if (file->kind != ENTRY_DIRECTORY)
        return true;
    for (guint i = 0; i < file->children->len; i++) {
        if (!open_all_below(step, file->children->pdata[i], with_files, error))
            return false;
    }
    return make_writable(step, file, error);
}

/* Unlike inventory_file_sum_sizes(), by names: each hard link would become a copy. */
static uint64_t count_bytes_to_copy(const InventoryFile *file)
{
    uint64_t size = unknown_uid_may(file, R_OK | W_OK) ? 0 : file->size;
    for (guint i = 0; file->children && i < file->children->len; i++)
        size += count_bytes_to_copy(file->children->pdata[i]);
    return size;
}

static bool make_folder(const AnyUid *step, const char *path, GError **error)
{
    Entry entry = { ENTRY_DIRECTORY, (char *)path + 1, .mode = 0755 };
    share_with_group_0(step, &entry);
    return tree_writer_add(step->writer, &entry, NULL, error);
}

/* `path` is free of links. Gives what is there, or else the nearest thing above it. */
static const InventoryFile *find_nearest(const Inventory *inventory, const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);
    return inventory_find(inventory, path) ?: find_nearest(inventory, parent);
}

static bool open_for_writing(const AnyUid *step, const char *path, GError **error)
{
    const InventoryFile *file = find_nearest(step->inventory, path);
    if (!path[1]) {
        error_set(error, ERROR_USAGE, "the whole image cannot be made writable");
        return error_hint(error, "list the folders that need it");
    }
    if (!g_str_equal(file->path, path))
        return file->children ? make_folder(step, path, error)
                              : error_set(error, ERROR_USAGE, "'%s' is not a folder", file->path);

    uint64_t size = count_bytes_to_copy(file);
    bool with_files = size <= MOST_COPIED_BYTES || !file->children;
    if (!with_files)
        progress_note("%s: %s of its files can be replaced or deleted, but not edited in place",
                      path, size_format(size).text);
    return open_all_below(step, file, with_files, error);
}

/* Lets anyone pass through to `file`, which may be NULL. */
static bool open_way_to(const AnyUid *step, const InventoryFile *file, GError **error)
{
    for (; (file = unknown_uid_find_closed_folder(file)); file = file->parent) {
        if (!g_hash_table_add(step->written, (void *)file))
            continue;
        g_autoptr(Entry) entry = read_entry(step, file, error);
        if (!entry)
            return false;
        entry->mode |= 0055;
        if (!tree_writer_add(step->writer, entry, NULL, error))
            return false;
    }
    return true;
}

/* `paths` are the writable ones. Adds the others that a container starts from. */
static bool open_ways(const AnyUid *step, GStrv paths, GError **error)
{
    const json_t *config = step->working->config;
    const Inventory *inventory = step->inventory;
    g_autoptr(GPtrArray) goals = unknown_uid_list_needs(inventory, config);
    for (; *paths; paths++)
        g_ptr_array_add(goals, (void *)find_nearest(inventory, *paths));
    g_auto(GStrv) search = g_strsplit(config_get_env(config, "PATH") ?: DEFAULT_PATH, ":", -1);
    for (char **folder = search; *folder; folder++)
        g_ptr_array_add(goals, (void *)inventory_find(inventory, *folder));
    for (guint i = 0; i < goals->len; i++) {
        if (!open_way_to(step, goals->pdata[i], error))
            return false;
    }
    return true;
}

/* Without a passwd entry, these two are all that tells programs who and where the user is. */
static void name_user_and_home(const AnyUid *step)
{
    json_t *config = step->working->config;
    const Account *account = step->account;
    const char *home = config_get_env(config, "HOME");
    if (!home || *home != '/' || !home[1]) {
        /* System accounts have homes such as /usr/sbin, which must stay closed. */
        const InventoryFile *listed = inventory_find(step->inventory, account->home);
        bool has_own = account->uid && listed && listed->uid == account->uid;
        config_set_env(config, "HOME", has_own ? account->home : "/home/" DEFAULT_NAME);
    }
    const char *name = config_get_env(config, "USER");
    if (!name || !*name)
        config_set_env(config, "USER",
                       account->uid && account->name ? account->name : DEFAULT_NAME);
}

static GStrv resolve_writable(const AnyUid *step, GError **error)
{
    const json_t *config = step->working->config;
    g_auto(GStrv) env = config_dup_env(config);
    g_auto(GStrv) given = g_strdupv(step->writable);
    g_auto(GStrv) paths = NULL;
    strv_append(&given, "$HOME");
    for (char **text = given; *text; text++) {
        g_autofree char *absolute = configure_resolve_path(config, *text, env, error);
        g_autofree char *path = absolute ? rootfs_resolve(step->below, absolute, error) : NULL;
        if (!path)
            return NULL;
        strv_append(&paths, path);
    }
    return g_steal_pointer(&paths);
}

static bool open_image(const Rootfs *below, Tree *draft, void *context, GError **error)
{
    AnyUid *step = context;
    json_t *config = step->working->config;
    g_autoptr(Account) account = account_lookup(below, config_get_text(config, "User"), error);
    if (!account || !(step->inventory = working_image_get_inventory(step->working, error)))
        return false;
    g_autoptr(TreeWriter) writer = step->writer = tree_writer_new(draft);
    g_autoptr(GHashTable) written = step->written = g_hash_table_new(NULL, NULL);
    step->below = below;
    step->account = account;

    name_user_and_home(step);
    g_auto(GStrv) paths = resolve_writable(step, error);
    for (char **path = paths; path && *path; path++) {
        if (!open_for_writing(step, *path, error))
            return false;
    }
    return paths && open_ways(step, paths, error) && tree_writer_finish(writer, below, error);
}

bool any_uid_apply(WorkingImage *working, GStrv writable, GError **error)
{
    const json_t *config = working->config;
    json_auto_t *inputs = json_pack("[s, o, O?, O?, O?, O?]", "any-uid",
                                    json_from_strv((const char *const *)writable),
                                    config_get(config, "User"), config_get(config, "WorkingDir"),
                                    config_get(config, "Entrypoint"), config_get(config, "Cmd"));
    progress_step("any-uid");
    return working_image_apply_lazily(working, "any-uid", inputs, open_image,
                                      &(AnyUid){ working, writable }, error);
}
