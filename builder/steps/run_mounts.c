#include "builder/steps/run_mounts.h"

#include <stdio.h>

#include "builder/steps/secrets.h"
#include "support/file.h"
#include "support/owner.h"
#include "support/text.h"

#define COPY_NAME "mounted"

typedef struct {
    const RunMount *wanted;
    CopyRequest request; /* what a bind mount shows, or a cache starts with */
    Copy *copy;
    Digest content; /* of the copy */
    Tree *files;
    char *host_path;
} Slot;

struct RunMounts {
    const Store *store;
    WorkingImage *working;
    StepSecrets credentials;
    GArray *slots;
    /* While it runs. */
    TempDir *folder;
    GPtrArray *secrets;
    GStrv env;
};

static void slot_clear(void *item)
{
    Slot *slot = item;
    copy_free(slot->copy);
    copy_request_clear(&slot->request);
    tree_unref(slot->files);
    g_free(slot->host_path);
}

void run_mounts_free(RunMounts *mounts)
{
    if (!mounts)
        return;
    g_array_unref(mounts->slots);
    temp_dir_free(mounts->folder);
    g_ptr_array_unref(mounts->secrets);
    g_strfreev(mounts->env);
    g_free(mounts);
}

static Secret *find_secret(StepSecrets credentials, const RunMount *mount, GError **error)
{
    g_autoptr(GPtrArray) found =
        secrets_select(credentials.secrets, (char *[]){ mount->id, NULL }, error);
    return found ? found->pdata[0] : NULL;
}

/* Leaves `*socket` NULL if there is no such agent and none is required. */
static bool find_agent(StepSecrets credentials, const RunMount *mount, const char **socket,
                       GError **error)
{
    *socket = g_environ_getenv(credentials.ssh_agents, mount->id);
    if (credentials.ssh_agents &&
        g_strv_contains((const char *const *)credentials.ssh_agents, mount->id))
        *socket = g_getenv("SSH_AUTH_SOCK") ?: "$SSH_AUTH_SOCK";
    struct stat status;
    if (*socket ? stat(*socket, &status) == 0 && S_ISSOCK(status.st_mode) : !mount->required)
        return true;
    if (*socket)
        error_set(error, ERROR_USAGE, "'%s' is not the socket of an SSH agent", *socket);
    else
        error_set(error, ERROR_USAGE, "it needs the SSH agent '%s'", mount->id);
    return error_hint(error, "start ssh-agent, run ssh-add, and pass --ssh %s", mount->id);
}

bool run_mounts_check(const GPtrArray *wanted, StepSecrets credentials, GError **error)
{
    for (guint i = 0; i < wanted->len; i++) {
        const RunMount *mount = wanted->pdata[i];
        const char *socket;
        if ((mount->kind == MOUNT_SECRET && mount->required &&
             !find_secret(credentials, mount, error)) ||
            (mount->kind == MOUNT_SSH && !find_agent(credentials, mount, &socket, error)))
            return false;
    }
    return true;
}

/* A bind mount is a copy, which leaves out what .dockerignore lists and may be written to. */
static json_t *gather_files(Slot *slot, const Supply *supply, GError **error)
{
    const RunMount *wanted = slot->wanted;
    copy_request_add(&slot->request, SOURCE_PATH, wanted->source ?: "/");
    slot->request.destination = g_strdup(COPY_NAME);
    slot->request.from = (FileOrigin){ wanted->from.stage, g_strdup(wanted->from.folder) };
    slot->copy = copy_gather(
        &(CopyStep){ &slot->request, supply, .workdir = "/", .is_for_mount = true }, error);
    json_t *description = slot->copy ? copy_describe(slot->copy, error) : NULL;
    if (description)
        slot->content = digest_of_json(description);
    return description;
}

/* A command may do something else when an optional secret or agent is missing. */
static bool is_given(StepSecrets credentials, const RunMount *mount)
{
    const char *socket = NULL;
    if (mount->kind == MOUNT_SSH)
        find_agent(credentials, mount, &socket, NULL);
    return socket || (mount->kind == MOUNT_SECRET && find_secret(credentials, mount, NULL));
}

