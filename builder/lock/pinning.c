#include "builder/lock/pinning.h"

#include <string.h>

#include "builder/install/conda/spec.h"
#include "builder/install/index_auth.h"
#include "builder/install/pins.h"
#include "builder/recipe/variables.h"
#include "builder/store/host_path.h"
#include "image/config.h"
#include "support/file.h"
#include "support/redact.h"
#include "support/text.h"

typedef struct {
    StepPins public;
    char *title; /* without credentials */
    Digest inputs;
    Digest literal_inputs; /* with the tokens in addresses, as 0.1.0's lock files have it */
    bool reads_more;       /* than `inputs` covers: an address, or a project's files */
    bool must_run;
} SurveyedStep;

struct Pinning {
    const Plan *plan;
    const Stage *stage;
    PinningMode mode;
    GStrv update;
    char *path;
    Lock *saved;       /* NULL if there is no file */
    const Lock *basis; /* the same, unless all its pins are let go */
    Lock *current;     /* only its target and base are filled in */
    const Target *target;
    BasePin base_pin;
    bool warned;
    SurveyedStep *steps; /* one for each operation, once surveyed */
    /* The other stages' pinnings borrow `update`, `path` and their locks from the outermost. */
    Pinning *outermost;
    GPtrArray *others;
};

static guint count_operations(const Pinning *pinning)
{
    return pinning->steps ? pinning->stage->operations->len : 0;
}

static const Operation *get_operation(const Pinning *pinning, guint index)
{
    return pinning->stage->operations->pdata[index];
}

/* NULL for an operation that installs nothing. */
static const Installer *get_installer(const Pinning *pinning, guint index)
{
    const Operation *operation = get_operation(pinning, index);
    return operation->kind == OPERATION_INSTALL ? operation->install.installer : NULL;
}

/* Only the first cause is worth telling, since the rest follow from it. */
G_GNUC_PRINTF(3, 4)
static bool report_stale(Pinning *pinning, GError **error, const char *format, ...)
{
    if (!pinning->saved || pinning->mode == PINNING_RENEW || pinning->outermost->warned)
        return true;
    g_autofree char *cause = TEXT_FROM_VARARGS(format);
    if (pinning->mode == PINNING_REQUIRE) {
        error_set(error, ERROR_USAGE, "'%s' is stale: %s", pinning->path, cause);
        return error_hint(error, "run 'cukiln lock', which keeps the pins that still hold");
    }
    progress_warn("'%s' is stale: %s; keeping the pins that still hold until you run 'cukiln lock'",
                  pinning->path, cause);
    pinning->outermost->warned = true;
    return true;
}

/* As pip compares names. */
static char *dup_plain_name(const char *name)
{
    return g_strdelimit(g_ascii_strdown(name, -1), "_.", '-');
}

static bool is_updated(const Pinning *pinning, const char *name)
{
    g_autofree char *plain = dup_plain_name(name);
    return pinning->update && g_strv_contains((const char *const *)pinning->update, plain);
}

static void list_pinned_names(const Lock *lock, GStrv *names)
{
    for (guint i = 0; i < lock->steps->len; i++) {
        const LockedStep *step = lock->steps->pdata[i];
        for (size_t j = 0; j < json_array_size(step->pins); j++) {
            g_autofree char *name =
                dup_plain_name(json_get_text(json_array_get(step->pins, j), "name"));
            strv_append(names, name);
        }
    }
    for (guint i = 0; i < lock->stages->len; i++)
        list_pinned_names(lock->stages->pdata[i], names);
}

static bool check_updates(const Pinning *pinning, GError **error)
{
    g_auto(GStrv) known = g_strdupv((GStrv)STRINGS("base"));
    list_pinned_names(pinning->saved, &known);
    for (char **name = pinning->update; *name; name++) {
        if (g_strv_contains((const char *const *)known, *name))
            continue;
        error_set(error, ERROR_USAGE, "'%s' pins no package called '%s'", pinning->path, *name);
        const char *nearest = text_nearest(*name, (const char *const *)known);
        return nearest ? error_hint(error, "did you mean '%s'?", nearest)
                       : error_hint(error, "a folder goes before --update, and packages after it");
    }
    return true;
}

