#include "builder/stages.h"

#include "builder/base.h"
#include "builder/export.h"
#include "builder/recipe/schedule.h"
#include "builder/slim_base.h"

typedef struct {
    const BuildOptions *options;
    GHashTable *working_images; /* Stage -> WorkingImage */
    GPtrArray *order;           /* of StageWork */
    Version cuda;               /* of the image's own base */
    Suspects *suspects;
} Stages;

static void stages_clear(Stages *stages)
{
    g_clear_pointer(&stages->working_images, g_hash_table_unref);
    g_clear_pointer(&stages->order, g_ptr_array_unref);
    suspects_unref(stages->suspects);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Stages, stages_clear)

static const json_t *open_base(const Stage *stage, void *context, GError **error)
{
    Stages *stages = context;
    const BuildOptions *options = stages->options;
    g_autofree char *title = stage_dup_title(options->plan, stage);
    progress_step("%s", title);
    StagePins *pins = pinning_get_stage(options->pinning, stage, error);
    WorkingImage *working = pins ? base_open(options, stage, pins, &stages->cuda, error) : NULL;
    if (!working)
        return NULL;
    working->suspects = suspects_ref(stages->suspects);
    g_hash_table_insert(stages->working_images, (Stage *)stage, working);
    return working->config;
}

static bool may_add_layer(const Operation *operation)
{
    return operation->kind != OPERATION_CONFIGURE || operation->settings.makes_workdir ||
           operation->settings.any_uid;
}

static guint count_step_layers(const Stage *stage)
{
    guint count = stage->base.stage ? count_step_layers(stage->base.stage) : 0;
    for (guint i = 0; i < stage->operations->len; i++)
        count += may_add_layer(stage->operations->pdata[i]);
    return count;
}

/* An image that is only copied from may have any number. */
static bool check_layer_count(const Plan *plan, const Stage *stage, const WorkingImage *base,
                              GError **error)
{
    guint of_steps = count_step_layers(stage);
    if (base->base_tree_count + of_steps <= MOST_RUNNABLE_LAYERS ||
        (!of_steps && stage != plan->goal))
        return true;
    error_set(
        error, ERROR_USAGE, "its %u layers and %u steps make %u layers, and Docker can run only %d",
        base->base_tree_count, of_steps, base->base_tree_count + of_steps, MOST_RUNNABLE_LAYERS);
    error_hint(error, "join steps, or start from 'scratch' and copy '/' from an earlier stage");
    g_autofree char *title = stage_dup_title(plan, stage_get_root(stage));
    return error_wrap(error, "%s", title);
}

static char *label_stage(const Stage *stage, guint stage_count)
{
    if (stage_count == 1 || !stage->name)
        return g_strdup("");
    return g_strconcat(g_ascii_isdigit(*stage->name) ? "stage " : "", stage->name, " ", NULL);
}

static void stage_work_free(void *work)
{
    g_free(((StageWork *)work)->label);
    g_free(work);
}

/* Before any step, since an earlier one may copy the Dockerfile that spells them out. */
static void note_commands(Suspects *suspects, const Stage *stage)
{
    for (guint i = 0; i < stage->operations->len; i++) {
        const Operation *operation = stage->operations->pdata[i];
        if (operation->kind == OPERATION_EXEC)
            suspects_add_command(suspects, operation->argv);
    }
}

static bool stages_prepare(Stages *stages, const BuildOptions *options, GError **error)
{
    *stages = (Stages){
        options,
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)working_image_free),
        g_ptr_array_new_with_free_func(stage_work_free),
        .suspects = suspects_new(options->host->store, options->secrets),
    };
    suspects_add_variables(stages->suspects, options->plan->arguments, NULL);
    g_autoptr(GPtrArray) needed = plan_schedule(options->plan, open_base, stages, error);
    for (guint i = 0; needed && i < needed->len; i++) {
        const Stage *stage = needed->pdata[i];
        StageWork *work = g_new0(StageWork, 1);
        *work = (StageWork){ .stage = stage,
                             .pins = pinning_get_stage(options->pinning, stage, error),
                             .working_images = stages->working_images,
                             .label = label_stage(stage, needed->len) };
        g_ptr_array_add(stages->order, work);
        note_commands(stages->suspects, stage);
        const WorkingImage *base =
            g_hash_table_lookup(stages->working_images, stage_get_root(stage));
        if (!work->pins || !check_layer_count(options->plan, stage, base, error) ||
            !stage_pins_compare(work->pins, options->host->store, base->config, error) ||
            !steps_look_ahead(options, stage, base, error))
            return false;
    }
    return needed != NULL;
}

static bool continue_from_parent(const Stages *stages, const Stage *stage, GError **error)
{
    if (!stage->base.stage)
        return true;
    WorkingImage *fork =
        working_image_fork(g_hash_table_lookup(stages->working_images, stage->base.stage), error);
    g_hash_table_insert(stages->working_images, (Stage *)stage, fork);
    return fork != NULL;
}

