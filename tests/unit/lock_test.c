/* Which of a lock file's pins hold for an edited recipe. No solver runs: see solve(). */
#include "tests/unit/testing.h"

#include "builder/lock/pinning.h"
#include "support/file.h"
#include "support/text.h"
#include "tests/unit/targets.h"

#define BASE "base: localhost/base:1\n"
#define STEPS(list) BASE "steps: [" list "]\n"
#define NODES "A100@570"
#define CHANGED "', or what comes before it, has changed"

/* A project's folder, and the last command that was run in it. */
typedef struct {
    TempDir *folder;
    const char *nodes;
    const char *base_content;
    Plan *plan;
    Target *target;
    Pinning *pinning;
    StagePins *pins;
} Project;

static void end_command(Project *project)
{
    g_clear_pointer(&project->pinning, pinning_free);
    g_clear_pointer(&project->target, target_free);
    g_clear_pointer(&project->plan, plan_free);
}

static void project_clear(Project *project)
{
    end_command(project);
    temp_dir_free(project->folder);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Project, project_clear)

static Project project_new(void)
{
    return (Project){ .folder = temp_dir_new(g_get_tmp_dir(), NULL),
                      .nodes = NODES,
                      .base_content = "first" };
}

static void put(const Project *project, const char *name, const char *text)
{
    g_autofree char *path = g_build_filename(project->folder, name, NULL);
    assert_true(g_file_set_contents(path, text, -1, NULL));
}

static bool compare(Project *project, const char *recipe, PinningMode mode,
                    const char *const *update, GError **error)
{
    end_command(project);
    put(project, "cukiln.yaml", recipe);
    project->plan = plan_load(project->folder, NULL, NULL);
    assert_non_null(project->plan);
    project->target = testing_target_new(project->nodes);
    project->pinning = pinning_open(project->plan, project->target, mode, update, error);
    if (!project->pinning)
        return false;
    project->pins = pinning_get_stage(project->pinning, project->plan->goal, error);
    Digest base = digest_of_data(project->base_content, strlen(project->base_content));
    stage_pins_set_base(project->pins, "1", &base);
    json_auto_t *config = json_object();
    return stage_pins_compare(project->pins, NULL, config, error);
}

/* Pins each word that the step names, at version 1. */
static void solve(StepPins *step, const Operation *operation)
{
    json_auto_t *pins = json_array();
    for (char **package = operation->install.packages; *package; package++)
        pins_add(pins, *package, "1");
    pins_sort(pins);
    step_pins_renew(step, pins, NULL);
}

static void lock(Project *project, const char *recipe)
{
    g_autoptr(GError) error = NULL;
    assert_ok(compare(project, recipe, PINNING_RENEW, NULL, &error));
    const GPtrArray *operations = project->plan->goal->operations;
    for (guint i = 0; i < operations->len; i++) {
        const Operation *operation = operations->pdata[i];
        if (operation->kind == OPERATION_INSTALL)
            solve(stage_pins_reach_step(project->pins, i), operation);
    }
    json_auto_t *changes = pinning_save(project->pinning, NULL, &error);
    assert_ok(changes);
}

/* Each installing step's pins: "[a b]" if they hold, and "(a b)" if they are only offered. */
static void assert_pins(const Project *project, const char *expected)
{
    g_autoptr(GString) text = g_string_new(NULL);
    const GPtrArray *operations = project->plan->goal->operations;
    for (guint i = 0; i < operations->len; i++) {
        if (((Operation *)operations->pdata[i])->kind != OPERATION_INSTALL)
            continue;
        const StepPins *step = stage_pins_reach_step(project->pins, i);
        g_string_append(text, step->holds ? "[" : "(");
        PINS_FOR_EACH (pin, step->pins)
            g_string_append_printf(text, "%s%s", pin.index ? " " : "", pin.name);
        g_string_append(text, step->holds ? "]" : ")");
    }
    assert_string_equal(text->str, expected);
}

TEST(edits_that_no_solver_can_see_leave_the_lock_fresh)
{
    const char *const cases[][2] = {
        { STEPS("pip: [a]"), STEPS("pip: [a]") },
        { STEPS("pip: [a]"), "# A comment\r\n" STEPS("{pip: {packages: a}}") },
        { STEPS("pip: [a]"), STEPS("pip: [a], run: make, copy: {from: a, to: /a}") },
        { STEPS("pip: [a]"), STEPS("pip: [a]") "cmd: serve\nlabels: {a: b}\ntags: [localhost/a]" },
        { STEPS("pip: [a]"), STEPS("pip: [a]") "mirrors: {pip: 'http://localhost/simple'}" },
        { STEPS("pip: {packages: a, args: -i http://me:old@localhost/simple}"),
          STEPS("pip: {packages: a, args: -i http://me:new@localhost/simple}") },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_auto(Project) project = project_new();
        lock(&project, cases[i][0]);
        assert_ok(compare(&project, cases[i][1], PINNING_REQUIRE, NULL, &error));
        assert_pins(&project, "[a]");
    }
}