static char *dup_base_request(const Base *base)
{
    GString *text = g_string_new(base->text);
    if (base->kind == BASE_REGISTRY && base->query->family)
        g_string_append_printf(text, " family %s", base->query->family);
    if (base->kind == BASE_REGISTRY && *base->query->cuda.text)
        g_string_append_printf(text, " cuda %s", base->query->cuda.text);
    return g_string_free(text, FALSE);
}

static bool load(Pinning *pinning, GError **error)
{
    if (!host_path_check_found(pinning->plan->context_dir, pinning->path, error))
        return false;
    g_autoptr(GError) problem = NULL;
    pinning->saved = lock_load(pinning->path, &problem);
    if (pinning->saved)
        return !pinning->update || check_updates(pinning, error);
    if (!error_is(problem, ERROR_NOT_FOUND)) {
        g_propagate_error(error, g_steal_pointer(&problem));
        return false;
    }
    if (pinning->mode != PINNING_REQUIRE)
        return true;
    error_set(error, ERROR_USAGE, "--locked needs '%s', which does not exist", pinning->path);
    return error_hint(error, "run 'cukiln lock' to write it");
}

static bool compare_heads(Pinning *pinning, GError **error)
{
    const Lock *basis = pinning->basis, *current = pinning->current;
    if (!basis)
        return true;
    if (!json_equal(basis->target, current->target)) {
        g_autoptr(Target) earlier = target_from_json(basis->target, NULL);
        g_autofree char *was = earlier ? target_describe(earlier) : g_strdup("another target");
        g_autofree char *now = target_describe(pinning->target);
        bool ok = g_str_equal(was, now)
                      ? report_stale(pinning, error, "it is for another 'compat' or 'platform'")
                      : report_stale(pinning, error, "it is for %s, not %s", was, now);
        if (!ok)
            return false;
    }
    if (!g_str_equal(basis->base, current->base))
        return report_stale(pinning, error, "it is for the base '%s', not '%s'", basis->base,
                            current->base);
    if (!is_updated(pinning, "base"))
        pinning->base_pin = (BasePin){ basis->base_tag, basis->base_digest };
    return true;
}

Pinning *pinning_open(const Plan *plan, const Target *target, PinningMode mode,
                      const char *const *update, GError **error)
{
    g_autoptr(Pinning) pinning = g_new0(Pinning, 1);
    *pinning =
        (Pinning){ plan, plan->stages->pdata[plan->stages->len - 1], mode, .target = target };
    pinning->path = lock_path_for(plan->file);
    pinning->outermost = pinning;
    pinning->others = g_ptr_array_new_with_free_func((GDestroyNotify)pinning_free);
    pinning->current = lock_new();
    pinning->current->target = target_to_json(target);
    pinning->current->base = dup_base_request(&pinning->stage->base);
    for (const char *const *name = update; name && *name; name++) {
        g_autofree char *plain = dup_plain_name(*name);
        strv_append(&pinning->update, plain);
    }
    if (!load(pinning, error))
        return NULL;
    pinning->basis = update && !*update ? NULL : pinning->saved;
    return compare_heads(pinning, error) ? g_steal_pointer(&pinning) : NULL;
}

static void forget_survey(Pinning *pinning)
{
    for (guint i = 0; i < count_operations(pinning); i++) {
        json_decref(pinning->steps[i].public.pins);
        json_decref(pinning->steps[i].public.reads);
        g_free(pinning->steps[i].title);
        pinning->steps[i] = (SurveyedStep){ 0 };
    }
}

void pinning_free(Pinning *pinning)
{
    if (!pinning)
        return;
    forget_survey(pinning);
    g_free(pinning->steps);
    if (pinning->outermost == pinning) {
        g_ptr_array_unref(pinning->others);
        g_strfreev(pinning->update);
        g_free(pinning->path);
        lock_free(pinning->saved);
        lock_free(pinning->current);
    }
    g_free(pinning);
}

