#include "builder/install/conda/solve.h"

#include <string.h>

#include "builder/cuda/require.h"
#include "builder/install/conda/cuda.h"
#include "builder/install/conda/records.h"
#include "builder/install/conda/spec.h"
#include "builder/install/conda/stubs.h"
#include "builder/install/index_auth.h"
#include "support/text.h"

typedef struct {
    CondaSession *session;
    json_t *before; /* records of the environment as the step finds it */
    json_t *kept;   /* records of the earlier pins */
    GStrv specs;
    CondaCudaRange cuda_range;
    CondaStubs stubs;
} Solve;

static void solve_clear(Solve *solve)
{
    json_decref(solve->before);
    json_decref(solve->kept);
    g_strfreev(solve->specs);
    conda_stubs_clear(&solve->stubs);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Solve, solve_clear)

static bool has_option(const CondaSession *session, const char *option)
{
    return g_strv_contains((const char *const *)session->request->args, option);
}

static void drop_removed(json_t *records)
{
    for (size_t i = json_array_size(records); i-- > 0;) {
        if (pins_get(records, i).removed)
            json_array_remove(records, i);
    }
}

static json_t *read_before(const CondaSession *session, GError **error)
{
    json_t *before = conda_records_read(session->rootfs, session->prefix->path, error);
    const json_t *planned = json_object_get(session->context->planned, "conda");
    if (!before || !planned)
        return before;
    /* A pin serves as a record, if a poor one, where this step has no key to its channel. */
    g_auto(GStrv) channels = conda_pins_dup_channels(session, planned);
    json_auto_t *records = conda_look_up(session, planned, channels, NULL);
    pins_merge(before, planned);
    pins_merge(before, records);
    drop_removed(before);
    return before;
}

/* Channels such as pytorch and nvidia rely on another for Python and the rest. */
static bool widen_search(CondaSession *session)
{
    if (session->input->only_these_channels)
        return false;
    for (char **channel = session->search; *channel; channel++) {
        if (g_strv_contains(STRINGS("conda-forge", "defaults"), *channel) ||
            strstr(*channel, "://"))
            return false;
    }
    strv_append(&session->search, "conda-forge");
    return conda_channels_learn(session->channels, "conda-forge", NULL);
}

static bool keep_earlier(Solve *solve, const json_t *earlier, GError **error)
{
    CondaSession *session = solve->session;
    PINS_FOR_EACH (pin, earlier) {
        if (g_strcmp0(pin.channel, "conda-forge") == 0)
            widen_search(session);
    }
    json_auto_t *records = conda_look_up(session, earlier, session->search, error);
    if (!records)
        return false;
    /* A new target moves the CUDA stack only if it rules that out or allows a newer major one. */
    Version cuda = conda_records_cuda(records);
    bool outdated =
        session->context->retargeted && (!conda_cuda_range_allows(&solve->cuda_range, cuda) ||
                                         cuda.field[0] < solve->cuda_range.driver.field[0]);
    solve->kept = outdated ? conda_records_without_cuda(records) : json_incref(records);
    return true;
}

static char *dup_constraints(const Solve *solve, const json_t *held)
{
    const CondaSession *session = solve->session;
    g_auto(GStrv) pins = conda_cuda_range_dup_specs(&solve->cuda_range);
    g_auto(GStrv) of_image = json_to_strv(json_object_get(session->settings, "pinned_packages"));
    if (!has_option(session, "--no-pin"))
        strv_extend(&pins, (const char *const *)of_image);
    conda_stubs_add_constraints(&solve->stubs, solve->before, &pins);
    PINS_FOR_EACH (record, held) {
        g_autofree char *pin = conda_package_dup_spec(record);
        strv_append(&pins, pin);
    }

    /* The image's Python keeps its minor version, as under conda; one that is pinned need not. */
    const char *installed = pins_find(solve->before, "python").version;
    Version python = installed ? version_cut(version_scan(installed), 2)
                               : version_scan(session->context->python);
    if (python.count && !conda_specs_name((const char *const *)solve->specs, "python")) {
        g_autofree char *pin = g_strdup_printf("python %s.*", version_format(python).text);
        strv_append(&pins, pin);
    }
    return g_strjoinv("\n", pins);
}

