/* Makes, binds and frees a whole Plan. It calls the readers, which build on plan.c. */
#include "builder/check/policy.h"
#include "builder/cuda/target.h"
#include "builder/recipe/dockerfile.h"
#include "builder/recipe/recipe.h"
#include "builder/slim/options.h"
#include "builder/store/host_path.h"
#include "support/file.h"
#include "support/size.h"
#include "support/text.h"

#define LARGEST_DOCKERFILE (4 * MIB)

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
        .test = g_new0(char *, 1),
        .smoke = g_new0(char *, 1),
        .tags = g_new0(char *, 1),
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
    g_free(plan->piped);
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
    if (plan->piped)
        return dockerfile_read(plan->piped, plan, error);
    bool is_piped = g_str_equal(plan->file, "-");
    if (is_piped)
        text_assign(&plan->file, PLAN_STDIN);
    auto_fd int fd =
        is_piped ? dup(STDIN_FILENO) : file_open(AT_FDCWD, plan->file, O_RDONLY, error);
    g_autofree char *text = fd < 0 ? NULL : fd_read_text(fd, LARGEST_DOCKERFILE, plan->file, error);
    plan->piped = is_piped ? g_strdup(text) : NULL;
    return text && dockerfile_read(text, plan, error);
}

static bool read_plan(Plan *plan, GError **error)
{
    if (!g_regex_match_simple("\\.(ya?ml|json)$", plan->file, G_REGEX_CASELESS | G_REGEX_RAW, 0))
        return read_dockerfile(plan, error);
    g_autoptr(YamlNode) root = yaml_node_load(plan->file, error);
    return root && recipe_read(root, plan, error);
}

static Plan *load(const char *context_dir, const char *path, const char *piped, GError **error)
{
    g_autoptr(Plan) plan = plan_new(context_dir, path);
    plan->piped = g_strdup(piped);
    if (!read_plan(plan, error)) {
        error_recode(error, ERROR_USAGE);
        return NULL;
    }
    plan->goal = plan->stages->pdata[plan->stages->len - 1];
    return g_steal_pointer(&plan);
}

Plan *plan_load(const char *context_dir, const char *file, GError **error)
{
    context_dir = context_dir ?: ".";
    if (!check_context(context_dir, error))
        return NULL;
    g_autofree char *path = file ? g_strdup(file) : find_recipe(context_dir, error);
    return path ? load(context_dir, path, NULL, error) : NULL;
}

Plan *plan_reload(const Plan *first, GError **error)
{
    return load(first->context_dir, first->file, first->piped, error);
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