Pinning *pinning_enter_stage(Pinning *pinning, const Stage *stage, GError **error)
{
    if (stage == pinning->stage)
        return pinning;
    for (guint i = 0; i < pinning->others->len; i++) {
        if (((Pinning *)pinning->others->pdata[i])->stage == stage)
            return pinning->others->pdata[i];
    }
    Lock *saved = lock_find_stage(pinning->saved, stage->name);
    Pinning *other = g_new0(Pinning, 1);
    *other = (Pinning){ pinning->plan,
                        stage,
                        pinning->mode,
                        pinning->update,
                        pinning->path,
                        saved,
                        pinning->basis ? saved : NULL,
                        lock_add_stage(pinning->current, stage->name),
                        .target = pinning->target,
                        .outermost = pinning };
    other->current->base = dup_base_request(&stage->base);
    g_ptr_array_add(pinning->others, other);
    bool usable = saved ? compare_heads(other, error)
                        : report_stale(pinning, error, "it lacks the stage '%s'", stage->name);
    return usable ? other : NULL;
}

bool pinning_is_required(const Pinning *pinning)
{
    return pinning->mode == PINNING_REQUIRE;
}

const BasePin *pinning_get_base(const Pinning *pinning)
{
    return *pinning->base_pin.digest.text ? &pinning->base_pin : NULL;
}

void pinning_set_base(Pinning *pinning, const char *tag, const Digest *digest)
{
    text_assign(&pinning->current->base_tag, tag);
    pinning->current->base_digest = *digest;
}

/* Gives each file that holds a token another digest, of what it says without that. */
static json_t *digest_without_tokens(Inputs *inputs, json_t *files)
{
    json_t *digests = json_object(), *digest;
    const char *path;
    json_object_foreach (files, path, digest) {
        const char *text = inputs_read_file(inputs, path, G_MAXINT, NULL) ?: "";
        g_autofree char *lasting = redact_renewable(text);
        g_auto(GStrv) lines = text_split_lines(lasting);
        json_auto_t *list = json_from_strv((const char *const *)lines);
        if (!g_str_equal(lasting, text))
            json_object_set_new(digests, path, json_string(digest_of_json(list).text));
    }
    return digests;
}

/* A lock holds at every site and outlives a token, so neither mirrors nor credentials count. */
static json_t *describe_operation(const Pinning *pinning, const Operation *operation,
                                  const Store *store, GStrv env, bool *reads_more,
                                  json_t **tokenless, GError **error)
{
    if (operation->kind == OPERATION_CONFIGURE)
        return json_from_strv((const char *const *)operation->settings.env);
    if (operation->kind == OPERATION_EXEC)
        return json_from_strv((const char *const *)operation->argv);
    if (operation->kind == OPERATION_COPY)
        return json_text(operation->title);

    const InstallRequest *request = &operation->install;
    g_autoptr(Inputs) files = inputs_new((InputSources){ .context_dir = pinning->plan->context_dir,
                                                         .recipe_file = pinning->plan->file,
                                                         .store = store });
    const InstallContext context = {
        .sandbox = { .store = store,
                     .env = (const char *const *)env,
                     .network = inputs_get_network(files) },
        .inputs = files,
        .target = pinning->target,
        .python = pinning->plan->python,
    };
    json_t *inputs = install_request_describe(request, &context, error);
    bool has_projects = json_object_del(json_object_get(inputs, "described"), "sources") == 0;
    *tokenless = digest_without_tokens(
        files, json_object_get(json_object_get(inputs, "described"), "files"));
    *reads_more = has_projects || inputs_skipped_addresses(files);
    return inputs;
}

static Digest chain_digest(const Digest *below, json_t *description, GStrv env,
                           char *(*redact)(const char *))
{
    json_auto_t *link =
        json_pack("[s, O, o]", below->text, description, json_from_strv((const char *const *)env));
    g_autoptr(GBytes) text = json_to_bytes(link);
    g_autofree char *lasting = redact(g_bytes_get_data(text, NULL));
    g_autofree char *bare = url_without_credentials(lasting);
    return digest_of_data(bare, strlen(bare));
}