TEST(other_edits_are_named_and_keep_the_pins_that_they_can)
{
    const char *locked = STEPS("apt: [a], run: make, conda: [b, c], pip: [d], pip: [e, f]");
    const struct {
        const char *recipe, *cause, *pins;
    } cases[] = {
        { STEPS("apt: [a], run: make, conda: [b, c], pip: [d], pip: [e, f, g]"),
          "'pip e f g" CHANGED, "[a][b c][d](e f)" },
        { STEPS("apt: [a], run: make all, conda: [b, c], pip: [d], pip: [e, f]"),
          "'conda b c" CHANGED, "[a](b c)(d e f)(e f)" },
        { STEPS("apt: [a], run: make, conda: [b, c], {pip: [d], env: [A=1]}, pip: [e, f]"),
          "'pip d" CHANGED, "[a][b c](d e f)(e f)" },
        { STEPS("apt: [a], run: make, conda: [b, c], pip: [e, f], pip: [d]"), "'pip e f" CHANGED,
          "[a][b c](d e f)(d)" },
        { STEPS("apt: [a], run: make, conda: [b, c], pip: [d, e, f]"), "'pip d e f" CHANGED,
          "[a][b c](d e f)" },
        { STEPS("apt: [a], run: make, conda: [b, c], pip: [d]"),
          "the recipe no longer has 'pip e f'", "[a][b c][d]" },
        { STEPS("apt: [a], run: make, conda: [b, c], pip: [d], pip: [e, f], r: [d]"),
          "it lacks the step 'r d'", "[a][b c][d][e f]()" },
        { STEPS("apt: [a], run: make, conda: [b, c], pip: [d], pip: [e, f]") "python: 3.12",
          "'conda b c" CHANGED, "[a](b c)(d e f)(e f)" },
        { STEPS("apt: [a]") "env: {A: b}", "'apt a" CHANGED, "(a)" },
        { "base: localhost/base:2\nsteps: [apt: [a]]",
          "it is for the base 'localhost/base:1', not 'localhost/base:2'", "(a)" },
    };
    g_auto(Project) project = project_new();
    lock(&project, locked);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        assert_false(compare(&project, cases[i].recipe, PINNING_REQUIRE, NULL, &error));
        assert_error(error, ERROR_USAGE, cases[i].cause, "run 'cukiln lock'");
        assert_ok(compare(&project, cases[i].recipe, PINNING_RENEW, NULL, &error));
        assert_pins(&project, cases[i].pins);
    }
}

TEST(a_stale_lock_only_earns_a_plain_build_a_warning)
{
    g_autoptr(GError) error = NULL;
    g_auto(Project) project = project_new();
    assert_false(compare(&project, STEPS("pip: [a]"), PINNING_REQUIRE, NULL, &error));
    assert_error(error, ERROR_USAGE, "which does not exist", "run 'cukiln lock'");
    assert_ok(compare(&project, STEPS("pip: [a]"), PINNING_PREFER, NULL, &error));
    assert_false(project.pinning->policy.has_warned);
    assert_pins(&project, "()");

    lock(&project, STEPS("pip: [a]"));
    assert_ok(compare(&project, STEPS("pip: [a, b]"), PINNING_PREFER, NULL, &error));
    assert_true(project.pinning->policy.has_warned);
    assert_pins(&project, "(a)");
}

TEST(a_requirements_file_counts_by_what_it_says)
{
    g_autoptr(GError) error = NULL;
    const char *recipe = STEPS("pip: {file: r.txt}");
    g_auto(Project) project = project_new();
    put(&project, "r.txt", "-i http://me:old@localhost/simple\na\n");
    lock(&project, recipe);
    put(&project, "r.txt", "-i http://me:new@localhost/simple\r\na\r\n");
    assert_ok(compare(&project, recipe, PINNING_REQUIRE, NULL, &error));
    put(&project, "r.txt", "-i http://me:old@localhost/simple\nb\n");
    assert_false(compare(&project, recipe, PINNING_REQUIRE, NULL, &error));
    assert_error(error, ERROR_USAGE, "'pip r.txt" CHANGED, NULL);
}