RunMounts *run_mounts_gather(const GPtrArray *wanted, const Supply *supply, StepSecrets credentials,
                             json_t *inputs, GError **error)
{
    g_autoptr(RunMounts) mounts = g_new0(RunMounts, 1);
    *mounts = (RunMounts){ supply->host->store, supply->own, credentials,
                           g_array_new(FALSE, TRUE, sizeof(Slot)), .secrets = g_ptr_array_new() };
    g_array_set_clear_func(mounts->slots, slot_clear);
    g_array_set_size(mounts->slots, wanted->len);
    for (guint i = 0; i < wanted->len; i++) {
        Slot *slot = &g_array_index(mounts->slots, Slot, i);
        const RunMount *mount = slot->wanted = wanted->pdata[i];
        bool has_files = mount->kind == MOUNT_BIND || mount->from.stage || mount->from.folder;
        json_t *files = has_files ? gather_files(slot, supply, error) : json_null();
        if (!files)
            return NULL;
        json_array_append_new(inputs, json_pack("[i, o, o, o, o, b, i, i, i, I, o, b]", mount->kind,
                                                json_text(mount->target), json_text(mount->source),
                                                json_text(mount->id), json_text(mount->variable),
                                                mount->writable, mount->mode, mount->uid,
                                                mount->gid, (json_int_t)mount->size, files,
                                                is_given(credentials, mount)));
    }
    return g_steal_pointer(&mounts);
}

static bool mount_files(const RunMounts *mounts, Slot *slot, GError **error)
{
    g_autoptr(Rootfs) nothing = rootfs_new();
    if (!(slot->files = tree_draft_new(mounts->store, error)))
        return false;
    slot->host_path = tree_dup_host_path(slot->files, COPY_NAME);
    if (!copy_write(slot->copy, nothing, slot->files, error))
        return false;
    copy_confirm(slot->copy, mounts->working);
    return true;
}

static bool set_access(const char *path, const RunMount *wanted, GError **error)
{
    return owner_set(path, wanted->uid, wanted->gid, error) &&
           (chmod(path, wanted->mode) == 0 || error_errno(error, "cannot change '%s'", path));
}

/* The files are moved into place only once they are complete. */
static bool seed_cache(const RunMounts *mounts, Slot *slot, const char *home, GError **error)
{
    g_autoptr(Rootfs) nothing = rootfs_new();
    g_autoptr(TempDir) folder = temp_dir_new(home, error);
    g_autoptr(Tree) draft = folder ? tree_wrap(folder, error) : NULL;
    if (!draft || !copy_write(slot->copy, nothing, draft, error))
        return false;
    if (copy_confirm(slot->copy, mounts->working))
        return renameat(draft->fd, COPY_NAME, AT_FDCWD, slot->host_path) == 0 ||
               error_errno(error, "cannot write '%s'", slot->host_path);
    /* The cache is named after other files than these, so this step gets a copy of its own. */
    g_clear_pointer(&slot->host_path, g_free);
    return mount_files(mounts, slot, error);
}

static bool mount_cache(const RunMounts *mounts, Slot *slot, GError **error)
{
    const RunMount *wanted = slot->wanted;
    json_auto_t *identity = json_pack("[o, i, i, i, s]", json_text(wanted->id), wanted->mode,
                                      wanted->uid, wanted->gid, slot->content.text);
    Digest key = digest_of_json(identity);
    g_autofree char *name = g_strconcat("mount-", digest_get_hex(&key), NULL);
    if (mounts->working->no_cache && !store_renew_cache_dir(mounts->store, name, error))
        return false;
    g_autofree char *home = store_dup_cache_dir(mounts->store, name, error);
    if (!home)
        return false;
    slot->host_path = g_build_filename(home, slot->copy ? COPY_NAME : NULL, NULL);
    if (!slot->copy)
        return set_access(home, wanted, error);
    auto_fd int lock = store_lock_key(mounts->store, &key, error);
    return lock >= 0 &&
           (access(slot->host_path, F_OK) == 0 || seed_cache(mounts, slot, home, error));
}

static bool mount_file(const RunMounts *mounts, Slot *slot, const void *data, size_t length,
                       GError **error)
{
    slot->host_path = g_strdup_printf("%s/%td", mounts->folder, slot - (Slot *)mounts->slots->data);
    return file_write(AT_FDCWD, slot->host_path, data, length, 0600, error) &&
           set_access(slot->host_path, slot->wanted, error);
}

