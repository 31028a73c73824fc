#include "builder/lock/pinning.h"

#include <string.h>

#include "builder/install/project.h"
#include "builder/install/python_site.h"
#include "builder/store/host_path.h"
#include "support/file.h"
#include "support/text.h"

static void list_pinned_names(const Lock *lock, GStrv *names)
{
    for (guint i = 0; i < lock->steps->len; i++) {
        PINS_FOR_EACH (pin, ((LockedStep *)lock->steps->pdata[i])->pins) {
            g_autofree char *name = python_normalise_name(pin.name);
            strv_append(names, name);
        }
    }
    PINS_FOR_EACH (model, lock->models) {
        g_autofree char *name = python_normalise_name(model.name);
        strv_append(names, name);
    }
    for (guint i = 0; i < lock->stages->len; i++)
        list_pinned_names(lock->stages->pdata[i], names);
    for (guint i = 0; i < lock->platforms->len; i++)
        list_pinned_names(lock->platforms->pdata[i], names);
}

static bool check_updates(const Pinning *pinning, GError **error)
{
    g_auto(GStrv) known = g_strdupv((GStrv)STRINGS("base"));
    list_pinned_names(pinning->file, &known);
    for (char **name = pinning->policy.update; *name; name++) {
        if (g_strv_contains((const char *const *)known, *name))
            continue;
        error_set(error, ERROR_USAGE, "'%s' pins no package called '%s'", pinning->policy.path,
                  *name);
        const char *nearest = text_nearest(*name, (const char *const *)known);
        return nearest ? error_hint(error, "did you mean '%s'?", nearest)
                       : error_hint(error, "a folder goes before --update, and packages after it");
    }
    return true;
}

static GPtrArray *list_platforms(const Lock *file)
{
    GPtrArray *locks = g_ptr_array_new();
    if (file) {
        g_ptr_array_add(locks, (Lock *)file);
        g_ptr_array_extend(locks, file->platforms, NULL, NULL);
    }
    return locks;
}

static int compare_platforms(const void *left, const void *right)
{
    g_autofree char *a = lock_dup_platform(*(Lock *const *)left);
    g_autofree char *b = lock_dup_platform(*(Lock *const *)right);
    return strcmp(a, b);
}

static void copy_sources(Lock *lock, const Lock *saved)
{
    text_assign(&lock->base, saved->base);
    text_assign(&lock->base_tag, saved->base_tag);
    lock->base_digest = saved->base_digest;
    json_array_extend(lock->models, saved->models);
}

/* An index and a model serve any CPU, but packages do not. */
static Lock *borrow_sources(const Lock *other)
{
    Lock *lock = lock_new();
    lock->target = json_incref(other->target);
    copy_sources(lock, other);
    for (guint i = 0; i < other->stages->len; i++) {
        const Lock *stage = other->stages->pdata[i];
        copy_sources(lock_add_stage(lock, stage->stage), stage);
    }
    return lock;
}

static void choose_saved(Pinning *pinning)
{
    g_autoptr(GPtrArray) locks = list_platforms(pinning->file);
    for (guint i = 0; i < locks->len; i++) {
        if (compare_platforms(&locks->pdata[i], &pinning->current) == 0)
            pinning->saved = locks->pdata[i];
    }
    if (!pinning->saved)
        pinning->saved = pinning->borrowed = borrow_sources(pinning->file);

    PinningPolicy *policy = &pinning->policy;
    g_autoptr(Target) whole = target_from_json(pinning->saved->target, NULL);
    if (policy->mode == PINNING_RENEW || !whole || !target_is_part_of(policy->target, whole))
        return;
    policy->target = pinning->whole = g_steal_pointer(&whole);
    json_decref(pinning->current->target);
    pinning->current->target = json_incref(pinning->saved->target);
}

static bool load(Pinning *pinning, GError **error)
{
    if (project_format_of(pinning->policy.path)) {
        error_set(error, ERROR_USAGE,
                  "the lock file of '%s' would be '%s', which is another tool's",
                  pinning->policy.plan->file, pinning->policy.path);
        return error_hint(error, "give the recipe another name, such as cukiln.yaml");
    }
    if (!host_path_check_found(pinning->policy.plan->context_dir, pinning->policy.path, error))
        return false;
    g_autoptr(GError) problem = NULL;
    pinning->file = lock_load(pinning->policy.path, &problem);
    pinning->policy.has_file = pinning->file;
    if (pinning->file) {
        choose_saved(pinning);
        return !pinning->policy.update || check_updates(pinning, error);
    }
    if (!error_is(problem, ERROR_NOT_FOUND)) {
        g_propagate_error(error, g_steal_pointer(&problem));
        return false;
    }
    if (pinning->policy.mode != PINNING_REQUIRE)
        return true;
    error_set(error, ERROR_USAGE, "--locked needs '%s', which does not exist",
              pinning->policy.path);
    return error_hint(error, "run 'cukiln lock' to write it");
}

