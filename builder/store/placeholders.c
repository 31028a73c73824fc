#include "builder/store/placeholders.h"

#include <sys/inotify.h>

#include "builder/store/disk.h"
#include "builder/store/tree_write.h"
#include "support/file.h"
#include "support/parallel.h"

enum {
    MOST_PARTIAL_RECOVERIES = 3 /* a framework opens its libraries one failure at a time */
};

typedef struct {
    Tree *home; /* where it was made */
    Entry *entry;
    ino_t inode;
    int watch;
} Placeholder;

/* One layer, which fills all its placeholders at once. */
typedef struct {
    Descriptor *blob;
    Digest diff_id, tree;
    GPtrArray *files; /* of Placeholder */
    bool was_opened, is_wanted;
} AbsentLayer;

typedef struct {
    Tree *tree;
    char *folder;
} HeldTree;

struct Placeholders {
    GRecMutex lock; /* over the rest */
    PlaceholderUse use;
    int events;
    GPtrArray *layers; /* of AbsentLayer */
    GArray *held;      /* of HeldTree */
    unsigned recoveries;
};

static void placeholder_free(void *item)
{
    Placeholder *file = item;
    tree_unref(file->home);
    entry_free(file->entry);
    g_free(file);
}

static void absent_layer_free(void *item)
{
    AbsentLayer *layer = item;
    descriptor_free(layer->blob);
    g_ptr_array_unref(layer->files);
    g_free(layer);
}

static void held_tree_clear(void *item)
{
    tree_unref(((HeldTree *)item)->tree);
    g_free(((HeldTree *)item)->folder);
}

Placeholders *placeholders_new(void)
{
    Placeholders *self = g_new0(Placeholders, 1);
    g_rec_mutex_init(&self->lock);
    self->events = -1;
    self->layers = g_ptr_array_new_with_free_func(absent_layer_free);
    self->held = g_array_new(FALSE, FALSE, sizeof(HeldTree));
    g_array_set_clear_func(self->held, held_tree_clear);
    return self;
}

void placeholders_free(Placeholders *self)
{
    if (!self)
        return;
    fd_clear(&self->events);
    g_ptr_array_unref(self->layers);
    g_array_unref(self->held);
    g_rec_mutex_clear(&self->lock);
    g_free(self);
}

#define LOCK_STATE(self, store)                                                                    \
    Placeholders *(self) = store_get_placeholders(store);                                          \
    G_GNUC_UNUSED g_autoptr(GRecMutexLocker) locked = g_rec_mutex_locker_new(&(self)->lock)

PlaceholderUse placeholders_get_use(const Store *store)
{
    return store_get_placeholders(store)->use;
}

void placeholders_set_use(const Store *store, PlaceholderUse use)
{
    store_get_placeholders(store)->use = use;
}

static AbsentLayer *ensure_layer(Placeholders *self, const PlaceholderOrigin *origin)
{
    for (guint i = 0; i < self->layers->len; i++) {
        AbsentLayer *layer = self->layers->pdata[i];
        if (digest_equal(&layer->blob->digest, &origin->layer->digest))
            return layer;
    }
    AbsentLayer *layer = g_new0(AbsentLayer, 1);
    *layer = (AbsentLayer){ descriptor_dup(origin->layer), origin->diff_id, origin->tree,
                            g_ptr_array_new_with_free_func(placeholder_free) };
    g_ptr_array_add(self->layers, layer);
    return layer;
}