static GStrv dup_virtual_packages(const Solve *solve)
{
    const CondaSession *session = solve->session;
    GStrv env = g_environ_setenv(NULL, "CONDA_OVERRIDE_CUDA",
                                 version_format(solve->cuda_range.driver).text, TRUE);
    /* Else the solver would pick builds for this machine's processor. */
    bool x86 = g_str_equal(session->platform, "linux-64");
    env = g_environ_setenv(env, "CONDA_OVERRIDE_ARCHSPEC", x86 ? "x86_64" : "aarch64", TRUE);
    for (const char *const *name = STRINGS("CONDA_OVERRIDE_CUDA", "CONDA_OVERRIDE_ARCHSPEC"); *name;
         name++) {
        if (g_environ_getenv((GStrv)session->sandbox.env, *name))
            env = g_environ_unsetenv(env, *name);
    }
    return env;
}

static json_t *apply_actions(const json_t *installed, const json_t *actions)
{
    json_t *after = json_copy((json_t *)installed);
    PINS_FOR_EACH (record, json_object_get(actions, "UNLINK"))
        json_object_set_new(record.json, "removed", json_true());
    pins_merge(after, json_object_get(actions, "UNLINK"));
    pins_merge(after, json_object_get(actions, "LINK"));
    drop_removed(after);
    return after;
}

/* The records after the step. What is `held` (may be NULL) is that very build, or absent. */
static json_t *ask_solver(const Solve *solve, const json_t *installed, const json_t *held,
                          GError **error)
{
    const CondaSession *session = solve->session;
    g_autofree char *constraints = dup_constraints(solve, held);
    /* Stubs are asked for too, or the solver would remove one that is in its way. */
    g_auto(GStrv) wanted = g_strdupv(solve->specs);
    g_auto(GStrv) stubbed = conda_records_dup_names(solve->stubs.records);
    for (char **name = stubbed; *name; name++) {
        if (!conda_specs_name((const char *const *)solve->specs, *name))
            strv_append(&wanted, *name);
    }
    g_autofree char *specs = g_strjoinv("\n", wanted);
    json_auto_t *assumed = json_copy((json_t *)installed);
    pins_merge(assumed, solve->stubs.records);
    if (!conda_session_set_scratch(session, assumed, error) ||
        !conda_session_write(session, "scratch/conda-meta/pinned", constraints, error) ||
        !conda_session_write(session, "specs.txt", specs, error))
        return NULL;

    g_auto(GStrv) args =
        g_strdupv((GStrv)STRINGS("install", "--dry-run", "--no-py-pin", "--prefix",
                                 CONDA_SCRATCH_PREFIX, "--file", CONDA_LENT_DIR "/specs.txt"));
    for (char **option = session->request->args; *option; option++) {
        if (!g_strv_contains(STRINGS("--override-channels", "--no-pin"), *option))
            strv_append(&args, *option);
    }
    g_auto(GStrv) env = dup_virtual_packages(solve);
    MicromambaCall call = { (const char *const *)args, (const char *const *)session->search,
                            (const char *const *)env };
    json_auto_t *answer = micromamba_ask(session, &call, error);
    if (!answer)
        return NULL;
    json_t *after = apply_actions(assumed, json_object_get(answer, "actions"));
    conda_stubs_withdraw(&solve->stubs, solve->before, after);
    return after;
}

