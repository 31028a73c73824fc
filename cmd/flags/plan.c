#include "cmd/flags/plan.h"

#include <stdio.h>

#include "builder/dry_run.h"
#include "builder/init/init.h"
#include "builder/recipe/schedule.h"
#include "support/text.h"

void plan_flags_add(PlanFlags *flags, Cli *cli)
{
    PlanOptions *options = &flags->options;
    cli_add_flags(
        cli,
        FLAGS(FLAG_VALUE("file", 'f', &flags->file, "FILE",
                         "The recipe or Dockerfile, if not the one in DIR; - reads a Dockerfile"),
              FLAG_VALUE("target", 0, &options->stage, "STAGE", "Stop at this stage"),
              FLAG_LIST("build-arg", 0, &options->arguments, "NAME[=VALUE]", "Set an ARG"),
              FLAG_LIST("build-context", 0, &options->contexts, "NAME=PLACE",
                        "Let FROM or --from NAME mean a folder or docker-image://REF")));
    target_flags_add(&flags->target, cli);
}

/* A recipe that somebody wrote wins over a Dockerfile beside it, but the example of `init` not. */
static bool check_choice_of_file(const Plan *plan, GError **error)
{
    g_autofree char *dockerfile = plan->dockerfile ? NULL : plan_find_dockerfile(plan->context_dir);
    if (!dockerfile)
        return true;
    if (!init_is_example(plan->file)) {
        progress_warn("reading '%s', and not '%s'; -f chooses", plan->file, dockerfile);
        return true;
    }
    error_set(error, ERROR_USAGE, "'%s' has the example that 'cukiln init' wrote, and hides '%s'",
              plan->file, dockerfile);
    return error_hint(error, "delete it, replace the example and its comment, or choose with -f");
}

void plans_clear(Plans *plans)
{
    g_clear_pointer(&plans->plans, g_ptr_array_unref);
    g_clear_pointer(&plans->targets, g_ptr_array_unref);
}

bool plan_flags_load(PlanFlags *flags, Cli *cli, const char *folder, Plans *plans, GError **error)
{
    g_autoptr(Plan) written = plan_load(folder, flags->file, error);
    if (!written || (!flags->file && !check_choice_of_file(written, error)) ||
        !target_flags_apply(&flags->target, written->written_target, error))
        return false;
    network_add_mirrors(cli->host.network, written->mirrors);
    *plans = (Plans){ target_split(written->written_target),
                      g_ptr_array_new_with_free_func((GDestroyNotify)plan_free) };
    for (guint i = 0; i < plans->targets->len; i++) {
        Plan *plan = i ? plan_reload(plans->plans->pdata[0], error) : g_steal_pointer(&written);
        g_ptr_array_add(plans->plans, plan);
        if (!plan ||
            !plan_bind(plan, &flags->options, target_get_platform(plans->targets->pdata[i]), error))
            return false;
    }
    return true;
}

static json_t *describe_stage(const Plan *plan, const Stage *stage)
{
    json_t *steps = json_array();
    for (guint i = 0; i < stage->operations->len; i++) {
        const Operation *operation = stage->operations->pdata[i];
        if (operation->title)
            json_array_append_new(steps, json_pack("{s:i, s:o}", "line", operation->position.line,
                                                   "title", json_text(operation->title)));
    }
    g_autofree char *title = stage_dup_title(plan, stage);
    return json_pack("{s:o, s:o, s:i, s:o, s:o}", "name", json_text(stage->name), "base",
                     json_text(stage->base.text), "line", stage->base.position.line, "title",
                     json_text(title), "steps", steps);
}

static void print_line(const json_t *part, const char *indent)
{
    g_autofree char *title = text_make_printable(json_get_text(part, "title"));
    printf("%4lld  %s%s\n", json_get_integer(part, "line"), indent, title);
}

static void print_plan(const json_t *description)
{
    size_t i, j;
    json_t *stage, *step;
    json_array_foreach (json_object_get(description, "stages"), i, stage) {
        print_line(stage, "");
        json_array_foreach (json_object_get(stage, "steps"), j, step)
            print_line(step, "  ");
    }
    g_auto(GStrv) skipped = json_to_strv(json_object_get(description, "skipped"));
    g_autofree char *names = g_strjoinv(", ", skipped);
    if (*names)
        printf("Stages not needed: %s\n", names);
}

bool plan_print(const Plan *plan, Cli *cli, GError **error)
{
    g_autoptr(GPtrArray) order = plan_schedule(plan, NULL, NULL, error);
    if (!order)
        return false;
    for (guint i = 0; i < order->len; i++) {
        if (!dry_run_check_files(plan, order->pdata[i], cli->host.store, error))
            return false;
    }
    json_t *stages = json_array(), *skipped = json_array();
    for (guint i = 0; i < order->len; i++)
        json_array_append_new(stages, describe_stage(plan, order->pdata[i]));
    for (guint i = 0; i < plan->stages->len; i++) {
        const Stage *stage = plan->stages->pdata[i];
        if (stage->name && !g_ptr_array_find(order, stage, NULL))
            json_array_append_new(skipped, json_text(stage->name));
    }
    cli->result = json_pack("{s:o, s:o, s:o}", "file", json_text(plan->file), "stages", stages,
                            "skipped", skipped);
    if (cli_prints_text(cli))
        print_plan(cli->result);
    return true;
}
