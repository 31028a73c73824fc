#include "builder/lock/stage_pins.h"

#include <string.h>

#include "builder/install/conda/spec.h"
#include "builder/install/index_auth.h"
#include "builder/install/project.h"
#include "builder/install/python_site.h"
#include "builder/recipe/variables.h"
#include "image/config.h"
#include "support/redact.h"
#include "support/text.h"

struct StagePins {
    PinningPolicy *policy;
    const Stage *stage;
    const Lock *saved; /* NULL if there is none, or all its pins are let go */
    Lock *current;
    BasePin base;
    StepPins *steps; /* one for each operation, once compared */
};

/* Only the first cause is worth telling, since the rest follow from it. */
G_GNUC_PRINTF(3, 4)
static bool report_stale(PinningPolicy *policy, GError **error, const char *format, ...)
{
    if (!policy->has_file || policy->mode == PINNING_RENEW || policy->has_warned)
        return true;
    g_autofree char *cause = TEXT_FROM_VARARGS(format);
    if (policy->mode == PINNING_REQUIRE) {
        error_set(error, ERROR_USAGE, "'%s' is stale: %s", policy->path, cause);
        return error_hint(error, "run 'cukiln lock', which keeps the pins that still hold");
    }
    progress_warn("'%s' is stale: %s; keeping the pins that still hold until you run 'cukiln lock'",
                  policy->path, cause);
    policy->has_warned = true;
    return true;
}

