#include "builder/steps/working_image.h"

#include "builder/install/install.h"
#include "builder/pull/unpack.h"
#include "builder/slim/draft.h"
#include "builder/slim/tally.h"
#include "builder/steps/outline.h"
#include "builder/store/tree_normalise.h"
#include "image/config.h"
#include "support/file.h"
#include "support/idmap.h"
#include "support/text.h"

Evaluation *evaluation_new(const Site *site, Image *base, bool no_cache)
{
    Evaluation *evaluation = g_new0(Evaluation, 1);
    *evaluation = (Evaluation){
        .site = site,
        .no_cache = no_cache,
        .base = base,
        .base_tree_count = base->layers->len,
        .config = json_deep_copy(base->config),
        .annotations = json_object(),
        .snapshots = g_ptr_array_new_with_free_func((GDestroyNotify)snapshot_free),
        .slimmed = slim_tally_new(),
        .top = image_chain_id(base, base->layers->len),
    };
    return evaluation;
}

Evaluation *evaluation_fork(const Evaluation *parent, GError **error)
{
    g_autoptr(Evaluation) fork =
        evaluation_new(parent->site, image_share(parent->base), parent->no_cache);
    fork->base_tree_count = parent->base_tree_count;
    fork->top = parent->top;
    fork->suspects = suspects_ref(parent->suspects);
    json_object_update_new(fork->config, json_deep_copy(parent->config));
    json_object_update(fork->annotations, parent->annotations);
    slim_tally_merge(fork->slimmed, parent->slimmed);
    for (guint i = 0; i < parent->snapshots->len; i++) {
        const Snapshot *step = parent->snapshots->pdata[i];
        Snapshot *same = snapshot_recall(parent->site->store, step->id.text, step->title);
        if (!same) {
            error_set(error, ERROR_FAILED, "the files of '%s' have vanished", step->title);
            return NULL;
        }
        g_ptr_array_add(fork->snapshots, same);
    }
    return g_steal_pointer(&fork);
}

void evaluation_replace_base(Evaluation *evaluation, Image *base)
{
    g_clear_pointer(&evaluation->inventory, inventory_free);
    g_clear_pointer(&evaluation->outline, rootfs_free);
    g_clear_pointer(&evaluation->rootfs, rootfs_free);
    image_free(evaluation->base);
    evaluation->base = base;
    evaluation->top = image_chain_id(base, base->layers->len);
    /* They name an image whose layers are no longer in this one. */
    json_object_clear(evaluation->annotations);
}

void evaluation_free(Evaluation *evaluation)
{
    if (!evaluation)
        return;
    suspects_unref(evaluation->suspects);
    tree_unref(evaluation->failed_draft);
    g_free(evaluation->failed_title);
    inventory_free(evaluation->inventory);
    rootfs_free(evaluation->outline);
    rootfs_free(evaluation->rootfs);
    g_ptr_array_unref(evaluation->snapshots);
    json_decref(evaluation->config);
    json_decref(evaluation->annotations);
    json_decref(evaluation->slimmed);
    image_free(evaluation->base);
    g_free(evaluation);
}

GArray *evaluation_list_tree_ids(const Evaluation *evaluation)
{
    GArray *ids = g_array_new(FALSE, FALSE, sizeof(Digest));
    for (guint i = 0; i < evaluation->base->layers->len; i++) {
        Digest id = image_chain_id(evaluation->base, i + 1);
        g_array_append_val(ids, id);
    }
    for (guint i = 0; i < evaluation->snapshots->len; i++) {
        const Snapshot *snapshot = evaluation->snapshots->pdata[i];
        if (!snapshot_is_empty(snapshot))
            g_array_append_val(ids, snapshot->id);
    }
    return ids;
}

const Rootfs *evaluation_get_rootfs(Evaluation *evaluation, GError **error)
{
    if (!evaluation->rootfs &&
        !(evaluation->rootfs = unpack_image(evaluation->site, evaluation->base, error))) {
        error_wrap(error, "cannot unpack the base");
        return NULL;
    }
    while (evaluation->snapshots_stacked < evaluation->snapshots->len) {
        Snapshot *snapshot = evaluation->snapshots->pdata[evaluation->snapshots_stacked];
        if (!snapshot_is_empty(snapshot)) {
            if (!snapshot_unpack(snapshot, evaluation->site->store, evaluation->rootfs, error))
                return NULL;
            g_ptr_array_add(evaluation->rootfs->trees, tree_ref(snapshot->tree));
        }
        evaluation->snapshots_stacked++;
    }
    return evaluation->rootfs;
}

