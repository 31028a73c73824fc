#include "builder/steps/step.h"

#include "builder/cuda/target.h"
#include "builder/install/conda/cuda.h"
#include "builder/recipe/variables.h"
#include "builder/steps/any_uid.h"
#include "builder/steps/configure.h"
#include "builder/steps/copy.h"
#include "builder/steps/install_step.h"
#include "builder/steps/model_step.h"
#include "builder/steps/project.h"
#include "builder/steps/run_mounts.h"
#include "builder/steps/secrets.h"
#include "image/config.h"
#include "support/text.h"

/* What the steps of one stage share. */
typedef struct {
    Supply supply;
    GArray *unpinned_trees; /* as in InputSources */
    json_t *planned;        /* as in InstallContext */
} StageState;

static void stage_state_clear(StageState *state)
{
    g_array_unref(state->unpinned_trees);
    json_decref(state->planned);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(StageState, stage_state_clear)

/* An operation, with its variables expanded for the image that it meets. */
typedef struct {
    const BuildOptions *options;
    WorkingImage *working;
    const Operation *operation;
    const StageState *state;
    StepPins *locked;
    GStrv env;
    char *user;
    char *workdir;
    GPtrArray *secrets;
    RunMounts *mounts;
} Step;

static void step_clear(Step *step)
{
    g_strfreev(step->env);
    g_free(step->user);
    g_free(step->workdir);
    run_mounts_free(step->mounts);
    g_clear_pointer(&step->secrets, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Step, step_clear)

static bool may_compile(const Operation *operation)
{
    return operation->kind == OPERATION_EXEC || operation->kind == OPERATION_PROJECT ||
           (operation->kind == OPERATION_INSTALL && !operation->install.installer->is_system);
}

/* A base's own architecture list names every GPU, so the target's replaces it. */
static void set_compiler_env(Step *step)
{
    const json_t *config = step->working->config, *base = step->working->base->config;
    Version toolkit = version_scan(config_get_env(config, "CUDA_VERSION"));
    g_auto(GStrv) settings = target_dup_compiler_env(step->options->target, toolkit);
    for (char **setting = settings; *setting; setting++) {
        g_autofree char *name = g_strndup(*setting, strcspn(*setting, "="));
        if (g_strcmp0(config_get_env(config, name), config_get_env(base, name)) == 0)
            env_overlay(&step->env, STRINGS(*setting));
    }
}

/* With no GPU in sight, conda would choose CPU builds. A conda step tells its own solver. */
static void set_conda_env(Step *step)
{
    const Target *target = step->options->target;
    Version base = version_scan(config_get_env(step->working->config, "CUDA_VERSION"));
    Version cuda = conda_cuda_range_for(target, base).driver;
    if (!target_is_empty(target) && cuda.count)
        step->env =
            g_environ_setenv(step->env, "CONDA_OVERRIDE_CUDA", version_format(cuda).text, FALSE);
}

static bool expand_own_settings(Step *step, GError **error)
{
    const Operation *operation = step->operation;
    if (operation->is_literal) {
        env_overlay(&step->env, (const char *const *)operation->env);
        step->user = g_strdup(operation->user);
        return true;
    }
    return variables_assign(&step->env, operation->env, error) &&
           (!operation->user || (step->user = variables_expand(operation->user, step->env, error)));
}

static bool step_prepare(Step *step, GError **error)
{
    const Operation *operation = step->operation;
    const json_t *config = step->working->config;
    if (operation->kind == OPERATION_CONFIGURE)
        return true;
    step->env = config_dup_env(config);
    if (may_compile(operation))
        set_compiler_env(step);
    if (operation->kind == OPERATION_EXEC)
        set_conda_env(step);
    if (!expand_own_settings(step, error))
        return false;
    g_auto(GStrv) base_env = config_dup_env(step->working->base->config);
    suspects_add_variables(step->working->suspects, step->env, base_env);
    step->workdir = configure_resolve_path(config, operation->workdir ?: ".", step->env, error);
    return step->workdir &&
           (step->secrets = secrets_select(step->options->secrets, operation->secrets, error));
}

static Sandbox sandbox_of(const Step *step, const Rootfs *below, Tree *draft)
{
    return (Sandbox){
        .runtime = step->options->host->sandboxes,
        .store = step->options->host->store,
        .rootfs = below,
        .draft = draft,
        .env = (const char *const *)step->env,
        .user = step->user,
        .workdir = step->workdir,
        .network = step->options->host->network,
        .secrets = step->secrets,
        .settings = step->options->settings,
    };
}

/* A secret's name is an input, but never its value. */
static json_t *common_inputs(const Step *step)
{
    return json_pack("{s:o, s:o, s:o, s:o}", "env", json_from_strv((const char *const *)step->env),
                     "user", json_text(step->user), "workdir", json_text(step->workdir), "secrets",
                     json_from_strv((const char *const *)step->operation->secrets));
}

static StepSecrets secrets_of(const BuildOptions *options)
{
    return (StepSecrets){ options->secrets, options->ssh_agents };
}

static bool run_exec(const Rootfs *below, Tree *draft, void *context, GError **error)
{
    const Step *step = context;
    g_auto(GStrv) env = g_strdupv(step->options->plan->proxies);
    env_overlay(&env, (const char *const *)step->env);
    Command command = { .argv = (const char *const *)step->operation->argv,
                        .env = (const char *const *)env,
                        .offline = step->operation->offline || step->options->offline };
    return run_mounts_run(step->mounts, sandbox_of(step, below, draft), command, error);
}

static bool apply_exec(Step *step, GError **error)
{
    const Operation *operation = step->operation;
    json_auto_t *inputs = common_inputs(step);
    json_object_update_new(
        inputs,
        json_pack("{s:o, s:b, s:[]}", "exec", json_from_strv((const char *const *)operation->argv),
                  "offline", operation->offline || step->options->offline, "mounts"));
    const SandboxSettings *settings = step->options->settings;
    if (settings && settings->hostname)
        json_object_set_new(inputs, "hostname", json_text(settings->hostname));
    step->mounts =
        run_mounts_gather(operation->mounts, &step->state->supply, secrets_of(step->options),
                          json_object_get(inputs, "mounts"), error);
    return step->mounts &&
           working_image_apply(step->working, operation->title, inputs, run_exec, step, error);
}

static InstallStep install_step_of(const Step *step)
{
    return (InstallStep){
        .options = step->options,
        .working = step->working,
        .operation = step->operation,
        .sandbox = sandbox_of(step, NULL, NULL),
        .locked = step->locked,
        .planned = step->state->planned,
        .unpinned_trees = step->state->unpinned_trees,
    };
}

static ModelStep model_step_of(const Step *step)
{
    return (ModelStep){ step->options, step->working, step->operation, sandbox_of(step, NULL, NULL),
                        step->locked };
}

static bool apply_unpinned(Step *step, GError **error)
{
    const Operation *operation = step->operation;
    if (operation->kind == OPERATION_EXEC)
        return apply_exec(step, error);
    if (operation->kind == OPERATION_PROJECT) {
        InstallStep install = install_step_of(step);
        json_auto_t *inputs = common_inputs(step);
        return project_step_apply(&install, &step->state->supply, inputs, error);
    }
    if (operation->kind == OPERATION_COPY) {
        CopyStep copy = { .request = &operation->copy,
                          .supply = &step->state->supply,
                          .env = operation->is_literal ? NULL : step->env,
                          .workdir = step->workdir,
                          .user = step->user };
        return copy_apply(step->working, &copy, operation->title, error);
    }
    GStrv writable = operation->settings.any_uid;
    return writable ? any_uid_apply(step->working, writable, error)
                    : configure_apply(step->working, operation, error);
}

static bool step_apply(Step *step, GError **error)
{
    if (step->operation->kind == OPERATION_INSTALL) {
        InstallStep install = install_step_of(step);
        json_auto_t *inputs = common_inputs(step);
        return install_step_apply(&install, inputs, error);
    }
    if (step->operation->kind == OPERATION_MODEL) {
        ModelStep model = model_step_of(step);
        return model_step_apply(&model, error);
    }
    const GPtrArray *snapshots = step->working->snapshots;
    guint count = snapshots->len;
    if (!apply_unpinned(step, error))
        return false;
    for (; count < snapshots->len; count++)
        g_array_append_val(step->state->unpinned_trees, ((Snapshot *)snapshots->pdata[count])->id);
    return true;
}

static bool step_lock(Step *step, bool is_needed, GError **error)
{
    const Operation *operation = step->operation;
    if (operation->kind == OPERATION_CONFIGURE)
        return !is_needed || step_apply(step, error);
    InstallStep install = install_step_of(step);
    if (operation->kind == OPERATION_INSTALL && !install_step_renew_pins(&install, error))
        return false;
    ModelStep model = model_step_of(step);
    if (operation->kind == OPERATION_MODEL)
        return model_step_renew_pin(&model, error) && (!is_needed || step_apply(step, error));
    if (is_needed) {
        progress_note("carrying it out, because a later step's solver may need the result");
        return step_apply(step, error);
    }
    if (operation->kind == OPERATION_INSTALL)
        pins_group_by_installer(step->state->planned, step->locked->pins,
                                operation->install.installer->name);
    else
        progress_note("not needed for the lock");
    return true;
}

bool steps_look_ahead(const BuildOptions *options, const Stage *stage, const WorkingImage *base,
                      GError **error)
{
    for (guint i = 0; i < stage->operations->len; i++) {
        const Operation *operation = stage->operations->pdata[i];
        bool runs = operation->kind == OPERATION_EXEC || operation->kind == OPERATION_INSTALL;
        g_autoptr(GPtrArray) secrets = secrets_select(options->secrets, operation->secrets, error);
        if (!secrets || (runs && !working_image_prepare_to_run(base, error)) ||
            (operation->kind == OPERATION_EXEC &&
             !run_mounts_check(operation->mounts, secrets_of(options), error)))
            return plan_blame(options->plan, operation->position, operation->title, error);
    }
    return true;
}

static bool changes_files(const Operation *operation)
{
    return operation->kind != OPERATION_CONFIGURE || operation->settings.makes_workdir;
}

static void announce_step(const StageWork *work, guint index)
{
    const GPtrArray *operations = work->stage->operations;
    const Operation *operation = operations->pdata[index];
    if (!changes_files(operation))
        return;
    guint number = 0, count = 0;
    for (guint i = 0; i < operations->len; i++) {
        count += changes_files(operations->pdata[i]);
        number = i == index ? count : number;
    }
    progress_step("[%s%u/%u] %s", work->label, number, count, operation->title);
}

/* So that a shell in what is left meets what the step met. */
static void leave_for_inspection(const Step *step)
{
    json_t *config = step->working->config;
    if (step->workdir) {
        config_take(config, "Env", json_from_strv((const char *const *)step->env));
        config_take(config, "WorkingDir", json_text(step->workdir));
    }
    config_take(config, "User", step->user ? json_text(step->user) : NULL);
    config_take(config, "Entrypoint", NULL);
    config_take(config, "Cmd", json_from_strv(STRINGS("/bin/sh")));
}

static StageState stage_state_of(const BuildOptions *options, const StageWork *work)
{
    WorkingImage *working = g_hash_table_lookup(work->working_images, work->stage);
    return (StageState){
        .supply = { .host = options->host,
                    .plan = options->plan,
                    .options = options,
                    .working_images = work->working_images,
                    .own = working },
        .unpinned_trees = g_array_new(FALSE, FALSE, sizeof(Digest)),
        .planned = json_object(),
    };
}

static Step step_begin(const BuildOptions *options, const StageWork *work, const StageState *state,
                       guint index)
{
    announce_step(work, index);
    return (Step){
        .options = options,
        .working = g_hash_table_lookup(work->working_images, work->stage),
        .operation = work->stage->operations->pdata[index],
        .state = state,
        .locked = stage_pins_reach_step(work->pins, index),
    };
}

/* A step that misses the cache makes every later one miss. */
static bool installs_after(const Stage *stage, guint index)
{
    while (++index < stage->operations->len) {
        const Operation *operation = stage->operations->pdata[index];
        if (operation->kind == OPERATION_INSTALL || operation->kind == OPERATION_EXEC)
            return operation->kind == OPERATION_INSTALL &&
                   operation->install.installer->follows_pins;
    }
    return false;
}

bool steps_run_stage(const BuildOptions *options, const StageWork *work, GError **error)
{
    g_auto(StageState) state = stage_state_of(options, work);
    for (guint i = 0; i < work->stage->operations->len; i++) {
        g_auto(Step) step = step_begin(options, work, &state, i);
        step.working->runs_later = installs_after(work->stage, i);
        if (!step_prepare(&step, error) || !step_apply(&step, error)) {
            leave_for_inspection(&step);
            return plan_blame(options->plan, step.operation->position, step.operation->title,
                              error);
        }
    }
    return true;
}

bool steps_lock_stage(const BuildOptions *options, const StageWork *work, GHashTable *needed,
                      GError **error)
{
    g_auto(StageState) state = stage_state_of(options, work);
    for (guint i = 0; i < work->stage->operations->len; i++) {
        g_auto(Step) step = step_begin(options, work, &state, i);
        if (!step_prepare(&step, error) ||
            !step_lock(&step, g_hash_table_contains(needed, step.operation), error))
            return plan_blame(options->plan, step.operation->position, step.operation->title,
                              error);
    }
    return true;
}
