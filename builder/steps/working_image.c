#include "builder/steps/working_image.h"

#include "builder/install/install.h"
#include "builder/inventory/scan.h"
#include "builder/pull/unpack.h"
#include "builder/sandbox/emulation.h"
#include "builder/sandbox/opens.h"
#include "builder/slim/draft.h"
#include "builder/slim/summary.h"
#include "builder/steps/outline.h"
#include "builder/store/placeholders.h"
#include "builder/store/tree_normalise.h"
#include "image/config.h"
#include "support/file.h"
#include "support/idmap.h"
#include "support/text.h"

WorkingImage *working_image_new(const Host *host, Image *base, bool no_cache)
{
    WorkingImage *working = g_new0(WorkingImage, 1);
    *working = (WorkingImage){
        .host = host,
        .no_cache = no_cache,
        .base = base,
        .base_tree_count = base->layers->len,
        .config = json_deep_copy(base->config),
        .annotations = json_object(),
        .snapshots = g_ptr_array_new_with_free_func((GDestroyNotify)snapshot_free),
        .slimmed = slim_summary_new(),
        .local_packages = json_array(),
        .top = image_chain_id(base, base->layers->len),
    };
    for (RecordKind kind = 0; kind < RECORD_KIND_COUNT; kind++)
        working->used_records[kind] = g_array_new(FALSE, FALSE, sizeof(Digest));
    return working;
}

WorkingImage *working_image_fork(const WorkingImage *parent, GError **error)
{
    g_autoptr(WorkingImage) fork =
        working_image_new(parent->host, image_share(parent->base), parent->no_cache);
    fork->base_tree_count = parent->base_tree_count;
    fork->top = parent->top;
    fork->settings = g_strdupv(parent->settings);
    fork->has_leaks = parent->has_leaks;
    fork->suspects = suspects_ref(parent->suspects);
    json_object_update_new(fork->config, json_deep_copy(parent->config));
    json_object_update(fork->annotations, parent->annotations);
    slim_summary_merge(fork->slimmed, parent->slimmed);
    for (guint i = 0; i < parent->snapshots->len; i++) {
        const Snapshot *step = parent->snapshots->pdata[i];
        Snapshot *same = step->weights
                             ? snapshot_of_weights(step->weights, step->title)
                             : snapshot_recall(parent->host->store, step->id.text, step->title);
        if (!same) {
            error_set(error, ERROR_FAILED, "the files of '%s' have vanished", step->title);
            return NULL;
        }
        same->settings = g_strdupv(step->settings);
        same->packages = json_incref(step->packages);
        g_ptr_array_add(fork->snapshots, same);
    }
    return g_steal_pointer(&fork);
}

void working_image_replace_base(WorkingImage *working, Image *base)
{
    working_image_drop_inventory(working);
    g_clear_pointer(&working->outline, rootfs_free);
    g_clear_pointer(&working->rootfs, rootfs_free);
    image_free(working->base);
    working->base = base;
    working->top = image_chain_id(base, base->layers->len);
    /* They name an image whose layers are no longer in this one. */
    json_object_clear(working->annotations);
}

void working_image_free(WorkingImage *working)
{
    if (!working)
        return;
    for (RecordKind kind = 0; kind < RECORD_KIND_COUNT; kind++)
        g_array_unref(working->used_records[kind]);
    suspects_unref(working->suspects);
    tree_unref(working->failed_draft);
    g_free(working->failed_title);
    g_strfreev(working->settings);
    inventory_free(working->inventory);
    rootfs_free(working->outline);
    rootfs_free(working->rootfs);
    g_ptr_array_unref(working->snapshots);
    json_decref(working->config);
    json_decref(working->annotations);
    json_decref(working->slimmed);
    json_decref(working->local_packages);
    json_decref(working->new_packages);
    image_free(working->base);
    g_free(working);
}

json_t *working_image_dup_config(const WorkingImage *working)
{
    json_t *config = json_deep_copy(working->config), *history = json_array();
    json_array_extend(history, json_object_get(config, "history"));
    for (guint i = 0; i < working->snapshots->len; i++) {
        const Snapshot *snapshot = working->snapshots->pdata[i];
        json_array_append_new(history,
                              json_pack("{s:o}", "created_by", json_text(snapshot->title)));
    }
    json_object_set_new(config, "history", history);
    return config;
}