/* Lets go of the pins that the solver's complaint names, or of all if it names none. */
static void release_blamed(json_t *held, const char *complaint)
{
    size_t count = json_array_size(held);
    for (size_t i = count; i-- > 0;) {
        Pin record = pins_get(held, i);
        g_autofree char *mention = g_strdup_printf(" %s ==%s ", record.name, record.version);
        if (strstr(complaint, mention))
            json_array_remove(held, i);
    }
    if (json_array_size(held) == count)
        json_array_clear(held);
}

/*
 * The solver moves installed packages only when it must, so passing the earlier pins off as
 * installed shows which can stay. But it also overlooks what installed packages lack, so the real
 * solution comes from a second run, with those pins as constraints.
 */
static json_t *run_solver(const Solve *solve, GError **error)
{
    json_auto_t *held = json_array();
    if (json_array_size(solve->kept)) {
        json_auto_t *assumed = json_copy(solve->before);
        pins_merge(assumed, solve->kept);
        json_auto_t *trial = ask_solver(solve, assumed, NULL, error);
        if (!trial)
            return NULL;
        PINS_FOR_EACH (record, solve->kept) {
            if (conda_same_build(record, pins_find(trial, record.name)))
                json_array_append(held, record.json);
        }
    }
    for (;;) {
        json_t *after = ask_solver(solve, solve->before, held, error);
        if (after || !json_array_size(held) || !error_is(*error, ERROR_NOT_FOUND))
            return after;
        release_blamed(held, (*error)->message);
        g_clear_error(error);
    }
}

/* Tries more channels, and then the user's own choice of CUDA, before it gives up. */
static json_t *find_solution(Solve *solve, GError **error)
{
    g_autoptr(GError) failure = NULL;
    json_t *after = run_solver(solve, &failure);
    if (error_is(failure, ERROR_NOT_FOUND) && widen_search(solve->session)) {
        g_autoptr(GError) second = NULL;
        after = run_solver(solve, &second);
        if (error_is(second, ERROR_NOT_FOUND)) {
            g_error_free(failure);
            failure = g_steal_pointer(&second);
        }
        if (after)
            progress_note("also searching conda-forge, since the step's channels are not enough");
    }
    if (!after && error_is(failure, ERROR_NOT_FOUND) &&
        conda_specs_choose_cuda((const char *const *)solve->specs)) {
        solve->cuda_range = conda_cuda_range_any();
        g_autoptr(GError) ignored = NULL;
        after = run_solver(solve, &ignored);
    }
    if (after)
        return after;

    const Target *target = solve->session->context->target;
    g_autofree char *nodes = target_describe(target);
    if (strstr(failure->message, "cuda") && !target_is_empty(target))
        error_hint(&failure, "only CUDA builds that suit %s were considered", nodes);
    g_propagate_error(error, g_steal_pointer(&failure));
    return NULL;
}

/* Solves until the solution meets no existing package that the solver has not been told of. */
static json_t *find_solution_with_stubs(Solve *solve, GError **error)
{
    const CondaCudaRange cuda_range = solve->cuda_range;
    for (;;) {
        g_autoptr(GError) failure = NULL;
        solve->cuda_range = cuda_range;
        json_auto_t *after = find_solution(solve, &failure);
        if (after &&
            (solve->stubs.any_python || !conda_stubs_learn(&solve->stubs, solve->before, after)))
            return g_steal_pointer(&after);
        if (after || (error_is(failure, ERROR_NOT_FOUND) && conda_stubs_relax(&solve->stubs)))
            continue;
        conda_stubs_explain(&solve->stubs, &failure);
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }
}

/* A CPU build among what the step asks for, or pulls in, that has not been tried yet. */
static json_t *find_cpu_build(const Solve *solve, const json_t *after, GStrv tried)
{
    const char *const *specs = (const char *const *)solve->session->input->specs;
    json_auto_t *needed = conda_records_closure(after, specs);
    /* Backwards, so that a framework comes before its own libraries. */
    for (size_t i = json_array_size(needed); i-- > 0;) {
        Pin record = pins_get(needed, i);
        if (conda_is_framework(record) && !conda_is_cuda_build(record) &&
            !g_strv_contains((const char *const *)tried, record.name) &&
            !conda_cpu_was_chosen(record, specs, after))
            return json_incref(record.json);
    }
    return NULL;
}

