#include "builder/steps/snapshot.h"

#include "builder/layers/packing.h"
#include "support/file.h"

Snapshot *snapshot_commit(const Store *store, Tree *draft, const char *title, GError **error)
{
    g_autoptr(Snapshot) snapshot = g_new0(Snapshot, 1);
    snapshot->title = g_strdup(title);
    if (!draft)
        return g_steal_pointer(&snapshot);

    snapshot->id = tree_fresh_id();
    snapshot->tree = tree_ref(draft);
    return tree_commit(draft, store, &snapshot->id, error) ? g_steal_pointer(&snapshot) : NULL;
}

Snapshot *snapshot_recall(const Store *store, const char *id, const char *title)
{
    g_autoptr(Snapshot) snapshot = snapshot_commit(store, NULL, title, NULL);
    if (!*id)
        return g_steal_pointer(&snapshot);
    if (!digest_parse(id, &snapshot->id, NULL))
        return NULL;
    /* With layers to fall back on, a build that reads no file need not look through the tree. */
    tree_mark_used(store, &snapshot->id);
    g_autoptr(Packing) packing = packing_recall(store, &snapshot->id, NULL);
    return packing || snapshot_open(snapshot, store) ? g_steal_pointer(&snapshot) : NULL;
}

Snapshot *snapshot_of_weights(GPtrArray *layers, const char *title)
{
    json_auto_t *name = json_pack("[s]", "weights");
    for (guint i = 0; i < layers->len; i++)
        json_array_append_new(name, json_string(((Layer *)layers->pdata[i])->diff_id.text));
    Snapshot snapshot = { digest_of_json(name), .title = g_strdup(title),
                          .weights = g_ptr_array_ref(layers) };
    return g_memdup2(&snapshot, sizeof snapshot);
}

void snapshot_free(Snapshot *snapshot)
{
    if (!snapshot)
        return;
    tree_unref(snapshot->tree);
    tree_unref(snapshot->stand_in);
    g_clear_pointer(&snapshot->weights, g_ptr_array_unref);
    g_free(snapshot->title);
    g_strfreev(snapshot->settings);
    json_decref(snapshot->packages);
    g_free(snapshot);
}

bool snapshot_is_empty(const Snapshot *snapshot)
{
    return !*snapshot->id.text;
}

bool snapshot_open(Snapshot *snapshot, const Store *store)
{
    if (!snapshot->tree)
        snapshot->tree = tree_open(store, &snapshot->id);
    return snapshot->tree != NULL;
}

bool snapshot_unpack(Snapshot *snapshot, const Store *store, const Rootfs *below, bool lazily,
                     GError **error)
{
    if (snapshot->tree)
        return true;
    auto_fd int lock = store_lock_key(store, &snapshot->id, error);
    if (lock < 0)
        return false;
    if (snapshot_open(snapshot, store))
        return true;

    g_autoptr(Packing) packing = packing_recall(store, &snapshot->id, NULL);
    if (!packing)
        return error_set(error, ERROR_FAILED, "the layers of '%s' have vanished", snapshot->title);
    g_autoptr(Tree) draft = packing_unpack(store, packing, below, lazily, error);
    if (!draft) {
        error_wrap(error, "cannot unpack the cached '%s'", snapshot->title);
        return error_hint(error, "build again with --no-cache");
    }
    if (!tree_commit(draft, store, &snapshot->id, error))
        return false;
    snapshot->tree = g_steal_pointer(&draft);
    return true;
}

Tree *snapshot_unpack_weights(Snapshot *snapshot, const Store *store, WeightsForm form,
                              GError **error)
{
    bool stands_in = form == WEIGHTS_AS_EMPTY_FILES;
    Tree **slot = stands_in ? &snapshot->stand_in : &snapshot->tree;
    Digest id =
        stands_in ? digest_of_data(snapshot->id.text, sizeof snapshot->id.text) : snapshot->id;
    auto_fd int lock = *slot ? -1 : store_lock_key(store, &id, error);
    if (lock < 0)
        return *slot;
    g_autoptr(Tree) tree = tree_open(store, &id);
    if (!tree && (!(tree = weights_unpack(store, snapshot->weights, &snapshot->id, form, error)) ||
                  !tree_commit(tree, store, &id, error)))
        return NULL;
    tree->id = snapshot->id; /* which its scan is kept under */
    return *slot = g_steal_pointer(&tree);
}