GArray *working_image_list_tree_ids(const WorkingImage *working)
{
    GArray *ids = g_array_new(FALSE, FALSE, sizeof(Digest));
    for (guint i = 0; i < working->base->layers->len; i++) {
        Digest id = image_chain_id(working->base, i + 1);
        g_array_append_val(ids, id);
    }
    for (guint i = 0; i < working->snapshots->len; i++) {
        const Snapshot *snapshot = working->snapshots->pdata[i];
        if (!snapshot_is_empty(snapshot))
            g_array_append_val(ids, snapshot->id);
    }
    return ids;
}

void working_image_note_record(WorkingImage *working, RecordKind kind, const Digest *key)
{
    g_array_append_vals(working->used_records[kind], key, 1);
}

void working_image_note_records_of(WorkingImage *working, const WorkingImage *other)
{
    for (RecordKind kind = 0; kind < RECORD_KIND_COUNT; kind++)
        g_array_append_vals(working->used_records[kind], other->used_records[kind]->data,
                            other->used_records[kind]->len);
}

typedef enum {
    NEEDS_SMALL_FILES,
    NEEDS_SOFTWARE,
    NEEDS_WEIGHTS,
} Needs;

/* `below` is the stack so far. */
static Tree *unpack_snapshot(Snapshot *snapshot, const Sandbox *below, Needs needs, GError **error)
{
    const Store *store = below->store;
    if (snapshot->tree || (!snapshot->stand_in && snapshot_open(snapshot, store)))
        return snapshot->tree;
    bool is_lazy =
        (snapshot->weights || needs == NEEDS_SMALL_FILES) && sandbox_allows_placeholders(below);
    if (!snapshot->weights)
        return snapshot_unpack(snapshot, store, below->rootfs, is_lazy, error) ? snapshot->tree
                                                                               : NULL;
    return snapshot_unpack_weights(snapshot, store,
                                   is_lazy                  ? WEIGHTS_AS_PLACEHOLDERS
                                   : needs == NEEDS_WEIGHTS ? WEIGHTS_WHOLE
                                                            : WEIGHTS_AS_EMPTY_FILES,
                                   error);
}

static const Rootfs *stack_trees(WorkingImage *working, Needs needs, GError **error)
{
    const Store *store = working->host->store;
    if (!working->rootfs &&
        !(working->rootfs = unpack_image(working->host, working->base, error))) {
        error_wrap(error, "cannot unpack the base");
        return NULL;
    }
    g_ptr_array_set_size(working->rootfs->trees, (int)working->base->layers->len);
    g_autoptr(Rootfs) software = rootfs_new();
    for (guint i = 0; i < working->snapshots->len; i++) {
        Snapshot *snapshot = working->snapshots->pdata[i];
        if (snapshot_is_empty(snapshot))
            continue;
        Sandbox below = { working->host->sandboxes, store, working->rootfs };
        Tree *tree = unpack_snapshot(snapshot, &below, needs, error);
        if (!tree)
            return NULL;
        g_ptr_array_add(working->rootfs->trees, tree_ref(tree));
        if (!snapshot->weights)
            g_ptr_array_add(software->trees, tree_ref(tree));
    }
    return needs == NEEDS_SMALL_FILES || placeholders_fill(store, software, error) ? working->rootfs
                                                                                   : NULL;
}

const Rootfs *working_image_get_rootfs(WorkingImage *working, GError **error)
{
    return stack_trees(working, NEEDS_WEIGHTS, error);
}

const Rootfs *working_image_get_software(WorkingImage *working, GError **error)
{
    return stack_trees(working, NEEDS_SOFTWARE, error);
}

const Rootfs *working_image_get_lazy_rootfs(WorkingImage *working, GError **error)
{
    return stack_trees(working, NEEDS_SMALL_FILES, error);
}

static Rootfs *stack_outlines(const WorkingImage *working)
{
    g_autoptr(GArray) ids = working_image_list_tree_ids(working);
    g_autoptr(Rootfs) outline = rootfs_new();
    for (guint i = 0; i < ids->len; i++) {
        const Digest *id = &g_array_index(ids, Digest, i);
        Tree *tree =
            tree_open(working->host->store, id) ?: outline_open(working->host, id, outline);
        if (!tree)
            return NULL;
        g_ptr_array_add(outline->trees, tree);
    }
    return outline_knows_accounts(outline) ? g_steal_pointer(&outline) : NULL;
}

