#include "builder/recipe/schedule.h"

#include "builder/recipe/dockerfile.h"

typedef struct {
    const Plan *plan;
    BaseOpener open_base;
    void *context;
    GPtrArray *order;
} Scheduler;

GPtrArray *operation_list_stages(const Operation *operation)
{
    GPtrArray *stages = g_ptr_array_new();
    if (operation->kind == OPERATION_COPY && operation->copy.from.stage)
        g_ptr_array_add(stages, operation->copy.from.stage);
    for (guint i = 0; operation->kind == OPERATION_EXEC && i < operation->mounts->len; i++) {
        const RunMount *mount = operation->mounts->pdata[i];
        if (mount->from.stage)
            g_ptr_array_add(stages, mount->from.stage);
    }
    return stages;
}

const Stage *stage_get_root(const Stage *stage)
{
    return stage->base.stage ? stage_get_root(stage->base.stage) : stage;
}

char *stage_dup_title(const Plan *plan, const Stage *stage)
{
    bool is_named = stage->name && !g_ascii_isdigit(*stage->name) && !stage->is_implied;
    const char *joint = plan->dockerfile ? " AS " : ", for the stage ";
    return g_strconcat(plan->dockerfile ? "FROM " : "base ", stage->base.text,
                       is_named ? joint : NULL, stage->name, NULL);
}

static bool open_stage(const Scheduler *scheduler, const Stage *stage, const json_t **config,
                       GError **error)
{
    if (stage->base.mistake)
        g_propagate_error(error, g_error_copy(stage->base.mistake));
    else if (!scheduler->open_base ||
             (*config = scheduler->open_base(stage, scheduler->context, error)))
        return true;
    g_autofree char *title = stage_dup_title(scheduler->plan, stage);
    return plan_blame(scheduler->plan, stage->base.position, title, error);
}

/* A stage names only earlier ones, so there is no cycle to guard against. */
static bool visit_stage(const Scheduler *scheduler, Stage *stage, GError **error)
{
    if (g_ptr_array_find(scheduler->order, stage, NULL))
        return true;
    const json_t *config = NULL;
    if (stage->base.stage ? !visit_stage(scheduler, stage->base.stage, error)
                          : !open_stage(scheduler, stage, &config, error))
        return false;
    if (scheduler->plan->dockerfile && !dockerfile_translate(scheduler->plan, stage, config, error))
        return false;
    for (guint i = 0; i < stage->operations->len; i++) {
        g_autoptr(GPtrArray) needed = operation_list_stages(stage->operations->pdata[i]);
        for (guint j = 0; j < needed->len; j++) {
            if (!visit_stage(scheduler, needed->pdata[j], error))
                return false;
        }
    }
    g_ptr_array_add(scheduler->order, stage);
    return true;
}

GPtrArray *plan_schedule(const Plan *plan, BaseOpener open_base, void *context, GError **error)
{
    g_autoptr(GPtrArray) order = g_ptr_array_new();
    Scheduler scheduler = {
        .plan = plan, .open_base = open_base, .context = context, .order = order
    };
    return visit_stage(&scheduler, plan->goal, error) ? g_steal_pointer(&order) : NULL;
}