bool placeholder_add(const Store *store, Tree *draft, const Entry *entry,
                     const PlaceholderOrigin *origin, GError **error)
{
    LOCK_STATE(self, store);
    if (self->events < 0 && (self->events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0)
        return error_errno(error, "cannot watch files");
    /* It was only just written, so neither it nor a parent should be a link. */
    struct stat status;
    g_autoptr(Rootfs) alone = rootfs_of_tree(draft);
    if (!rootfs_find(alone, entry->path, &status) || !S_ISREG(status.st_mode) || status.st_size)
        return error_set(error, ERROR_DAMAGED, "'/%s' cannot be a placeholder", entry->path);
    g_autofree char *path = tree_dup_host_path(draft, entry->path);
    int watch = truncate(path, (off_t)entry->size) < 0
                    ? -1
                    : inotify_add_watch(self->events, path, IN_OPEN | IN_ONESHOT | IN_DONT_FOLLOW);
    if (watch < 0)
        return error_errno(error, "cannot make a placeholder for '/%s'", entry->path);
    Placeholder file = { tree_ref(draft), entry_dup(entry), status.st_ino, watch };
    g_ptr_array_add(ensure_layer(self, origin)->files, g_memdup2(&file, sizeof file));
    return tree_set_metadata(draft, entry->path, entry, error);
}

/* Whatever links a placeholder into another tree keeps its path. */
static bool is_in(const Placeholder *file, const Tree *tree)
{
    struct stat status;
    return fstatat(tree->fd, file->entry->path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           status.st_ino == file->inode;
}

GHashTable *placeholders_list(const Store *store, const Tree *tree)
{
    LOCK_STATE(self, store);
    GHashTable *found = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < self->layers->len; i++) {
        AbsentLayer *layer = self->layers->pdata[i];
        for (guint j = 0; j < layer->files->len; j++) {
            const Placeholder *file = layer->files->pdata[j];
            if (is_in(file, tree))
                g_hash_table_insert(found, file->entry->path, &layer->tree);
        }
    }
    return found;
}

static void note_event(const Placeholders *self, const struct inotify_event *event)
{
    for (guint i = 0; i < self->layers->len; i++) {
        AbsentLayer *layer = self->layers->pdata[i];
        layer->was_opened |= (event->mask & IN_Q_OVERFLOW) != 0;
        for (guint j = 0; event->mask & IN_OPEN && j < layer->files->len; j++)
            layer->was_opened |= ((Placeholder *)layer->files->pdata[j])->watch == event->wd;
    }
}

static const AbsentLayer *find_opened(const Placeholders *self)
{
    /* The events of a file, unlike a folder's, carry no name. */
    struct inotify_event event;
    while (self->events >= 0 && read(self->events, &event, sizeof event) == sizeof event)
        note_event(self, &event);
    for (guint i = 0; i < self->layers->len; i++) {
        if (((AbsentLayer *)self->layers->pdata[i])->was_opened)
            return self->layers->pdata[i];
    }
    return NULL;
}

bool placeholders_check(const Store *store, GError **error)
{
    LOCK_STATE(self, store);
    const AbsentLayer *opened = find_opened(self);
    return !opened || error_set(error, ERROR_FAILED, "a file of %s was needed before its download",
                                opened->blob->digest.text);
}

/* Filling */

typedef struct {
    const Store *store;
    GPtrArray *layers;
    Meter *meter;
} Filling;

static bool fill_file(const Placeholder *file, Source *content, GError **error)
{
    const char *path = file->entry->path;
    auto_fd int fd = file_open(file->home->fd, path, O_WRONLY | O_NOFOLLOW, error);
    g_autoptr(Sink) sink = sink_sparse_new(fd, path);
    return fd >= 0 && source_copy(content, sink, error) && sink_finish(sink, error) &&
           fd_finish(&fd, path, error) && tree_set_metadata(file->home, path, file->entry, error);
}

/* Takes each file that it fills out of `waiting`. */
static bool fill_from_entry(const Entry *entry, Source *content, void *waiting, GError **error)
{
    GPtrArray *files = waiting;
    const Placeholder *first = NULL;
    for (guint i = files->len; entry->kind == ENTRY_FILE && i-- > 0;) {
        const Placeholder *file = files->pdata[i];
        if (file->entry->size != entry->size || !g_str_equal(file->entry->path, entry->path))
            continue;
        /* A layer that was unpacked twice has two. */
        auto_fd int fd = first ? file_open(first->home->fd, entry->path, O_RDONLY, error) : -1;
        g_autoptr(Source) again = fd < 0 ? NULL : source_fd_new(fd, entry->path);
        if ((first && !again) || !fill_file(file, again ?: content, error))
            return false;
        first = g_ptr_array_remove_index_fast(files, i);
    }
    return true;
}

static bool fill_layer(size_t index, void *context, GError **error)
{
    const Filling *filling = context;
    const AbsentLayer *layer = filling->layers->pdata[index];
    if (!store_fetch_blob(filling->store, NULL, layer->blob, filling->meter, error))
        return false;
    g_autoptr(GPtrArray) waiting = g_ptr_array_new();
    g_ptr_array_extend(waiting, layer->files, NULL, NULL);
    if (!store_read_layer(filling->store, &layer->blob->digest, &layer->diff_id, NULL,
                          fill_from_entry, waiting, error))
        return false;
    return !waiting->len ||
           error_set(error, ERROR_DAMAGED, "the cached layer %s lacks '/%s'",
                     layer->blob->digest.text, ((Placeholder *)waiting->pdata[0])->entry->path);
}

static bool has_any(const Store *store, const Tree *tree)
{
    g_autoptr(GHashTable) found = placeholders_list(store, tree);
    return g_hash_table_size(found) > 0;
}

static bool commit_whole_trees(const Store *store, Placeholders *self, GError **error)
{
    for (guint i = self->held->len; i-- > 0 && !find_opened(self);) {
        HeldTree *held = &g_array_index(self->held, HeldTree, i);
        if (has_any(store, held->tree))
            continue;
        Digest id = held->tree->id;
        held->tree->draft_folder = g_steal_pointer(&held->folder);
        if (!tree_commit(held->tree, store, &id, error))
            return false;
        g_array_remove_index(self->held, i);
    }
    return true;
}

/* Filling opens them too, so until it has succeeded they count as misread. */
static bool fill_wanted(const Store *store, Placeholders *self, GError **error)
{
    g_autoptr(GPtrArray) wanted = g_ptr_array_new();
    uint64_t size = 0;
    for (guint i = 0; i < self->layers->len; i++) {
        AbsentLayer *layer = self->layers->pdata[i];
        if (layer->is_wanted)
            g_ptr_array_add(wanted, layer);
        size += layer->is_wanted ? layer->blob->size : 0;
        layer->is_wanted = false;
    }
    if (!wanted->len)
        return true;
    g_autoptr(Meter) meter = meter_new("fetched", size);
    Filling filling = { store, wanted, meter };
    if (!disk_check_layers(store, size, size, error) ||
        !parallel_for(wanted->len, STORE_PARALLEL_DOWNLOADS, fill_layer, &filling, error))
        return false;
    for (guint i = 0; i < wanted->len; i++)
        g_ptr_array_remove(self->layers, wanted->pdata[i]);
    return commit_whole_trees(store, self, error);
}

bool placeholders_recover(const Store *store, GError **error)
{
    LOCK_STATE(self, store);
    bool takes_all = find_opened(self) && ++self->recoveries > MOST_PARTIAL_RECOVERIES;
    for (guint i = 0; i < self->layers->len; i++) {
        AbsentLayer *layer = self->layers->pdata[i];
        layer->is_wanted = takes_all || layer->was_opened;
    }
    return fill_wanted(store, self, error);
}

void placeholders_abandon(const Store *store)
{
    LOCK_STATE(self, store);
    self->use = PLACEHOLDERS_OFF;
    g_ptr_array_set_size(self->layers, 0);
    g_array_set_size(self->held, 0);
}

/* `paths` is a set, or NULL for all. */
static void want_layers_in(const Placeholders *self, const Tree *tree, GHashTable *paths)
{
    for (guint i = 0; i < self->layers->len; i++) {
        AbsentLayer *layer = self->layers->pdata[i];
        for (guint j = 0; !layer->is_wanted && j < layer->files->len; j++) {
            const Placeholder *file = layer->files->pdata[j];
            layer->is_wanted =
                (!paths || g_hash_table_contains(paths, file->entry->path)) && is_in(file, tree);
        }
    }
}

bool placeholders_fill(const Store *store, const Rootfs *rootfs, GError **error)
{
    LOCK_STATE(self, store);
    if (!placeholders_check(store, error))
        return false;
    for (guint i = 0; i < rootfs->trees->len; i++)
        want_layers_in(self, rootfs->trees->pdata[i], NULL);
    return fill_wanted(store, self, error);
}

bool placeholders_fill_entries(const Store *store, const Tree *tree, const GPtrArray *entries,
                               GError **error)
{
    LOCK_STATE(self, store);
    if (!placeholders_check(store, error))
        return false;
    g_autoptr(GHashTable) paths = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; self->layers->len && i < entries->len; i++)
        g_hash_table_add(paths, ((Entry *)entries->pdata[i])->path);
    want_layers_in(self, tree, paths);
    return fill_wanted(store, self, error);
}

/* Trees */

bool placeholders_hold_tree(const Store *store, Tree *draft, const Digest *id)
{
    LOCK_STATE(self, store);
    if (!has_any(store, draft))
        return false;
    draft->id = *id;
    HeldTree held = { tree_ref(draft), g_steal_pointer(&draft->draft_folder) };
    g_array_append_val(self->held, held);
    return true;
}

Tree *placeholders_open_tree(const Store *store, const Digest *id)
{
    LOCK_STATE(self, store);
    for (guint i = 0; i < self->held->len; i++) {
        Tree *tree = g_array_index(self->held, HeldTree, i).tree;
        if (digest_equal(&tree->id, id))
            return tree_ref(tree);
    }
    return NULL;
}
