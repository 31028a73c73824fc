#include "builder/dry_run.h"

#include <unistd.h>

#include "builder/store/context.h"
#include "builder/store/host_path.h"

/* The base may set any variable, and a Dockerfile's operations were expanded without it. */
static bool may_depend_on_base(const Operation *operation, const char *path)
{
    const char *text = operation->is_literal ? operation->title : path;
    return strchr(text, '$') || g_str_has_suffix(text, " ...");
}

static bool check_source(const Plan *plan, const Operation *operation, const FileOrigin *origin,
                         const char *pattern, const Store *store, GError **error)
{
    if (origin->stage || may_depend_on_base(operation, pattern))
        return true;
    g_autoptr(Context) context =
        origin->folder ? context_open(origin->folder, store, error)
                       : context_open_for(plan->context_dir, plan->file, store, error);
    g_autoptr(GPtrArray) matches = context ? context_match(context, pattern, error) : NULL;
    return matches != NULL;
}

static bool check_copy(const Plan *plan, const Operation *operation, const Store *store,
                       GError **error)
{
    const GPtrArray *sources = operation->copy.sources;
    for (guint i = 0; sources && i < sources->len; i++) {
        const CopySource *source = sources->pdata[i];
        if (source->kind == SOURCE_PATH &&
            !check_source(plan, operation, &operation->copy.from, source->name, store, error))
            return false;
    }
    return true;
}

static bool check_mounts(const Plan *plan, const Operation *operation, const Store *store,
                         GError **error)
{
    for (guint i = 0; operation->mounts && i < operation->mounts->len; i++) {
        const RunMount *mount = operation->mounts->pdata[i];
        if (mount->kind == MOUNT_BIND && mount->source &&
            !check_source(plan, operation, &mount->from, mount->source, store, error))
            return false;
    }
    return true;
}

static bool check_package_file(const Plan *plan, const Operation *operation, GError **error)
{
    const char *file = operation->install.file;
    if (!file || may_depend_on_base(operation, file) || strstr(file, "://"))
        return true;
    g_autofree char *inside = host_path_resolve(plan->context_dir, file, error);
    return inside != NULL;
}

static bool check_base(const Plan *plan, const Base *base, GError **error)
{
    if (base->kind != BASE_LOCAL || access(base->address->path, R_OK) == 0)
        return true;
    error_errno(error, "cannot read '%s'", base->address->path);
    return plan_blame(plan, base->position, base->text, error);
}

bool dry_run_check_files(const Plan *plan, const Stage *stage, const Store *store, GError **error)
{
    for (guint i = 0; i < stage->operations->len; i++) {
        const Operation *operation = stage->operations->pdata[i];
        OperationKind kind = operation->kind;
        if ((kind == OPERATION_COPY && !check_copy(plan, operation, store, error)) ||
            (kind == OPERATION_MODEL && operation->model.source == MODEL_FROM_CONTEXT &&
             !check_source(plan, operation, &(FileOrigin){ 0 }, operation->model.from, store,
                           error)) ||
            (kind == OPERATION_EXEC && !check_mounts(plan, operation, store, error)) ||
            (kind == OPERATION_INSTALL && !check_package_file(plan, operation, error)))
            return plan_blame(plan, operation->position, operation->title, error);
    }
    return check_base(plan, &stage->base, error);
}