static Rootfs *stack_outlines(const Evaluation *evaluation)
{
    g_autoptr(GArray) ids = evaluation_list_tree_ids(evaluation);
    g_autoptr(Rootfs) outline = rootfs_new();
    for (guint i = 0; i < ids->len; i++) {
        const Digest *id = &g_array_index(ids, Digest, i);
        Tree *tree =
            tree_open(evaluation->site->store, id) ?: outline_open(evaluation->site, id, outline);
        if (!tree)
            return NULL;
        g_ptr_array_add(outline->trees, tree);
    }
    return outline_knows_accounts(outline) ? g_steal_pointer(&outline) : NULL;
}

const Rootfs *evaluation_get_outline(Evaluation *evaluation, GError **error)
{
    if (!evaluation->outline)
        evaluation->outline = stack_outlines(evaluation);
    return evaluation->outline ?: evaluation_get_rootfs(evaluation, error);
}

const Inventory *evaluation_get_inventory(Evaluation *evaluation, GError **error)
{
    if (evaluation->inventory)
        return evaluation->inventory;
    const Site *site = evaluation->site;
    guint base_count = evaluation->base_tree_count;
    g_autoptr(GArray) ids = evaluation_list_tree_ids(evaluation);
    evaluation->inventory = inventory_of_tree_ids(site->store, site->jobs, ids, base_count, NULL);
    const Rootfs *rootfs = evaluation->inventory ? NULL : evaluation_get_rootfs(evaluation, error);
    if (rootfs)
        evaluation->inventory =
            inventory_of_rootfs(site->store, site->jobs, rootfs, base_count, error);
    return evaluation->inventory;
}

typedef struct {
    const char *title;
    const Rootfs *(*get_below)(Evaluation *evaluation, GError **error);
    StepAction action;
    void *context;
} Change;

static bool admit_leaks(const Evaluation *evaluation, const json_t *leaks, GError **error)
{
    return !evaluation->leak_policy || leaks_refuse(leaks, evaluation->leak_policy, error);
}

/* The leaks that may stay: waived ones, and those of a stage that is only copied from. */
static json_t *screen_draft(const Evaluation *evaluation, const Tree *draft, GError **error)
{
    json_auto_t *leaks =
        evaluation->suspects ? leaks_in_tree(evaluation->suspects, draft, error) : json_array();
    return leaks && admit_leaks(evaluation, leaks, error) ? json_incref(leaks) : NULL;
}

static Snapshot *recall_step(Evaluation *evaluation, const json_t *record, const char *title)
{
    const Store *store = evaluation->site->store;
    const char *tree = json_get_text(record, "tree");
    Snapshot *snapshot = tree ? snapshot_recall(store, tree, title) : NULL;
    if (snapshot) {
        if (json_object_get(record, "env"))
            config_take(evaluation->config, "Env", json_incref(json_object_get(record, "env")));
        slim_tally_merge(evaluation->slimmed, json_object_get(record, "slim"));
        progress_note("cached");
    }
    return snapshot;
}

static bool slim_step(const Evaluation *evaluation, const Change *change, const Rootfs *below,
                      Tree *draft, json_t *tally, GError **error)
{
    g_autoptr(GHashTable) rewritten = rewritten_files_new();
    Slimming slimming = {
        .store = evaluation->site->store,
        .jobs = evaluation->site->jobs,
        .no_cache = evaluation->no_cache,
        .options = evaluation->slim,
        .below_may_be_outline = change->get_below != evaluation_get_rootfs,
        .rewritten = rewritten,
        .tally = tally,
    };
    return slim_draft(&slimming, draft, below, error);
}

static Snapshot *run_step(Evaluation *evaluation, const Digest *key, const Change *change,
                          GError **error)
{
    const Store *store = evaluation->site->store;
    const Rootfs *below = change->get_below(evaluation, error);
    g_autoptr(Tree) draft = below ? tree_draft_new(store, error) : NULL;
    g_autoptr(GTimer) timer = g_timer_new();
    bool empty;
    if (!draft)
        return NULL;
    evaluation->forgoes_cache = false;
    json_auto_t *old_env = json_deep_copy(config_get(evaluation->config, "Env"));
    if (!change->action(below, draft, change->context, error)) {
        tree_unref(evaluation->failed_draft);
        evaluation->failed_draft = g_steal_pointer(&draft);
        text_assign(&evaluation->failed_title, change->title);
        return NULL;
    }
    if (!tree_normalise(draft, below, &empty, error) || !rootfs_confirm(below, error))
        return NULL;
    json_auto_t *leaks = screen_draft(evaluation, draft, error);
    if (!leaks)
        return NULL;
    json_auto_t *tally = evaluation->slim ? slim_tally_new() : NULL;
    if (tally && !slim_step(evaluation, change, below, draft, tally, error))
        return NULL;
    slim_tally_merge(evaluation->slimmed, tally);

    g_autoptr(Snapshot) snapshot =
        snapshot_commit(store, empty ? NULL : draft, change->title, error);
    if (!snapshot)
        return NULL;
    /* Variables may hold credentials, so they are recorded only where that is of use. */
    const json_t *env = config_get(evaluation->config, "Env");
    json_auto_t *record = json_pack("{s:s, s:O*, s:O*, s:O*}", "tree", snapshot->id.text, "env",
                                    json_equal(env, old_env) ? NULL : env, "slim", tally, "leaks",
                                    json_array_size(leaks) ? leaks : NULL);
    if (!evaluation->forgoes_cache && !store_write_record(store, RECORDS_STEPS, key, record, error))
        return NULL;
    progress_note("done in %.1f s", g_timer_elapsed(timer, NULL));
    return g_steal_pointer(&snapshot);
}

