#include "builder/recipe/plan.h"

#include <string.h>

#include "builder/check/policy.h"
#include "builder/cuda/query.h"
#include "builder/cuda/target.h"
#include "builder/recipe/dockerfile.h"
#include "builder/recipe/recipe.h"
#include "builder/slim/options.h"
#include "builder/store/host_path.h"
#include "support/file.h"
#include "support/redact.h"
#include "support/size.h"
#include "support/text.h"

enum {
    LONGEST_TITLE = 100,
    MOST_STAGES = 1000,
};

#define LARGEST_DOCKERFILE (4 * MIB)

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

static void stage_free(Stage *stage)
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

Plan *plan_new(const char *context_dir, const char *file)
{
    Plan *plan = g_new(Plan, 1);
    *plan = (Plan){
        .file = g_strdup(file),
        .context_dir = g_strdup(context_dir),
        .stages = g_ptr_array_new_with_free_func((GDestroyNotify)stage_free),
        .written_target = target_new(),
        .check = check_policy_new(),
        .slim = slim_options_new(),
        .test = empty_list(),
        .smoke = empty_list(),
        .tags = empty_list(),
        .mirrors = mirror_table_new(),
    };
    return plan;
}

void plan_free(Plan *plan)
{
    if (!plan)
        return;
    g_free(plan->file);
    g_free(plan->context_dir);
    dockerfile_free(plan->dockerfile);
    g_strfreev(plan->arguments);
    g_strfreev(plan->proxies);
    g_ptr_array_unref(plan->stages);
    target_free(plan->written_target);
    check_policy_free(plan->check);
    slim_options_free(plan->slim);
    g_strfreev(plan->test);
    g_strfreev(plan->smoke);
    g_strfreev(plan->tags);
    g_strfreev(plan->annotations);
    g_free(plan->python);
    g_free(plan->compression);
    g_hash_table_unref(plan->mirrors);
    g_free(plan);
}

static char *find_first(const char *folder, const char *const *names)
{
    for (; *names; names++) {
        g_autofree char *path =
            g_str_equal(folder, ".") ? g_strdup(*names) : g_build_filename(folder, *names, NULL);
        if (g_file_test(path, G_FILE_TEST_EXISTS))
            return g_steal_pointer(&path);
    }
    return NULL;
}

char *plan_find_dockerfile(const char *folder)
{
    return find_first(folder, STRINGS("Dockerfile", "dockerfile", "Containerfile"));
}

static char *find_recipe(const char *folder, GError **error)
{
    g_autofree char *path =
        find_first(folder, STRINGS("cukiln.yaml", "cukiln.yml")) ?: plan_find_dockerfile(folder);
    if (path)
        return host_path_check_found(folder, path, error) ? g_steal_pointer(&path) : NULL;
    error_set(error, ERROR_USAGE, "there is no cukiln.yaml or Dockerfile in '%s'", folder);
    error_hint(error, "write one, starting with a line such as 'base: pytorch/pytorch', or name "
                      "a recipe with -f FILE");
    return NULL;
}

static bool check_context(const char *folder, GError **error)
{
    if (g_file_test(folder, G_FILE_TEST_IS_DIR))
        return true;
    if (!g_file_test(folder, G_FILE_TEST_EXISTS))
        return error_set(error, ERROR_USAGE, "there is no folder '%s'", folder);
    error_set(error, ERROR_USAGE, "'%s' is a file, not a folder", folder);
    return error_hint(error, "name a recipe with -f %s", folder);
}

static bool read_dockerfile(Plan *plan, GError **error)
{
    bool is_piped = g_str_equal(plan->file, "-");
    if (is_piped)
        text_assign(&plan->file, PLAN_STDIN);
    auto_fd int fd =
        is_piped ? dup(STDIN_FILENO) : file_open(AT_FDCWD, plan->file, O_RDONLY, error);
    g_autofree char *text = fd < 0 ? NULL : fd_read_text(fd, LARGEST_DOCKERFILE, plan->file, error);
    return text && dockerfile_read(text, plan, error);
}

static bool read_plan(Plan *plan, GError **error)
{
    if (!g_regex_match_simple("\\.(ya?ml|json)$", plan->file, G_REGEX_CASELESS | G_REGEX_RAW, 0))
        return read_dockerfile(plan, error);
    g_autoptr(YamlNode) root = yaml_node_load(plan->file, error);
    return root && recipe_read(root, plan, error);
}

Plan *plan_load(const char *context_dir, const char *file, GError **error)
{
    context_dir = context_dir ?: ".";
    if (!check_context(context_dir, error))
        return NULL;
    g_autofree char *path = file ? g_strdup(file) : find_recipe(context_dir, error);
    if (!path)
        return NULL;
    g_autoptr(Plan) plan = plan_new(context_dir, path);
    if (!read_plan(plan, error)) {
        error_recode(error, ERROR_USAGE);
        return NULL;
    }
    plan->goal = plan->stages->pdata[plan->stages->len - 1];
    return g_steal_pointer(&plan);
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

bool plan_bind(Plan *plan, const PlanOptions *options, const Platform *platform, GError **error)
{
    if (options->stage && *options->stage &&
        !(plan->goal = plan_find_stage(plan, options->stage))) {
        plan_refuse_stage(plan, options->stage, error);
        return error_hint(error, "--target names a stage; --gpu and --driver name the hardware");
    }
    /* A recipe's `any-uid` prepares its image, and no other stage. */
    plan->check->any_uid &= !plan->goal->name;
    if (plan->dockerfile)
        return dockerfile_bind(plan, options, platform, error);
    return !(options->arguments || options->contexts) ||
           error_set(error, ERROR_USAGE, "%s is for Dockerfiles, and '%s' is a recipe",
                     options->arguments ? "--build-arg" : "--build-context", plan->file);
}

bool plan_blame(const Plan *plan, Position position, const char *title, GError **error)
{
    if (position.column)
        error_wrap(error, "%s:%d:%d: %s", plan->file, position.line, position.column, title);
    else
        error_wrap(error, "%s:%d: %s", plan->file, position.line, title);
    return error_locate(error, title, position.line);
}