const Rootfs *working_image_get_outline(WorkingImage *working, GError **error)
{
    if (!working->outline)
        working->outline = stack_outlines(working);
    return working->outline ?: working_image_get_software(working, error);
}

void working_image_drop_inventory(WorkingImage *working)
{
    g_clear_pointer(&working->inventory, inventory_free);
}

const Inventory *working_image_get_inventory(WorkingImage *working, GError **error)
{
    if (working->inventory)
        return working->inventory;
    const Host *host = working->host;
    guint base_count = working->base_tree_count;
    g_autoptr(GArray) ids = working_image_list_tree_ids(working);
    working->inventory = inventory_of_tree_ids(host->store, host->jobs, ids, base_count, NULL);
    const Rootfs *rootfs = working->inventory ? NULL : working_image_get_software(working, error);
    if (rootfs)
        working->inventory =
            inventory_of_rootfs(host->store, host->jobs, rootfs, base_count, error);
    return working->inventory;
}

typedef struct {
    const char *title;
    const Rootfs *(*get_below)(WorkingImage *working, GError **error);
    StepAction action;
    void *context;
} Change;

bool working_image_admit_leaks(WorkingImage *working, const json_t *leaks, GError **error)
{
    working->has_leaks |= !working->leak_policy && json_array_size(leaks);
    return !working->leak_policy || leaks_refuse(leaks, working->leak_policy, error);
}

/* The leaks that may stay: waived ones, and those of a stage that is only copied from. */
static json_t *screen_draft(WorkingImage *working, const Tree *draft, GError **error)
{
    json_auto_t *leaks =
        working->suspects ? leaks_in_tree(working->suspects, draft, error) : json_array();
    return leaks && working_image_admit_leaks(working, leaks, error) ? json_incref(leaks) : NULL;
}

static Snapshot *recall_step(WorkingImage *working, const json_t *record, const char *title)
{
    const Store *store = working->host->store;
    const char *tree = json_get_text(record, "tree");
    Snapshot *snapshot = tree ? snapshot_recall(store, tree, title) : NULL;
    if (snapshot) {
        if (json_object_get(record, "env"))
            config_take(working->config, "Env", json_incref(json_object_get(record, "env")));
        slim_summary_merge(working->slimmed, json_object_get(record, "slim"));
        snapshot->packages = json_incref(json_object_get(record, "packages"));
        json_array_extend(working->local_packages, json_object_get(record, "local"));
        progress_note("cached");
    }
    return snapshot;
}

static bool slim_step(const WorkingImage *working, const Change *change, const Rootfs *below,
                      Tree *draft, json_t *summary, GError **error)
{
    g_autoptr(GHashTable) rewritten = rewritten_files_new();
    Slimming slimming = {
        .store = working->host->store,
        .jobs = working->host->jobs,
        .no_cache = working->no_cache,
        .options = working->slim,
        .below_may_be_outline = change->get_below == working_image_get_outline,
        .rewritten = rewritten,
        .summary = summary,
    };
    return slim_draft(&slimming, draft, below, error);
}

static bool write_step_records(const Store *store, const Digest *key, const json_t *step,
                               GError **error)
{
    json_auto_t *index = packed_packages_index(step);
    const char *text;
    json_t *record;
    json_object_foreach (index, text, record) {
        Digest package;
        if (!digest_parse(text, &package, error) ||
            !store_write_record(store, RECORDS_PACKED, &package, record, error))
            return false;
    }
    return store_write_record(store, RECORDS_STEPS, key, step, error);
}

/* Whether the draft has copied up a file that only stood in for weights. */
static bool has_copied_stand_in(const WorkingImage *working, const Tree *draft)
{
    for (guint i = 0; i < working->snapshots->len; i++) {
        const Snapshot *snapshot = working->snapshots->pdata[i];
        for (guint j = 0; snapshot->stand_in && !snapshot->tree && j < snapshot->weights->len;
             j++) {
            if (weights_are_emptied_in(snapshot->weights->pdata[j], draft))
                return true;
        }
    }
    return false;
}

