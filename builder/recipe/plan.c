#include "builder/recipe/plan.h"

#include <string.h>

#include "builder/cuda/query.h"
#include "support/redact.h"
#include "support/text.h"

enum {
    LONGEST_TITLE = 100,
    MOST_STAGES = 1000,
};

static GStrv empty_list(void)
{
    return g_new0(char *, 1);
}

static void settings_clear(Settings *settings)
{
    g_strfreev(settings->env);
    g_strfreev(settings->labels);
    g_strfreev(settings->expose);
    g_free(settings->user);
    g_free(settings->workdir);
    g_strfreev(settings->entrypoint);
    g_strfreev(settings->cmd);
    g_strfreev(settings->any_uid);
    json_decref(settings->exact);
}

static void copy_source_free(CopySource *source)
{
    g_free(source->name);
    g_free(source->text);
    g_free(source);
}

CopySource *copy_request_add(CopyRequest *request, SourceKind kind, const char *name)
{
    CopySource *source = g_new0(CopySource, 1);
    *source = (CopySource){ kind, g_strdup(name) };
    if (!request->sources)
        request->sources = g_ptr_array_new_with_free_func((GDestroyNotify)copy_source_free);
    g_ptr_array_add(request->sources, source);
    return source;
}

void copy_request_clear(CopyRequest *request)
{
    g_clear_pointer(&request->sources, g_ptr_array_unref);
    g_free(request->destination);
    g_free(request->from.folder);
    g_free(request->chown);
    g_free(request->chmod);
    g_free(request->checksum);
    g_strfreev(request->excludes);
}

static void run_mount_free(RunMount *mount)
{
    g_free(mount->target);
    g_free(mount->source);
    g_free(mount->from.folder);
    g_free(mount->id);
    g_free(mount->variable);
    g_free(mount);
}

RunMount *operation_add_mount(Operation *operation, RunMountKind kind)
{
    RunMount *mount = g_new0(RunMount, 1);
    mount->kind = kind;
    g_ptr_array_add(operation->mounts, mount);
    return mount;
}

/* Titles reach the image's history, so they leave out credentials. */
void operation_set_title(Operation *operation, const char *kind, const char *details)
{
    g_autofree char *valid = g_utf8_make_valid(details, -1);
    g_autofree char *text = redact_command(valid);
    g_strstrip(text);
    glong first_line = g_utf8_strlen(text, (gssize)strcspn(text, "\r\n"));
    char *end = g_utf8_offset_to_pointer(text, MIN(first_line, LONGEST_TITLE));
    operation->title =
        g_strdup_printf("%s %.*s%s", kind, (int)(end - text), text, *end ? " ..." : "");
}

static void operation_free(Operation *operation)
{
    switch (operation->kind) {
    case OPERATION_EXEC:
        g_strfreev(operation->argv);
        g_ptr_array_unref(operation->mounts);
        break;
    case OPERATION_COPY:
        copy_request_clear(&operation->copy);
        break;
    case OPERATION_INSTALL:
        install_request_clear(&operation->install);
        break;
    case OPERATION_PROJECT:
        break;
    case OPERATION_MODEL:
        model_request_clear(&operation->model);
        break;
    case OPERATION_CONFIGURE:
        settings_clear(&operation->settings);
        break;
    }
    g_free(operation->title);
    g_free(operation->user);
    g_free(operation->workdir);
    g_strfreev(operation->env);
    g_strfreev(operation->secrets);
    g_free(operation);
}

Operation *stage_add_operation(Stage *stage, OperationKind kind, Position position)
{
    Operation *operation = g_new0(Operation, 1);
    operation->kind = kind;
    operation->position = position;
    operation->env = empty_list();
    operation->secrets = empty_list();
    switch (kind) {
    case OPERATION_EXEC:
        operation->argv = empty_list();
        operation->mounts = g_ptr_array_new_with_free_func((GDestroyNotify)run_mount_free);
        break;
    case OPERATION_COPY:
    case OPERATION_PROJECT:
    case OPERATION_MODEL:
        break;
    case OPERATION_INSTALL:
        operation->install = (InstallRequest){ .packages = empty_list(),
                                               .channels = empty_list(),
                                               .args = empty_list() };
        break;
    case OPERATION_CONFIGURE:
        operation->settings =
            (Settings){ .env = empty_list(), .labels = empty_list(), .expose = empty_list() };
        break;
    }
    g_ptr_array_add(stage->operations, operation);
    return operation;
}

void base_clear(Base *base)
{
    g_free(base->text);
    g_free(base->distribution);
    g_free(base->suite);
    address_free(base->address);
    base_query_free(base->query);
    g_clear_error(&base->mistake);
}

void stage_free(Stage *stage)
{
    g_free(stage->name);
    base_clear(&stage->base);
    g_ptr_array_unref(stage->operations);
    g_free(stage);
}

Stage *plan_add_stage(const Plan *plan)
{
    Stage *stage = g_new0(Stage, 1);
    stage->operations = g_ptr_array_new_with_free_func((GDestroyNotify)operation_free);
    g_ptr_array_add(plan->stages, stage);
    return stage;
}

Stage *plan_find_stage(const Plan *plan, const char *name)
{
    for (guint i = 0; i < plan->stages->len; i++) {
        Stage *stage = plan->stages->pdata[i];
        if (stage->name && g_ascii_strcasecmp(stage->name, name) == 0)
            return stage;
    }
    return NULL;
}

bool plan_check_stage_name(const Plan *plan, const char *name, GError **error)
{
    if (plan->stages->len >= MOST_STAGES)
        return error_set(error, ERROR_USAGE, "there are more than %d stages", MOST_STAGES);
    if (!name)
        return true;
    if (!g_regex_match_simple("^[A-Za-z][\\w.-]*\\z", name, G_REGEX_RAW, 0)) {
        error_set(error, ERROR_USAGE, "'%s' cannot name a stage", name);
        return error_hint(error,
                          "start with a letter, and go on with those, digits, '_', '-', '.'");
    }
    return !plan_find_stage(plan, name) ||
           error_set(error, ERROR_USAGE, "there is a stage '%s' already", name);
}

bool plan_refuse_stage(const Plan *plan, const char *name, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (guint i = 0; i < plan->stages->len; i++) {
        const Stage *stage = plan->stages->pdata[i];
        if (stage->name)
            g_ptr_array_add(names, stage->name);
    }
    g_autofree char *list = text_array_join(names, ", ");
    error_set(error, ERROR_USAGE, "there is no stage '%s'", name);
    return *list && error_hint(error, "these are: %s", list);
}

bool plan_blame(const Plan *plan, Position position, const char *title, GError **error)
{
    if (position.column)
        error_wrap(error, "%s:%d:%d: %s", plan->file, position.line, position.column, title);
    else
        error_wrap(error, "%s:%d: %s", plan->file, position.line, title);
    return error_locate(error, title, position.line);
}