/* Each step's inputs take in those of all before it. What copied files hold is left to `reads`. */
static bool digest_steps(Pinning *pinning, const Store *store, const json_t *config, GError **error)
{
    const Lock *current = pinning->current;
    json_auto_t *head =
        json_pack("[O, s, s]", current->target, current->base, current->base_digest.text);
    Digest chain = digest_of_json(head), literal = chain;
    g_auto(GStrv) env = config_dup_env(config);
    for (guint i = 0; i < count_operations(pinning); i++) {
        const Operation *operation = get_operation(pinning, i);
        if (operation->kind == OPERATION_CONFIGURE)
            variables_assign(&env, operation->settings.env, NULL);
        g_auto(GStrv) own_env = g_strdupv(env);
        variables_assign(&own_env, operation->env, NULL);
        json_auto_t *tokenless = NULL;
        json_auto_t *description = describe_operation(
            pinning, operation, store, own_env, &pinning->steps[i].reads_more, &tokenless, error);
        if (!description)
            return plan_blame(pinning->plan, operation->position, operation->title, error);
        literal = chain_digest(&literal, description, operation->env, g_strdup);
        json_object_update(json_object_get(json_object_get(description, "described"), "files"),
                           tokenless);
        chain = chain_digest(&chain, description, operation->env, redact_renewable);
        pinning->steps[i].literal_inputs = literal;
        pinning->steps[i].inputs = chain;
        pinning->steps[i].title = url_without_credentials(operation->title ?: "");
    }
    return true;
}

static bool has_same_inputs(const SurveyedStep *step, const LockedStep *locked)
{
    return digest_equal(&locked->inputs, &step->inputs) ||
           digest_equal(&locked->inputs, &step->literal_inputs);
}

/* How likely it is that `locked` is the step at `index` before an edit; 0 if it cannot be. */
static guint rate_likeness(const Pinning *pinning, guint index, const LockedStep *locked)
{
    const Installer *installer = get_installer(pinning, index);
    if (!installer || !g_str_equal(installer->name, locked->installer))
        return 0;
    if (has_same_inputs(&pinning->steps[index], locked))
        return G_MAXUINT;
    if (g_str_equal(locked->title, pinning->steps[index].title))
        return G_MAXUINT - 1;
    guint likeness = 1;
    for (char **package = get_operation(pinning, index)->install.packages; *package; package++) {
        g_autofree char *name = conda_spec_dup_name(*package);
        likeness += pins_have(locked->pins, name);
    }
    return likeness;
}

static void take_pins(Pinning *pinning, guint index, const LockedStep *locked)
{
    StepPins *step = &pinning->steps[index].public;
    step->pins = json_array();
    step->reads = json_incref(locked->reads);
    for (size_t i = 0; i < json_array_size(locked->pins); i++) {
        json_t *pin = json_array_get(locked->pins, i);
        if (!is_updated(pinning, json_get_text(pin, "name")))
            json_array_append(step->pins, pin);
    }
    step->holds = has_same_inputs(&pinning->steps[index], locked) &&
                  json_array_size(step->pins) == json_array_size(locked->pins);
}

/* Pairs steps with the lock's, the most alike first. Gives one of the lock's that is left over. */
static const LockedStep *match_steps(Pinning *pinning)
{
    g_autoptr(GPtrArray) unmatched = g_ptr_array_new();
    if (pinning->basis)
        g_ptr_array_extend(unmatched, pinning->basis->steps, NULL, NULL);
    for (;;) {
        guint best = 0, best_step = 0, best_locked = 0;
        for (guint i = 0; i < count_operations(pinning); i++) {
            for (guint j = 0; !pinning->steps[i].public.pins && j < unmatched->len; j++) {
                guint likeness = rate_likeness(pinning, i, unmatched->pdata[j]);
                if (likeness > best) {
                    best = likeness;
                    best_step = i;
                    best_locked = j;
                }
            }
        }
        if (!best)
            return unmatched->len ? unmatched->pdata[0] : NULL;
        take_pins(pinning, best_step, g_ptr_array_remove_index(unmatched, best_locked));
    }
}

static bool mentions_python(const InstallRequest *request)
{
    for (char **package = request->packages; *package; package++) {
        if (strstr(*package, "python"))
            return true;
    }
    return false;
}