TEST(another_target_or_base_image_is_stale)
{
    g_autoptr(GError) error = NULL;
    const char *recipe = STEPS("pip: [a]");
    g_auto(Project) project = project_new();
    lock(&project, recipe);
    project.base_content = "second";
    assert_false(compare(&project, recipe, PINNING_REQUIRE, NULL, &error));
    assert_error(error, ERROR_USAGE, "the base has changed", NULL);
    assert_ok(compare(&project, recipe, PINNING_RENEW, NULL, &error));
    assert_false(stage_pins_reach_step(project.pins, 0)->retargeted);

    project.nodes = "T4@535";
    assert_false(compare(&project, recipe, PINNING_REQUIRE, NULL, &error));
    assert_error(error, ERROR_USAGE, "is stale: it is for A100", NULL);
    assert_ok(compare(&project, recipe, PINNING_RENEW, NULL, &error));
    assert_true(stage_pins_reach_step(project.pins, 0)->retargeted);
    assert_pins(&project, "(a)");
}

TEST(update_lets_go_of_the_pins_that_it_names)
{
    g_autoptr(GError) error = NULL;
    const char *recipe = STEPS("apt: [a], conda: [b-c, d], r: [e]");
    g_auto(Project) project = project_new();
    lock(&project, recipe);
    assert_ok(compare(&project, recipe, PINNING_RENEW, STRINGS("B_c"), &error));
    assert_pins(&project, "[a](d)(e)");
    assert_string_equal(stage_pins_get_base(project.pins)->tag, "1");
    assert_ok(compare(&project, recipe, PINNING_RENEW, STRINGS("base"), &error));
    assert_pins(&project, "[a][b-c d][e]");
    assert_null(stage_pins_get_base(project.pins));
    assert_ok(compare(&project, recipe, PINNING_RENEW, STRINGS(NULL), &error));
    assert_pins(&project, "()()()");
    assert_null(stage_pins_get_base(project.pins));
    assert_false(compare(&project, recipe, PINNING_RENEW, STRINGS("bsae"), &error));
    assert_error(error, ERROR_USAGE, "pins no package called 'bsae'", "did you mean 'base'?");
}

TEST(a_changed_read_makes_its_step_and_the_later_ones_stale)
{
    g_autoptr(GError) error = NULL;
    const char *recipe = STEPS("conda: [a], copy: {from: a, to: /a}, pip: [b], apt: [c]");
    g_auto(Project) project = project_new();
    lock(&project, recipe);
    assert_ok(compare(&project, recipe, PINNING_REQUIRE, NULL, &error));
    assert_false(stage_pins_reach_step(project.pins, 0)->unverified);
    StepPins *step = stage_pins_reach_step(project.pins, 2);
    assert_true(step->unverified);
    assert_false(step_pins_invalidate(step, "/a", &error));
    assert_error(error, ERROR_USAGE, "not solved for the present state of /a", NULL);
    assert_pins(&project, "[a](b)(c)");
}

TEST(locking_runs_only_the_steps_whose_files_a_solver_needs)
{
    const char *const cases[][2] = {
        { STEPS("apt: [a], apt: [b], run: make"), "---" },
        { STEPS("apt: [a], conda: [b]"), "--" },
        { STEPS("apt: [python3], conda: [b]"), "x-" },
        { STEPS("apt: [a], {conda: [b], user: me}"), "x-" },
        { STEPS("apt: [a], conda: [b], pip: [c], pip: [d]"), "x---" },
        { STEPS("conda: [a], conda: [b]"), "--" },
        { STEPS("conda: [a], conda: -n other b"), "x-" },
        { STEPS("conda: -n other a, pip: [b]"), "x-" },
        { STEPS("apt: [a], pip: [b], conda: [c]"), "xx-" },
        { STEPS("conda: [a], r: [b], r: [c], pip: [d]"), "x---" },
        { STEPS("pip: [a], run: make, apt: [b]"), "xx-" },
        { STEPS("apt: [a], copy: {from: a, to: /a}, apt: [b]"), "-x-" },
        { STEPS("apt: [a], copy: {from: a, to: /a, chown: me}, apt: [b]"), "xx-" },
    };
    g_auto(Project) project = project_new();
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        assert_ok(compare(&project, cases[i][0], PINNING_RENEW, NULL, &error));
        g_autoptr(GHashTable) needed = g_hash_table_new(NULL, NULL);
        stage_pins_add_needed(project.pins, needed);
        for (size_t j = 0; cases[i][1][j]; j++) {
            const Operation *operation = project.plan->goal->operations->pdata[j];
            if (g_hash_table_contains(needed, operation) != (cases[i][1][j] == 'x'))
                fail_msg("step %zu of %s", j + 1, cases[i][0]);
        }
    }
}