/* So that a series of copy steps does not open every tree again for each. `top` may be NULL. */
static void extend_outline(Evaluation *evaluation, Tree *top)
{
    if (evaluation->outline && top)
        g_ptr_array_add(evaluation->outline->trees, tree_ref(top));
    if (evaluation->outline && !(top && outline_knows_accounts(evaluation->outline)))
        g_clear_pointer(&evaluation->outline, rootfs_free);
}

static void add_snapshot(Evaluation *evaluation, Snapshot *snapshot)
{
    g_ptr_array_add(evaluation->snapshots, snapshot);
    if (!snapshot_is_empty(snapshot)) {
        evaluation->top = snapshot->id;
        extend_outline(evaluation, snapshot->tree);
    }
    g_clear_pointer(&evaluation->inventory, inventory_free);
}

static bool apply_change(Evaluation *evaluation, const Change *change, const json_t *inputs,
                         GError **error)
{
    json_auto_t *everything =
        json_pack("[i, b, s, O?, O]", STEP_SEMANTICS, idmap_is_single(), evaluation->top.text,
                  config_get(evaluation->config, "Env"), inputs);
    if (evaluation->slim)
        json_array_append_new(everything, slim_options_to_key(evaluation->slim));
    Digest key = digest_of_json(everything);
    auto_fd int lock = store_lock_key(evaluation->site->store, &key, error);
    if (lock < 0)
        return false;

    json_auto_t *record = evaluation->no_cache
                              ? NULL
                              : store_read_record(evaluation->site->store, RECORDS_STEPS, &key);
    if (!admit_leaks(evaluation, json_object_get(record, "leaks"), error))
        return false;
    Snapshot *snapshot = recall_step(evaluation, record, change->title);
    if (!snapshot && !(snapshot = run_step(evaluation, &key, change, error)))
        return false;
    add_snapshot(evaluation, snapshot);
    return true;
}

bool evaluation_apply(Evaluation *evaluation, const char *title, const json_t *inputs,
                      StepAction action, void *context, GError **error)
{
    Change change = { title, evaluation_get_rootfs, action, context };
    return apply_change(evaluation, &change, inputs, error);
}

bool evaluation_apply_to_outline(Evaluation *evaluation, const char *title, const json_t *inputs,
                                 StepAction action, void *context, GError **error)
{
    Change change = { title, evaluation_get_outline, action, context };
    return apply_change(evaluation, &change, inputs, error);
}

void evaluation_forgo_cache(Evaluation *evaluation, const GError *reason)
{
    if (!evaluation->forgoes_cache)
        progress_note("%s, so this step is not cached", reason->message);
    evaluation->forgoes_cache = true;
}

bool evaluation_keep_failed_step(Evaluation *evaluation, GError **error)
{
    g_autoptr(Tree) draft = g_steal_pointer(&evaluation->failed_draft);
    if (!draft)
        return true;
    const Rootfs *below = evaluation_get_outline(evaluation, error);
    bool empty;
    if (!below || !tree_normalise(draft, below, &empty, error))
        return false;
    json_auto_t *leaks = screen_draft(evaluation, draft, error);
    if (!leaks)
        return false;
    Snapshot *snapshot = snapshot_commit(evaluation->site->store, empty ? NULL : draft,
                                         evaluation->failed_title, error);
    if (snapshot)
        add_snapshot(evaluation, snapshot);
    return snapshot != NULL;
}

bool evaluation_require_native(const Evaluation *evaluation, GError **error)
{
    return config_require_native(evaluation->config, error) ||
           error_hint(error, "build on a host of that kind; copy steps and settings work anywhere");
}