static Snapshot *run_step(WorkingImage *working, const Digest *key, const Change *change,
                          GError **error)
{
    const Store *store = working->host->store;
    const Rootfs *below = change->get_below(working, error);
    g_autoptr(Tree) draft = below ? tree_draft_new(store, error) : NULL;
    g_autoptr(GTimer) timer = g_timer_new();
    bool empty;
    if (!draft)
        return NULL;
    json_auto_t *old_env = json_deep_copy(config_get(working->config, "Env"));
    if (!change->action(below, draft, change->context, error)) {
        tree_unref(working->failed_draft);
        working->failed_draft = g_steal_pointer(&draft);
        text_assign(&working->failed_title, change->title);
        return NULL;
    }
    if (has_copied_stand_in(working, draft)) {
        progress_note("it has changed a file of weights, so it runs again with the real ones");
        json_array_clear(working->local_packages);
        json_decref(g_steal_pointer(&working->new_packages));
        config_take(working->config, "Env", json_incref(old_env));
        Change again = { change->title, working_image_get_rootfs, change->action, change->context };
        return run_step(working, key, &again, error);
    }
    if (!tree_normalise(draft, below, &empty, error) || !rootfs_confirm(below, error))
        return NULL;
    json_auto_t *leaks = screen_draft(working, draft, error);
    if (!leaks)
        return NULL;
    json_auto_t *summary = working->slim ? slim_summary_new() : NULL;
    if (summary && !slim_step(working, change, below, draft, summary, error))
        return NULL;
    slim_summary_merge(working->slimmed, summary);

    g_autoptr(Snapshot) snapshot =
        snapshot_commit(store, empty ? NULL : draft, change->title, error);
    if (!snapshot)
        return NULL;
    /* Variables may hold credentials, so they are recorded only where that is of use. */
    const json_t *env = config_get(working->config, "Env");
    json_auto_t *record = json_pack("{s:s, s:O*, s:O*, s:O*}", "tree", snapshot->id.text, "env",
                                    json_equal(env, old_env) ? NULL : env, "slim", summary, "leaks",
                                    json_array_size(leaks) ? leaks : NULL);
    if (json_array_size(working->local_packages))
        json_object_set(record, "local", working->local_packages);
    /* Slimming changes the files that the installer has left. */
    if (!working->slim && !empty && json_object_size(working->new_packages))
        json_object_set(record, "packages",
                        snapshot->packages = g_steal_pointer(&working->new_packages));
    if (!working->forgoes_cache && !write_step_records(store, key, record, error))
        return NULL;
    progress_note("done in %.1f s", g_timer_elapsed(timer, NULL));
    return g_steal_pointer(&snapshot);
}

/* So that a series of copy steps does not open every tree again for each. `top` may be NULL. */
static void extend_outline(WorkingImage *working, Tree *top)
{
    if (working->outline && top)
        g_ptr_array_add(working->outline->trees, tree_ref(top));
    if (working->outline && !(top && outline_knows_accounts(working->outline)))
        g_clear_pointer(&working->outline, rootfs_free);
}

static void add_snapshot(WorkingImage *working, Snapshot *snapshot)
{
    snapshot->settings = g_steal_pointer(&working->settings);
    g_ptr_array_add(working->snapshots, snapshot);
    if (!snapshot_is_empty(snapshot)) {
        working->top = snapshot->id;
        extend_outline(working, snapshot->tree);
    }
    working_image_drop_inventory(working);
}

static bool apply_change(WorkingImage *working, const Change *change, const json_t *inputs,
                         GError **error)
{
    json_auto_t *everything =
        json_pack("[i, b, s, O?, O]", STEP_SEMANTICS, idmap_is_single(), working->top.text,
                  config_get(working->config, "Env"), inputs);
    if (working->slim)
        json_array_append_new(everything, slim_options_to_key(working->slim));
    Digest key = digest_of_json(everything);
    auto_fd int lock = store_lock_key(working->host->store, &key, error);
    if (lock < 0)
        return false;

    json_auto_t *record =
        working->no_cache ? NULL : store_read_record(working->host->store, RECORDS_STEPS, &key);
    if (!working_image_admit_leaks(working, json_object_get(record, "leaks"), error))
        return false;
    working->forgoes_cache = false;
    json_array_clear(working->local_packages);
    json_decref(g_steal_pointer(&working->new_packages));
    Snapshot *snapshot = recall_step(working, record, change->title);
    if (!snapshot && !(snapshot = run_step(working, &key, change, error)))
        return false;
    if (!working->forgoes_cache)
        working_image_note_record(working, RECORDS_STEPS, &key);
    add_snapshot(working, snapshot);
    return true;
}