static bool mount_secret(RunMounts *mounts, Slot *slot, GError **error)
{
    Secret *secret = find_secret(mounts->credentials, slot->wanted, NULL);
    if (!secret)
        return true;
    g_ptr_array_add(mounts->secrets, secret);
    gsize length;
    const char *data = g_bytes_get_data(secret->value, &length) ?: "";
    g_autofree char *text = g_strndup(data, length);
    if (slot->wanted->variable)
        mounts->env = g_environ_setenv(mounts->env, slot->wanted->variable, text, TRUE);
    return !slot->wanted->target || mount_file(mounts, slot, data, length, error);
}

static bool mount_agent(RunMounts *mounts, Slot *slot, GError **error)
{
    const char *socket;
    if (!find_agent(mounts->credentials, slot->wanted, &socket, error))
        return false;
    slot->host_path = g_strdup(socket);
    if (socket)
        mounts->env = g_environ_setenv(mounts->env, "SSH_AUTH_SOCK", slot->wanted->target, FALSE);
    return true;
}

static bool fill_slot(RunMounts *mounts, Slot *slot, GError **error)
{
    switch (slot->wanted->kind) {
    case MOUNT_BIND:
        return mount_files(mounts, slot, error);
    case MOUNT_CACHE:
        return mount_cache(mounts, slot, error);
    case MOUNT_SECRET:
        return mount_secret(mounts, slot, error);
    case MOUNT_SSH:
        return mount_agent(mounts, slot, error);
    case MOUNT_SCRIPT:
        return mount_file(mounts, slot, slot->wanted->source, strlen(slot->wanted->source), error);
    default:
        return true;
    }
}

static void close_lock(void *fd)
{
    fd_clear(fd);
}

/* In one order everywhere, so that two builds never wait for each other. */
static bool lock_caches(const RunMounts *mounts, GArray *locks, GError **error)
{
    g_autoptr(GPtrArray) ids = text_array_new();
    for (guint i = 0; i < mounts->slots->len; i++) {
        const RunMount *wanted = g_array_index(mounts->slots, Slot, i).wanted;
        if (wanted->exclusive)
            text_array_add_once(ids, wanted->id);
    }
    text_array_sort(ids);
    for (guint i = 0; i < ids->len; i++) {
        Digest key = digest_of_data(ids->pdata[i], strlen(ids->pdata[i]));
        int lock = store_lock_key(mounts->store, &key, error);
        if (lock < 0)
            return false;
        g_array_append_val(locks, lock);
    }
    return true;
}

/* A mount inside another must come after it. */
static int outer_first(const void *a, const void *b)
{
    return strcmp(((const Mount *)a)->target, ((const Mount *)b)->target);
}

bool run_mounts_run(RunMounts *mounts, Sandbox sandbox, Command command, GError **error)
{
    g_autoptr(GArray) locks = g_array_new(FALSE, FALSE, sizeof(int));
    g_array_set_clear_func(locks, close_lock);
    if (!lock_caches(mounts, locks, error) ||
        !(mounts->folder = temp_dir_new(store_get_temp_dir(mounts->store), error)))
        return false;
    g_autoptr(GArray) list = g_array_new(TRUE, TRUE, sizeof(Mount));
    for (guint i = 0; i < mounts->slots->len; i++) {
        Slot *slot = &g_array_index(mounts->slots, Slot, i);
        if (!fill_slot(mounts, slot, error))
            return false;
        Mount mount = { slot->host_path, slot->wanted->target, slot->wanted->writable,
                        slot->wanted->size };
        if (mount.source || slot->wanted->kind == MOUNT_TMPFS)
            g_array_append_val(list, mount);
    }
    g_array_sort(list, outer_first);
    command.mounts = (Mount *)list->data;
    g_auto(GStrv) env = NULL;
    env_overlay(&env, command.env);
    env_overlay(&env, (const char *const *)mounts->env);
    command.env = (const char *const *)env;
    if (mounts->secrets->len) {
        sandbox.secrets = mounts->secrets;
        sandbox.only_masks_secrets = true;
    }
    return sandbox_run(&sandbox, &command, error);
}
