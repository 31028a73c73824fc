#include <stdio.h>

#include "builder/check/check.h"
#include "builder/pull/locate.h"
#include "builder/smoke/smoke.h"
#include "cmd/commands.h"
#include "cmd/flags/check.h"
#include "cmd/served.h"
#include "support/text.h"

typedef struct {
    TargetFlags target;
    CheckFlags limits;
    gboolean quick;
    gboolean run;
    gboolean binaries;
    char *format;
    char *baseline;
    char *max_growth;
    GrowthLimit growth;
} CheckOptions;

static bool parse_options(Cli *cli, CheckOptions *options, GError **error)
{
    target_flags_add(&options->target, cli);
    check_flags_add(&options->limits, cli);
    cli_add_flags(
        cli,
        FLAGS(
            FLAG_SWITCH("quick", 0, &options->quick, "Read only the manifest and the config"),
            FLAG_SWITCH("run", 0, &options->run, "Also import its packages and try its compilers"),
            FLAG_VALUE("baseline", 0, &options->baseline, "IMAGE", "Compare the size with this"),
            FLAG_VALUE("max-growth", 0, &options->max_growth, "LIMIT",
                       "Limit growth over the baseline: 200MB or 5%"),
            FLAG_VALUE("format", 0, &options->format, "FORM", "text, markdown, github or junit"),
            FLAG_SWITCH("binaries", 0, &options->binaries, "List every ELF file in --json")));
    cli_add_sandbox_flags(cli);
    if (!cli_parse(cli, 1, 1, error))
        return false;

    if (options->run && options->quick)
        return error_set(error, ERROR_USAGE, "--run and --quick exclude each other");
    if (options->format &&
        !g_strv_contains(STRINGS("text", "markdown", "github", "junit"), options->format))
        return error_set(error, ERROR_USAGE,
                         "--format is text, markdown, github or junit, not '%s'", options->format);
    if (options->format && cli->json)
        return error_set(error, ERROR_USAGE, "--format and --json exclude each other");
    if (options->max_growth && !options->baseline)
        return error_set(error, ERROR_USAGE, "--max-growth needs --baseline IMAGE to compare with");
    if (options->max_growth && !growth_limit_parse(options->max_growth, &options->growth, error))
        return error_wrap(error, "--max-growth");
    return true;
}

static Image *find_image(const Host *host, const char *text, const Platform *platform,
                         GError **error)
{
    g_autoptr(Address) address = address_parse(text, NULL, error);
    return address ? locate_image(host, address, platform, error) : NULL;
}

static bool compare_with_baseline(const Host *host, const CheckOptions *options, const Image *image,
                                  const CheckPolicy *policy, Report *report, GError **error)
{
    Platform platform = platform_from_json(image->config);
    g_autoptr(Image) baseline = find_image(host, options->baseline, &platform, error);
    if (!baseline)
        return error_wrap(error, "--baseline");
    check_growth(report, options->baseline, image_get_size(baseline), &options->growth, policy);
    return true;
}

static Report *judge(const Host *host, const char *name, const Served *served,
                     const CheckOptions *options, const CheckPolicy *policy, GError **error)
{
    const Image *image = served->image;
    const Target *target = served->target;
    g_autoptr(Inventory) inventory = NULL;
    if (!options->quick && !(inventory = inventory_of_image(host->store, host->jobs, image, error)))
        return NULL;
    g_autoptr(Report) report = check_inventory(&(CheckRequest){
        .inventory = inventory,
        .config = image->config,
        .target = target,
        .policy = policy,
        .every_binary = options->binaries,
    });
    json_object_set_new(report->facts, "image", json_text(name));
    json_object_set_new(report->facts, "digest", json_text(image->manifest->digest.text));
    check_sizes(report, image->layers, policy);
    if (options->run && !smoke_test_image(host, image, inventory, target, policy, report, error))
        return NULL;
    if (options->baseline && !compare_with_baseline(host, options, image, policy, report, error))
        return NULL;
    return g_steal_pointer(&report);
}

/* `reports` has one for each platform. */
static void print_reports(const json_t *reports, const char *format, const CheckPolicy *policy)
{
    if (g_str_equal(format, "junit")) {
        g_autofree char *text = reports_to_junit(reports, policy->fail_on_warning);
        fputs(text, stdout);
        return;
    }
    size_t i;
    json_t *report;
    json_array_foreach (reports, i, report) {
        g_autofree char *text = g_str_equal(format, "markdown") ? report_to_markdown(report)
                                : g_str_equal(format, "github")
                                    ? report_to_github(report)
                                    : report_to_text(report, cli_prints_colour());
        printf("%s%s", i ? "\n" : "", text);
    }
}

static char *name_served(const char *name, const Served *served, guint count)
{
    Platform own = platform_from_json(served->image->config);
    g_autofree char *platform = platform_to_text(target_get_platform(served->target) ?: &own);
    return count > 1 ? g_strdup_printf("%s (%s)", name, platform) : g_strdup(name);
}

bool cmd_check(Cli *cli, GError **error)
{
    CheckOptions options = { 0 };
    g_autoptr(CheckPolicy) policy = check_policy_new();
    g_autoptr(Address) address = NULL;
    if (!parse_options(cli, &options, error) ||
        !check_flags_apply(&options.limits, policy, error) ||
        !cli_open_host(cli, options.run ? HOST_TREES : HOST_BLOBS, error) ||
        !(address = address_parse(cli->arguments[0], NULL, error)))
        return false;
    g_autoptr(GPtrArray) list = served_list(&cli->host, address, &options.target, error);
    g_autoptr(Report) worst = NULL;
    json_auto_t *reports = json_array();
    for (guint i = 0; list && i < list->len; i++) {
        g_autofree char *name = name_served(cli->arguments[0], list->pdata[i], list->len);
        g_autoptr(Report) report = judge(&cli->host, name, list->pdata[i], &options, policy, error);
        if (!report)
            return false;
        json_array_append_new(reports, report_to_json(report));
        if (!worst || report_get_verdict(report) > report_get_verdict(worst)) {
            report_free(worst);
            worst = g_steal_pointer(&report);
        }
    }
    if (!worst)
        return false;

    cli->result = report_to_json(worst);
    if (list->len > 1)
        json_object_set(cli->result, "platforms", reports);
    if (cli_prints_text(cli))
        print_reports(reports, options.format ?: "text", policy);
    return check_enforce(worst, policy, error);
}