/*
 * Whether solving `later` needs the files of `earlier`. A solver can allow for packages that are
 * only planned, but a command may do anything, R may come from conda, and pins name no prefix.
 * Nor do they say what a Python package requires, which conda must respect in those of others.
 */
static bool solving_needs(const Operation *later, const Operation *earlier)
{
    if (earlier->kind != OPERATION_INSTALL)
        return true;
    const InstallRequest *solved = &later->install, *other = &earlier->install;
    bool for_conda = solved->installer == &conda_installer;
    if (other->installer == &apt_installer)
        return for_conda ? solved->file || later->user || mentions_python(other)
                         : solved->installer != &apt_installer;
    if (!installer_follows_pins(other->installer))
        return false;
    /* An environment file may have a pip section. */
    if (for_conda && (other->installer == &pip_installer || other->file))
        return true;
    return solved->installer == &r_installer ||
           (installer_follows_pins(solved->installer) && (solved->prefix || other->prefix));
}

/* The same for carrying out `later`. A copy needs only its owner to exist. */
static bool running_needs(const Operation *later, const Operation *earlier)
{
    if (later->kind == OPERATION_COPY)
        return (later->user || later->copy.chown) &&
               (earlier->kind != OPERATION_INSTALL || earlier->install.installer == &apt_installer);
    if (later->kind == OPERATION_INSTALL && later->install.installer == &apt_installer)
        return earlier->kind != OPERATION_INSTALL || earlier->install.installer == &apt_installer;
    return later->kind != OPERATION_CONFIGURE;
}

static void mark_steps_to_run(Pinning *pinning)
{
    for (guint i = count_operations(pinning); i-- > 0;) {
        const Operation *later = get_operation(pinning, i);
        const StepPins *step = &pinning->steps[i].public;
        bool solved = later->kind == OPERATION_INSTALL && (!step->holds || step->in_doubt);
        for (guint j = 0; j < i; j++) {
            const Operation *earlier = get_operation(pinning, j);
            pinning->steps[j].must_run |=
                (solved && solving_needs(later, earlier)) ||
                (pinning->steps[i].must_run && running_needs(later, earlier));
        }
    }
}

bool pinning_survey(Pinning *pinning, const Store *store, const json_t *config, GError **error)
{
    pinning->steps = pinning->steps ?: g_new0(SurveyedStep, pinning->stage->operations->len + 1);
    if (!pinning->saved && pinning->mode != PINNING_RENEW)
        return true;
    if (pinning->basis &&
        !digest_equal(&pinning->basis->base_digest, &pinning->current->base_digest) &&
        !report_stale(pinning, error, "the base has changed"))
        return false;
    forget_survey(pinning);
    if (!digest_steps(pinning, store, config, error))
        return false;

    const LockedStep *left_over = match_steps(pinning);
    bool all_hold = true, in_doubt = false, any_in_doubt = false;
    for (guint i = 0; i < count_operations(pinning); i++) {
        SurveyedStep *step = &pinning->steps[i];
        OperationKind kind = get_operation(pinning, i)->kind;
        in_doubt |= kind == OPERATION_COPY || kind == OPERATION_EXEC || step->reads_more;
        if (!get_installer(pinning, i))
            continue;
        /* Only conda and pip look at such things, but any step after a stale one is stale. */
        any_in_doubt |= in_doubt && installer_follows_pins(get_installer(pinning, i));
        step->public.in_doubt = any_in_doubt;
        all_hold = step->public.holds = all_hold && step->public.holds;
        if (!all_hold &&
            !report_stale(pinning, error,
                          step->public.pins ? "'%s', or what comes before it, has changed"
                                            : "it lacks the step '%s'",
                          step->title))
            return false;
    }
    mark_steps_to_run(pinning);
    return !left_over ||
           report_stale(pinning, error, "the recipe no longer has '%s'", left_over->title);
}

bool pinning_must_run(const Pinning *pinning, guint index)
{
    return pinning->steps[index].must_run;
}