static bool is_updated(const PinningPolicy *policy, const char *name)
{
    g_autofree char *plain = python_normalise_name(name);
    return policy->update && g_strv_contains((const char *const *)policy->update, plain);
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

static bool compare_target(const StagePins *pins, GError **error)
{
    if (json_equal(pins->saved->target, pins->current->target))
        return true;
    g_autoptr(Target) earlier = target_from_json(pins->saved->target, NULL);
    g_autofree char *was = earlier ? target_describe(earlier) : g_strdup("another target");
    g_autofree char *now = target_describe(pins->policy->target);
    return g_str_equal(was, now)
               ? report_stale(pins->policy, error, "it is for another 'compat' or 'platform'")
               : report_stale(pins->policy, error, "it is for %s, not %s", was, now);
}

static bool compare_base(StagePins *pins, GError **error)
{
    const Lock *saved = pins->saved;
    if (!g_str_equal(saved->base, pins->current->base))
        return report_stale(pins->policy, error, "it is for the base '%s', not '%s'", saved->base,
                            pins->current->base);
    if (!is_updated(pins->policy, "base"))
        pins->base = (BasePin){ saved->base_tag, saved->base_digest };
    return true;
}

StagePins *stage_pins_new(PinningPolicy *policy, const Stage *stage, const Lock *saved,
                          Lock *current, GError **error)
{
    StagePins pins = { .policy = policy, .stage = stage, .current = current };
    pins.saved = policy->update && !*policy->update ? NULL : saved;
    current->base = dup_base_request(&stage->base);
    if (pins.saved ? !compare_target(&pins, error) || !compare_base(&pins, error)
                   : !report_stale(policy, error, "it lacks the stage '%s'", stage->name))
        return NULL;
    pins.steps = g_new0(StepPins, 1);
    return g_memdup2(&pins, sizeof pins);
}

static void free_steps(StepPins *steps)
{
    for (StepPins *step = steps; step->operation; step++) {
        json_decref(step->pins);
        json_decref(step->reads);
        json_decref(step->model);
        g_free(step->title);
    }
    g_free(steps);
}

void stage_pins_free(StagePins *pins)
{
    free_steps(pins->steps);
    g_free(pins);
}

const BasePin *stage_pins_get_base(const StagePins *pins)
{
    return *pins->base.digest.text ? &pins->base : NULL;
}

void stage_pins_set_base(StagePins *pins, const char *tag, const Digest *digest)
{
    text_assign(&pins->current->base_tag, tag);
    pins->current->base_digest = *digest;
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
static json_t *describe_step(StepPins *step, const Store *store, GStrv env, json_t **tokenless,
                             GError **error)
{
    const Operation *operation = step->operation;
    if (operation->kind == OPERATION_CONFIGURE)
        return json_from_strv((const char *const *)operation->settings.env);
    if (operation->kind == OPERATION_EXEC)
        return json_from_strv((const char *const *)operation->argv);
    if (operation->kind == OPERATION_COPY || operation->kind == OPERATION_PROJECT)
        return json_text(operation->title);

    const Plan *plan = step->policy->plan;
    g_autoptr(Inputs) files = inputs_new((InputSources){
        .context_dir = plan->context_dir, .recipe_file = plan->file, .store = store });
    const InstallContext context = {
        .sandbox = { .store = store,
                     .env = (const char *const *)env,
                     .network = inputs_get_network(files) },
        .inputs = files,
        .target = step->policy->target,
        .python = plan->python,
    };
    json_t *inputs = install_request_describe(&operation->install, &context, error);
    bool has_projects = json_object_del(json_object_get(inputs, "described"), "sources") == 0;
    *tokenless = digest_without_tokens(
        files, json_object_get(json_object_get(inputs, "described"), "files"));
    step->reads_more = has_projects || inputs_skipped_addresses(files);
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

/* A project's lock decides no pin of its own step, but later steps were solved beside it. */
static void defer_project_lock(StepPins *step, json_t *described, json_t *earlier)
{
    json_t *own = json_object_get(described, PROJECT_LOCK_KEY);
    if (own) {
        step->reads_more = true;
        json_array_append(earlier, own);
        json_object_del(described, PROJECT_LOCK_KEY);
    } else if (json_array_size(earlier) && step->installer && step->installer->follows_pins) {
        json_object_set(described, "beside", earlier);
    }
}

/* Each step's inputs take in those of all before it. What copied files hold is left to `reads`. */
static bool digest_steps(StagePins *pins, const Store *store, const json_t *config, GError **error)
{
    const Lock *current = pins->current;
    json_auto_t *head =
        json_pack("[O, s, s]", current->target, current->base, current->base_digest.text);
    Digest chain = digest_of_json(head), literal = chain;
    g_auto(GStrv) env = config_dup_env(config);
    json_auto_t *project_locks = json_array();
    for (StepPins *step = pins->steps; step->operation; step++) {
        const Operation *operation = step->operation;
        if (operation->kind == OPERATION_MODEL)
            continue;
        if (operation->kind == OPERATION_CONFIGURE)
            variables_assign(&env, operation->settings.env, NULL);
        g_auto(GStrv) own_env = g_strdupv(env);
        variables_assign(&own_env, operation->env, NULL);
        json_auto_t *tokenless = NULL;
        json_auto_t *description = describe_step(step, store, own_env, &tokenless, error);
        if (!description)
            return plan_blame(pins->policy->plan, operation->position, operation->title, error);
        defer_project_lock(step, json_object_get(description, "described"), project_locks);
        step->literal_inputs = literal =
            chain_digest(&literal, description, operation->env, g_strdup);
        json_object_update(json_object_get(json_object_get(description, "described"), "files"),
                           tokenless);
        step->inputs = chain = chain_digest(&chain, description, operation->env, redact_renewable);
    }
    return true;
}

static bool has_same_inputs(const StepPins *step, const LockedStep *locked)
{
    return digest_equal(&locked->inputs, &step->inputs) ||
           digest_equal(&locked->inputs, &step->literal_inputs);
}

/* How likely it is that `locked` is this step before an edit; 0 if it cannot be. */
static guint rate_likeness(const StepPins *step, const LockedStep *locked)
{
    if (!step->installer || !g_str_equal(step->installer->name, locked->installer))
        return 0;
    if (has_same_inputs(step, locked))
        return G_MAXUINT;
    if (g_str_equal(locked->title, step->title))
        return G_MAXUINT - 1;
    guint likeness = 1;
    for (char **package = step->operation->install.packages; *package; package++) {
        g_autofree char *name = conda_spec_dup_name(*package);
        likeness += pins_have(locked->pins, name);
    }
    return likeness;
}

static void take_pins(StepPins *step, const LockedStep *locked)
{
    step->pins = json_array();
    step->reads = json_incref(locked->reads);
    PINS_FOR_EACH (pin, locked->pins) {
        if (!is_updated(step->policy, pin.name))
            json_array_append(step->pins, pin.json);
    }
    step->holds = has_same_inputs(step, locked) &&
                  json_array_size(step->pins) == json_array_size(locked->pins);
}

/* Pairs steps with the lock's, the most alike first. Gives one of the lock's that is left over. */
static const LockedStep *match_steps(StagePins *pins)
{
    g_autoptr(GPtrArray) unmatched = g_ptr_array_new();
    if (pins->saved)
        g_ptr_array_extend(unmatched, pins->saved->steps, NULL, NULL);
    for (;;) {
        StepPins *best_step = NULL;
        guint best = 0, best_locked = 0;
        for (StepPins *step = pins->steps; step->operation; step++) {
            for (guint i = 0; !step->pins && i < unmatched->len; i++) {
                guint likeness = rate_likeness(step, unmatched->pdata[i]);
                if (likeness > best) {
                    best = likeness;
                    best_step = step;
                    best_locked = i;
                }
            }
        }
        if (!best_step)
            return unmatched->len ? unmatched->pdata[0] : NULL;
        take_pins(best_step, g_ptr_array_remove_index(unmatched, best_locked));
    }
}

static void reset_steps(StagePins *pins)
{
    const GPtrArray *operations = pins->stage->operations;
    free_steps(pins->steps);
    pins->steps = g_new0(StepPins, operations->len + 1);
    for (guint i = 0; i < operations->len; i++) {
        const Operation *operation = operations->pdata[i];
        pins->steps[i] = (StepPins){
            .policy = pins->policy,
            .operation = operation,
            .installer = operation->kind == OPERATION_INSTALL ? operation->install.installer : NULL,
            .title = url_without_credentials(operation->title ?: ""),
        };
    }
}

/* A model's pin depends on nothing else, and no other pin depends on it. */
static bool match_model(const StagePins *pins, StepPins *step, json_t *unused, GError **error)
{
    const ModelRequest *request = &step->operation->model;
    if (request->source == MODEL_FROM_CONTEXT)
        return true;
    PINS_FOR_EACH (pin, pins->saved ? pins->saved->models : NULL) {
        if (is_updated(pins->policy, pin.name) || !model_pin_has_source(pin.json, request))
            continue;
        bool holds = model_pin_holds(pin.json, request);
        /* Two steps may have the same model, and then each has a pin. */
        if (holds)
            json_array_set_new(unused, pin.index, json_null());
        if (step->holds)
            continue;
        json_decref(step->model);
        step->model = json_incref(pin.json);
        step->holds = holds;
    }
    return step->holds ||
           report_stale(pins->policy, error,
                        step->model ? "'%s' has changed" : "it lacks the step '%s'", step->title);
}

static bool compare_models(const StagePins *pins, GError **error)
{
    json_auto_t *unused = pins->saved ? json_copy(pins->saved->models) : NULL;
    for (StepPins *step = pins->steps; step->operation; step++) {
        if (step->operation->kind == OPERATION_MODEL && !match_model(pins, step, unused, error))
            return false;
    }
    PINS_FOR_EACH (pin, unused) {
        if (pin.name)
            return report_stale(pins->policy, error, "the recipe no longer has the model '%s'",
                                pin.name);
    }
    return true;
}

bool stage_pins_compare(StagePins *pins, const Store *store, const json_t *config, GError **error)
{
    PinningPolicy *policy = pins->policy;
    reset_steps(pins);
    if (!pins->saved && policy->mode != PINNING_RENEW)
        return true;
    if ((pins->saved && !digest_equal(&pins->saved->base_digest, &pins->current->base_digest) &&
         !report_stale(policy, error, "the base has changed")) ||
        !digest_steps(pins, store, config, error) || !compare_models(pins, error))
        return false;

    const LockedStep *left_over = match_steps(pins);
    bool all_hold = true, may_differ = false, unverified = false;
    for (StepPins *step = pins->steps; step->operation; step++) {
        OperationKind kind = step->operation->kind;
        may_differ |= kind == OPERATION_COPY || kind == OPERATION_EXEC || step->reads_more;
        if (!step->installer)
            continue;
        /* Only those that follow pins have reads, but any step after a stale one is stale. */
        step->unverified = unverified |= may_differ && step->installer->follows_pins;
        step->holds = all_hold &= step->holds;
        const char *cause =
            step->pins ? "'%s', or what comes before it, has changed" : "it lacks the step '%s'";
        if (!all_hold && !report_stale(policy, error, cause, step->title))
            return false;
    }
    return !left_over ||
           report_stale(policy, error, "the recipe no longer has '%s'", left_over->title);
}

/* Whether solving `later` needs the files of `earlier`. A command may have done anything. */
static bool solving_needs(const StepPins *later, const StepPins *earlier)
{
    const Operation *operation = later->operation;
    if (!later->installer || (later->holds && !later->unverified) ||
        earlier->operation->kind == OPERATION_MODEL)
        return false;
    return !earlier->installer ||
           (later->installer->must_run_before &&
            later->installer->must_run_before(&earlier->operation->install, &operation->install,
                                              operation->user));
}

/* The same for carrying out `later`. A copy needs only its owner to exist. */
static bool running_needs(const StepPins *later, const StepPins *earlier)
{
    const Operation *operation = later->operation;
    if (operation->kind == OPERATION_MODEL || earlier->operation->kind == OPERATION_MODEL)
        return operation->kind == OPERATION_EXEC;
    bool changes_system = !earlier->installer || earlier->installer->is_system;
    if (operation->kind == OPERATION_COPY)
        return changes_system && (operation->user || operation->copy.chown);
    if (later->installer && later->installer->is_system)
        return changes_system;
    return operation->kind != OPERATION_CONFIGURE;
}

void stage_pins_add_needed(const StagePins *pins, GHashTable *needed)
{
    for (guint i = pins->stage->operations->len; i-- > 0;) {
        const StepPins *later = &pins->steps[i];
        bool runs = g_hash_table_contains(needed, later->operation);
        for (const StepPins *earlier = pins->steps; earlier < later; earlier++) {
            if (solving_needs(later, earlier) || (runs && running_needs(later, earlier)))
                g_hash_table_add(needed, (Operation *)earlier->operation);
        }
    }
}

static bool is_pinned_up_to(const StagePins *pins, const StepPins *last, const char *name)
{
    for (const StepPins *step = pins->steps; step <= last; step++) {
        if (step->installer == last->installer && pins_have(step->pins, name))
            return true;
    }
    return false;
}

/* A package that has moved here from another step keeps its pin. */
static void offer_other_pins(const StagePins *pins, StepPins *step, const LockedStep *other)
{
    PINS_FOR_EACH (pin, other->pins) {
        if (pin.removed || is_updated(pins->policy, pin.name) ||
            is_pinned_up_to(pins, step, pin.name))
            continue;
        step->pins = step->pins ?: json_array();
        json_array_append(step->pins, pin.json);
    }
}

StepPins *stage_pins_reach_step(StagePins *pins, guint index)
{
    StepPins *step = &pins->steps[index];
    if (!pins->saved || step->holds || !step->installer || !step->installer->follows_pins)
        return step;
    for (guint i = 0; i < pins->saved->steps->len; i++) {
        const LockedStep *other = pins->saved->steps->pdata[i];
        if (g_str_equal(other->installer, step->installer->name))
            offer_other_pins(pins, step, other);
    }
    pins_sort(step->pins);
    step->retargeted = !target_is_empty(pins->policy->target) &&
                       !json_equal(pins->saved->target, pins->current->target);
    return step;
}

void stage_pins_record(const StagePins *pins)
{
    g_ptr_array_set_size(pins->current->steps, 0);
    json_array_clear(pins->current->models);
    for (const StepPins *step = pins->steps; step->operation; step++) {
        json_array_append(pins->current->models, step->model);
        if (step->installer && (step->holds || pins->policy->mode == PINNING_RENEW))
            lock_add_step(pins->current, &(LockedStep){ .title = step->title,
                                                        .installer = (char *)step->installer->name,
                                                        .inputs = step->inputs,
                                                        .reads = step->reads,
                                                        .pins = step->pins });
    }
}

bool step_pins_invalidate(StepPins *step, const char *read, GError **error)
{
    for (StepPins *later = step; later->operation; later++)
        later->holds &= !later->installer;
    return report_stale(step->policy, error, "the step was not solved for the present state of %s",
                        read);
}

void step_pins_renew(StepPins *step, json_t *pins, json_t *reads)
{
    step_pins_invalidate(step, "its inputs", NULL);
    json_decref(step->pins);
    json_decref(step->reads);
    step->pins = json_incref(pins);
    step->reads = json_incref(reads);
    step->holds = true;
    step->retargeted = false;
}