bool working_image_apply(WorkingImage *working, const char *title, const json_t *inputs,
                         StepAction action, void *context, GError **error)
{
    Change change = { title, working_image_get_rootfs, action, context };
    return apply_change(working, &change, inputs, error);
}

bool working_image_apply_lazily(WorkingImage *working, const char *title, const json_t *inputs,
                                StepAction action, void *context, GError **error)
{
    Change change = { title, working_image_get_lazy_rootfs, action, context };
    return apply_change(working, &change, inputs, error);
}

bool working_image_apply_to_outline(WorkingImage *working, const char *title, const json_t *inputs,
                                    StepAction action, void *context, GError **error)
{
    Change change = { title,
                      working->runs_later ? working_image_get_lazy_rootfs
                                          : working_image_get_outline,
                      action, context };
    return apply_change(working, &change, inputs, error);
}

/* Gives -1 on failure. */
static int count_hidden_files(WorkingImage *working, const Snapshot *snapshot, GError **error)
{
    const Host *host = working->host;
    g_clear_pointer(&working->outline, rootfs_free);
    const Rootfs *outline = working_image_get_outline(working, error);
    g_autoptr(GPtrArray) scan =
        outline ? inventory_scan_tree_id(host->store, host->jobs, &snapshot->id, error) : NULL;
    int count = scan ? 0 : -1;
    for (guint i = 0; scan && i < scan->len; i++) {
        const Entry *entry = ((ScannedFile *)scan->pdata[i])->entry;
        struct stat status;
        const Tree *tree = rootfs_find(outline, entry->path, &status);
        count +=
            entry->kind != ENTRY_DIRECTORY && !(tree && digest_equal(&tree->id, &snapshot->id));
    }
    return count;
}

bool working_image_add_weights(WorkingImage *working, const char *title, GPtrArray *layers,
                               GError **error)
{
    g_autoptr(Snapshot) owned = snapshot_of_weights(layers, title);
    Snapshot *snapshot = owned;
    g_autoptr(GPtrArray) blobs = g_ptr_array_new();
    for (guint i = 0; i < layers->len; i++)
        g_ptr_array_add(blobs, ((Layer *)layers->pdata[i])->blob);
    if (!inventory_scan_layers_as_tree(working->host->store, blobs, &snapshot->id, error))
        return false;

    GPtrArray *snapshots = working->snapshots;
    guint place = working->base_tree_count - working->base->layers->len;
    while (place < snapshots->len && ((Snapshot *)snapshots->pdata[place])->weights)
        place++;
    g_ptr_array_insert(snapshots, (int)place, g_steal_pointer(&owned));
    int hidden = place + 1 < snapshots->len ? count_hidden_files(working, snapshot, error) : 0;
    if (hidden > 0) {
        progress_warn("an earlier step writes where these weights go, so nodes will unpack them "
                      "again whenever one changes; put this step first");
        g_ptr_array_add(snapshots, g_ptr_array_steal_index(snapshots, place));
    }
    json_auto_t *both = json_pack("[s, s]", working->top.text, snapshot->id.text);
    working->top = digest_of_json(both);
    g_clear_pointer(&working->outline, rootfs_free);
    working_image_drop_inventory(working);
    return hidden >= 0;
}

void working_image_forgo_cache(WorkingImage *working, const GError *reason)
{
    if (!working->forgoes_cache)
        progress_note("%s, so this step is not cached", reason->message);
    working->forgoes_cache = true;
}

bool working_image_keep_failed_step(WorkingImage *working, GError **error)
{
    g_autoptr(Tree) draft = g_steal_pointer(&working->failed_draft);
    if (!draft)
        return true;
    const Rootfs *below = working_image_get_outline(working, error);
    bool empty;
    if (!below || !tree_normalise(draft, below, &empty, error))
        return false;
    json_auto_t *leaks = screen_draft(working, draft, error);
    if (!leaks)
        return false;
    Snapshot *snapshot =
        snapshot_commit(working->host->store, empty ? NULL : draft, working->failed_title, error);
    if (snapshot)
        add_snapshot(working, snapshot);
    return snapshot != NULL;
}

bool working_image_prepare_to_run(const WorkingImage *working, GError **error)
{
    return emulation_prepare(working->host->sandboxes, working->host->store, working->config,
                             error);
}