static bool is_pinned_up_to(const Pinning *pinning, guint index, const char *name)
{
    for (guint i = 0; i <= index; i++) {
        if (get_installer(pinning, i) == get_installer(pinning, index) &&
            pins_have(pinning->steps[i].public.pins, name))
            return true;
    }
    return false;
}

/* A package that has moved here from another step keeps its pin. */
static void offer_other_pins(Pinning *pinning, guint index, const LockedStep *other)
{
    StepPins *step = &pinning->steps[index].public;
    for (size_t i = 0; i < json_array_size(other->pins); i++) {
        json_t *pin = json_array_get(other->pins, i);
        const char *name = json_get_text(pin, "name");
        if (json_object_get(pin, "removed") || is_updated(pinning, name) ||
            is_pinned_up_to(pinning, index, name))
            continue;
        step->pins = step->pins ?: json_array();
        json_array_append(step->pins, pin);
    }
}

StepPins *pinning_reach_step(Pinning *pinning, guint index)
{
    StepPins *step = &pinning->steps[index].public;
    const Installer *installer = get_installer(pinning, index);
    if (!pinning->basis || step->holds || !installer_follows_pins(installer))
        return step;
    for (guint i = 0; i < pinning->basis->steps->len; i++) {
        const LockedStep *other = pinning->basis->steps->pdata[i];
        if (g_str_equal(other->installer, installer->name))
            offer_other_pins(pinning, index, other);
    }
    pins_sort(step->pins);
    step->retargeted = !target_is_empty(pinning->target) &&
                       !json_equal(pinning->basis->target, pinning->current->target);
    return step;
}

bool pinning_find_stale(Pinning *pinning, guint index, const char *read, GError **error)
{
    for (guint i = index; i < count_operations(pinning); i++)
        pinning->steps[i].public.holds = false;
    return report_stale(pinning, error, "the step was not solved for the present state of %s",
                        read);
}

static void record_steps(const Pinning *pinning)
{
    Lock *lock = pinning->current;
    g_ptr_array_set_size(lock->steps, 0);
    for (guint i = 0; i < count_operations(pinning); i++) {
        const SurveyedStep *step = &pinning->steps[i];
        if (get_installer(pinning, i))
            lock_add_step(lock,
                          &(LockedStep){ step->title, (char *)get_installer(pinning, i)->name,
                                         step->inputs, step->public.reads, step->public.pins });
    }
}

static void copy_pins(Lock *lock, const Lock *saved)
{
    text_assign(&lock->base, saved->base);
    text_assign(&lock->base_tag, saved->base_tag);
    lock->base_digest = saved->base_digest;
    for (guint i = 0; i < saved->steps->len; i++)
        lock_add_step(lock, saved->steps->pdata[i]);
}

/* Locking one --target of a recipe must not lose what is pinned for another. */
static void keep_skipped_stages(const Pinning *pinning)
{
    if (!pinning->steps)
        copy_pins(pinning->current, pinning->saved);
    for (guint i = 0; i + 1 < pinning->plan->stages->len; i++) {
        const Stage *stage = pinning->plan->stages->pdata[i];
        const Lock *saved = lock_find_stage(pinning->saved, stage->name);
        if (saved && !lock_find_stage(pinning->current, stage->name))
            copy_pins(lock_add_stage(pinning->current, stage->name), saved);
    }
}

json_t *pinning_save(const Pinning *pinning, GError **error)
{
    const Lock *lock = pinning->current;
    record_steps(pinning);
    for (guint i = 0; i < pinning->others->len; i++)
        record_steps(pinning->others->pdata[i]);
    if (pinning->saved && !pinning->plan->dockerfile)
        keep_skipped_stages(pinning);
    g_autofree char *text = lock_to_text(lock);
    g_autofree char *saved = pinning->saved ? lock_to_text(pinning->saved) : NULL;
    g_autoptr(GBytes) content = g_bytes_new_static(text, strlen(text));
    if (g_strcmp0(text, saved) != 0 && !file_publish(pinning->path, content, error))
        return NULL;
    return lock_list_changes(pinning->saved, lock);
}

const char *pinning_get_path(const Pinning *pinning)
{
    return pinning->path;
}