static bool descends_from(const Stage *stage, const Stage *ancestor)
{
    return stage && (stage == ancestor || descends_from(stage->base.stage, ancestor));
}

/* A stage that is only copied from stays whole, since the step that copies slims what it adds. */
static bool start_slimming(const Stages *stages, const Stage *stage, GError **error)
{
    const Plan *plan = stages->options->plan;
    if (plan->slim->mode == SLIM_OFF || !descends_from(plan->goal, stage))
        return true;
    WorkingImage *working = g_hash_table_lookup(stages->working_images, stage);
    working->slim = plan->slim;
    return plan->slim->mode != SLIM_ALL || stage->base.stage || slim_base(working, error);
}

static bool is_uncached(const BuildOptions *options, const Stage *stage)
{
    for (char **name = options->uncached_stages; name && *name; name++) {
        if (plan_find_stage(options->plan, *name) == stage)
            return true;
    }
    return options->no_cache;
}

/* A stage that is only copied from may hold credentials, since it has no layers. */
static bool build_stage(const Stages *stages, const StageWork *work, GError **error)
{
    const Plan *plan = stages->options->plan;
    WorkingImage *working = g_hash_table_lookup(stages->working_images, work->stage);
    working->no_cache = is_uncached(stages->options, work->stage);
    working->leak_policy = descends_from(plan->goal, work->stage) ? plan->check : NULL;
    return steps_run_stage(stages->options, work, error);
}

static WorkingImage *steal_working_image(const Stages *stages, const Stage *stage)
{
    WorkingImage *working = g_hash_table_lookup(stages->working_images, stage);
    g_hash_table_steal(stages->working_images, stage);
    return working;
}

bool stages_look_ahead(const BuildOptions *options, GError **error)
{
    g_auto(Stages) stages = { 0 };
    return stages_prepare(&stages, options, error);
}

WorkingImage *stages_build(const BuildOptions *options, GPtrArray *others, WorkingImage **failed,
                           GError **error)
{
    g_auto(Stages) stages = { 0 };
    if (!store_require_writable(options->host->store, error) ||
        !stages_prepare(&stages, options, error))
        return NULL;
    for (guint i = 0; i < stages.order->len; i++) {
        const StageWork *work = stages.order->pdata[i];
        if (!continue_from_parent(&stages, work->stage, error) ||
            !start_slimming(&stages, work->stage, error) || !build_stage(&stages, work, error)) {
            *failed = steal_working_image(&stages, work->stage);
            return NULL;
        }
    }
    WorkingImage *goal = steal_working_image(&stages, options->plan->goal);
    for (guint i = 0; i < stages.order->len; i++) {
        WorkingImage *other =
            steal_working_image(&stages, ((StageWork *)stages.order->pdata[i])->stage);
        if (other) {
            working_image_note_records_of(goal, other);
            g_ptr_array_add(others, other);
        }
    }
    return goal;
}

/* From the goal back: a stage is carried out whole if a step that must run reads its files. */
static GHashTable *find_operations_to_run(const Stages *stages)
{
    GHashTable *needed = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) read = g_ptr_array_new();
    for (guint i = stages->order->len; i-- > 0;) {
        const StageWork *work = stages->order->pdata[i];
        stage_pins_add_needed(work->pins, needed);
        for (guint j = 0; j < work->stage->operations->len; j++) {
            Operation *operation = work->stage->operations->pdata[j];
            if (g_ptr_array_find(read, work->stage, NULL))
                g_hash_table_add(needed, operation);
            if (g_hash_table_contains(needed, operation))
                g_ptr_array_extend_and_steal(read, operation_list_stages(operation));
        }
    }
    return needed;
}

/* So that the lock serves every --target. One of them may well be for another platform only. */
static void pin_spare_stages(Stages *stages)
{
    const BuildOptions *options = stages->options;
    for (guint i = 0; i < options->plan->stages->len; i++) {
        const Stage *stage = options->plan->stages->pdata[i];
        bool has_digest = stage->base.kind == BASE_REGISTRY || stage->base.kind == BASE_LOCAL;
        g_autoptr(GError) problem = NULL;
        if (stage->base.mistake || g_hash_table_contains(stages->working_images, stage))
            continue;
        if (has_digest)
            open_base(stage, stages, &problem);
        else
            pinning_get_stage(options->pinning, stage, &problem);
        if (problem)
            progress_warn("the unused stage '%s' is not pinned: %s", stage->name, problem->message);
    }
}

bool stages_pin(const BuildOptions *options, GError **error)
{
    g_auto(Stages) stages = { 0 };
    if (!stages_prepare(&stages, options, error))
        return false;
    /* A Dockerfile has no steps that a solver could pin. */
    if (options->plan->dockerfile) {
        pin_spare_stages(&stages);
        return true;
    }
    g_autoptr(GHashTable) needed = find_operations_to_run(&stages);
    for (guint i = 0; i < stages.order->len; i++) {
        if (!steps_lock_stage(options, stages.order->pdata[i], needed, error))
            return false;
    }
    return true;
}
