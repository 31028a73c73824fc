#include <stdio.h>

#include "builder/pull/resolve.h"
#include "builder/recipe/recipe.h"
#include "builder/recipe/schedule.h"
#include "cmd/commands.h"
#include "cmd/flags/target.h"

enum {
    MOST_REASONS = 10,
    MOST_TAGS_OF_A_REASON = 3,
};

static void print_reason(const GPtrArray *rejected, const char *reason)
{
    unsigned count = 0;
    for (guint i = 0; i < rejected->len; i++) {
        const Rejection *rejection = rejected->pdata[i];
        if (g_str_equal(rejection->reason, reason) && count++ < MOST_TAGS_OF_A_REASON)
            printf("%s%s", count > 1 ? ", " : "  ", rejection->tag);
    }
    if (count > MOST_TAGS_OF_A_REASON)
        printf(" and %u more", count - MOST_TAGS_OF_A_REASON);
    printf("\n      %s\n", reason);
}

/* Tags that lost for one reason are shown together, since a repository can have thousands. */
static void print_rejected(const GPtrArray *rejected)
{
    if (!rejected || !rejected->len)
        return;
    puts("\nNot chosen:");
    g_autoptr(GHashTable) shown = g_hash_table_new(g_str_hash, g_str_equal);
    unsigned left_out = 0;
    for (guint i = 0; i < rejected->len; i++) {
        char *reason = ((Rejection *)rejected->pdata[i])->reason;
        if (g_hash_table_size(shown) == MOST_REASONS)
            left_out += !g_hash_table_contains(shown, reason);
        else if (g_hash_table_add(shown, reason))
            print_reason(rejected, reason);
    }
    if (left_out)
        printf("  and %u more, which --json lists\n", left_out);
}

static void print_base(const ResolvedBase *base, const Target *target)
{
    const TagChoice *choice = &base->choice;
    g_autofree char *nodes = target_describe(target);
    if (base->reference)
        printf("%s\n", base->reference);
    printf("Target:         %s\n", nodes);
    if (choice->cuda.count) {
        g_autofree char *drivers = cuda_describe_drivers(choice->cuda);
        printf("CUDA:           %s, for %s\n", version_format(choice->cuda).text, drivers);
    }
    if (choice->fit.suits && choice->fit.compat != COMPAT_UNKNOWN)
        printf("Compatibility:  %s\n", compat_get_name(choice->fit.compat));
    print_rejected(choice->rejected);
}

static bool resolve_and_print(Cli *cli, const BaseNeeds *needs, GError **error)
{
    g_auto(ResolvedBase) base = { 0 };
    bool suits = resolve_base(&cli->host, needs, NULL, &base, error) &&
                 resolved_base_require_fit(&cli->host, needs, &base, error);
    if (!base.choice.rejected)
        return false;
    cli->result = resolved_base_to_json(&base);
    json_object_set_new(cli->result, "target", target_to_json(needs->target));
    if (cli_prints_text(cli))
        print_base(&base, needs->target);
    return suits;
}

static bool refuse_local_base(const char *text, GError **error)
{
    error_set(error, ERROR_USAGE, "'%s' is not in a registry, so it has no tags", text);
    return error_hint(error, "'cukiln check' judges any image against a target");
}

static bool parse_argument(const char *text, Base *base, GError **error)
{
    if (!recipe_parse_base(text, ".", base, error))
        return error_recode(error, ERROR_USAGE);
    return base->query || refuse_local_base(text, error);
}

static bool needs_of_recipe(Plan *plan, const BaseQuery *other_base, BaseNeeds *needs,
                            GError **error)
{
    const Target *target = plan->written_target;
    bool bound = plan_bind(plan, &(PlanOptions){ 0 }, target_get_platform(target), error);
    g_autoptr(GPtrArray) order = bound ? plan_schedule(plan, NULL, NULL, error) : NULL;
    if (!order)
        return false;
    const Stage *stage = stage_get_root(plan->goal);
    *needs = base_needs_of_stage(plan, stage, target);
    needs->query = other_base ?: needs->query;
    if (needs->query)
        return true;
    refuse_local_base(stage->base.text, error);
    return plan_blame(plan, stage->base.position, "the base", error);
}

bool cmd_resolve(Cli *cli, GError **error)
{
    char *file = NULL, *family = NULL, *range = NULL;
    TargetFlags flags = { 0 };
    cli_add_flags(
        cli, FLAGS(FLAG_VALUE("file", 'f', &file, "FILE", "The recipe; without BASE, cukiln.yaml"),
                   FLAG_VALUE("cuda", 0, &range, "RANGE", "Allow only these CUDA versions"),
                   FLAG_VALUE("family", 0, &family, "NAME", "Read the tags as this publisher's")));
    target_flags_add(&flags, cli);
    if (!cli_parse(cli, 0, 1, error) || !cli_open_host(cli, HOST_BLOBS, error))
        return false;

    g_auto(Base) named = { 0 };
    if (cli->argument_count && !parse_argument(cli->arguments[0], &named, error))
        return false;
    const BaseQuery *query = named.query;
    g_autoptr(Target) bare_target = target_new();
    BaseNeeds needs = { .query = query, .target = bare_target };

    g_autoptr(Plan) plan = NULL;
    if (file || !query) {
        g_autofree char *folder = g_path_get_dirname(file ?: ".");
        if (!(plan = plan_load(folder, file, error)) ||
            !needs_of_recipe(plan, query, &needs, error))
            return false;
        network_add_mirrors(cli->host.network, plan->mirrors);
    }

    if (range && !version_range_parse(range, &needs.cuda, error))
        return error_wrap(error, "--cuda");
    if (family && !base_query_set_family((BaseQuery *)needs.query, family, error))
        return error_wrap(error, "--family");
    Target *target = plan ? plan->written_target : bare_target;
    return target_flags_apply(&flags, target, error) &&
           target_require_one_platform(target, error) && resolve_and_print(cli, &needs, error);
}