/* The version that an earlier step or the base asked for is not given up for a CUDA build. */
static void add_earlier_spec(Solve *solve, const char *name)
{
    const char *requested = json_get_text(pins_find(solve->before, name).json, "requested_spec");
    if (requested && conda_specs_name(STRINGS(requested), name) &&
        !conda_specs_name((const char *const *)solve->session->input->specs, name))
        strv_append(&solve->specs, requested);
}

/*
 * The solver prefers the newest version, even if that has only a CPU build for this driver. So
 * each framework that comes out so is asked for again as a CUDA build.
 */
static bool replace_cpu_builds(Solve *solve, json_t **after, GError **error)
{
    g_auto(GStrv) tried = g_new0(char *, 1);
    for (;;) {
        json_auto_t *cpu = find_cpu_build(solve, *after, tried);
        if (!cpu)
            return true;
        const char *name = pin_of(cpu).name, *version = pin_of(cpu).version;
        g_autofree char *spec = conda_dup_cuda_spec(pin_of(cpu));
        strv_append(&tried, name);
        guint spec_count = g_strv_length(solve->specs);
        strv_append(&solve->specs, spec);
        add_earlier_spec(solve, name);

        g_autoptr(GError) failure = NULL;
        json_t *better = run_solver(solve, &failure);
        if (better) {
            progress_note("passing over %s %s, a CPU build", name, version);
            json_decref(*after);
            *after = better;
        } else if (error_is(failure, ERROR_NOT_FOUND)) {
            g_autofree char *nodes = target_describe(solve->session->context->target);
            progress_warn("%s %s is a CPU build: no CUDA build suits both the other packages and "
                          "%s",
                          name, version, nodes);
            for (char **added = solve->specs + spec_count; *added; added++)
                g_clear_pointer(added, g_free);
            json_auto_t *own = conda_records_closure(*after, STRINGS(name));
            g_auto(GStrv) libraries = conda_records_dup_names(own);
            strv_extend(&tried, (const char *const *)libraries);
        } else {
            g_propagate_error(error, g_steal_pointer(&failure));
            return false;
        }
    }
}

static bool solve_prepare(Solve *solve, const json_t *earlier, GError **error)
{
    CondaSession *session = solve->session;
    strv_extend(&solve->specs, NULL);
    for (char **spec = session->input->specs; *spec; spec++) {
        g_autofree char *expanded = index_auth_expand(&session->sandbox, *spec, error);
        if (!expanded)
            return false;
        strv_append(&solve->specs, expanded);
    }
    solve->before = read_before(session, error);
    if (!solve->before)
        return false;

    solve->cuda_range =
        conda_cuda_range_for(session->context->target, require_declared_cuda(session->sandbox.env));
    /* The image's own CUDA stack is a choice too. `cukiln check` judges it. */
    Version installed = conda_records_cuda(solve->before);
    if (installed.count && !conda_cuda_range_allows(&solve->cuda_range, installed))
        solve->cuda_range = conda_cuda_range_any();
    return keep_earlier(solve, earlier, error);
}

json_t *conda_solve(CondaSession *session, const ExistingPackages *existing, const json_t *earlier,
                    GError **error)
{
    if (json_array_size(session->input->urls))
        return conda_pin_urls(session, error);
    g_auto(Solve) solve = { session, .stubs = conda_stubs_new(existing) };
    if (!solve_prepare(&solve, earlier, error))
        return NULL;
    json_auto_t *after = find_solution_with_stubs(&solve, error);
    if (!after || !replace_cpu_builds(&solve, &after, error))
        return NULL;
    return conda_pin_changes(session, solve.before, after);
}