Pinning *pinning_open(const Plan *plan, const Target *target, PinningMode mode,
                      const char *const *update, GError **error)
{
    g_autoptr(Pinning) pinning = g_new0(Pinning, 1);
    *pinning = (Pinning){
        .policy = { .plan = plan,
                    .target = target,
                    .mode = mode,
                    .path = lock_path_for(plan->file) },
        .last = plan->stages->pdata[plan->stages->len - 1],
        .current = lock_new(),
        .stages = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)stage_pins_free),
    };
    pinning->current->target = target_to_json(target);
    pinning->policy.update = g_strdupv((GStrv)update);
    for (char **name = pinning->policy.update; name && *name; name++) {
        g_autofree char *written = *name;
        *name = python_normalise_name(written);
    }
    bool ok = load(pinning, error) && pinning_get_stage(pinning, pinning->last, error);
    return ok ? g_steal_pointer(&pinning) : NULL;
}

void pinning_free(Pinning *pinning)
{
    if (!pinning)
        return;
    g_hash_table_unref(pinning->stages);
    g_strfreev(pinning->policy.update);
    g_free(pinning->policy.path);
    lock_free(pinning->file);
    lock_free(pinning->borrowed);
    target_free(pinning->whole);
    lock_free(pinning->current);
    g_free(pinning);
}

StagePins *pinning_get_stage(Pinning *pinning, const Stage *stage, GError **error)
{
    StagePins *pins = g_hash_table_lookup(pinning->stages, stage);
    if (pins)
        return pins;
    bool is_last = stage == pinning->last;
    const Lock *saved = is_last ? pinning->saved : lock_find_stage(pinning->saved, stage->name);
    Lock *current = is_last ? pinning->current : lock_add_stage(pinning->current, stage->name);
    if ((pins = stage_pins_new(&pinning->policy, stage, saved, current, error)))
        g_hash_table_insert(pinning->stages, (Stage *)stage, pins);
    return pins;
}

static void copy_pins(Lock *lock, const Lock *saved)
{
    copy_sources(lock, saved);
    for (guint i = 0; i < saved->steps->len; i++)
        lock_add_step(lock, saved->steps->pdata[i]);
}

/* Locking one --target of a recipe must not lose what is pinned for another. */
static void keep_skipped_stages(const Pinning *pinning)
{
    if (pinning->policy.plan->goal != pinning->last)
        copy_pins(pinning->current, pinning->saved);
    for (guint i = 0; i + 1 < pinning->policy.plan->stages->len; i++) {
        const Stage *stage = pinning->policy.plan->stages->pdata[i];
        const Lock *saved = lock_find_stage(pinning->saved, stage->name);
        if (saved && !lock_find_stage(pinning->current, stage->name))
            copy_pins(lock_add_stage(pinning->current, stage->name), saved);
    }
}

const Lock *pinning_get_used(const Pinning *pinning)
{
    g_autoptr(GList) stages = g_hash_table_get_values(pinning->stages);
    for (const GList *stage = stages; stage; stage = stage->next)
        stage_pins_record(stage->data);
    return pinning->current;
}

static bool is_among(const Lock *lock, const GPtrArray *targets)
{
    for (guint i = 0; i < targets->len; i++) {
        g_autoptr(Lock) wanted = lock_new();
        wanted->target = target_to_json(targets->pdata[i]);
        if (compare_platforms(&lock, &wanted) == 0)
            return true;
    }
    return false;
}

static char *compose_file(const Pinning *pinning, const GPtrArray *targets)
{
    g_autoptr(GPtrArray) locks = list_platforms(pinning->file);
    for (guint i = locks->len; i-- > 0;) {
        if (locks->pdata[i] == pinning->saved || (targets && !is_among(locks->pdata[i], targets)))
            g_ptr_array_remove_index(locks, i);
    }
    g_ptr_array_add(locks, pinning->current);
    g_ptr_array_sort(locks, compare_platforms);
    Lock first = *(Lock *)g_ptr_array_remove_index(locks, 0);
    first.platforms = locks;
    return lock_to_text(&first);
}

json_t *pinning_save(const Pinning *pinning, const GPtrArray *targets, GError **error)
{
    const Lock *lock = pinning_get_used(pinning);
    if (pinning->saved && !pinning->policy.plan->dockerfile)
        keep_skipped_stages(pinning);
    g_autofree char *text = compose_file(pinning, targets);
    g_autofree char *saved = pinning->file ? lock_to_text(pinning->file) : NULL;
    g_autoptr(GBytes) content = g_bytes_new_static(text, strlen(text));
    if (g_strcmp0(text, saved) != 0 && !file_publish(pinning->policy.path, content, error))
        return NULL;
    return lock_list_changes(pinning->borrowed ? NULL : pinning->saved, lock);
}
