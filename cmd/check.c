#include <stdio.h>

#include "builder/check/check.h"
#include "builder/pull/locate.h"
#include "builder/smoke/smoke.h"
#include "cmd/commands.h"
#include "cmd/flags/check.h"
#include "cmd/flags/target.h"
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

static Report *judge(const Host *host, const char *name, CheckOptions *options,
                     const CheckPolicy *policy, GError **error)
{
    /* The flags alone tell which entry of an index is meant; the image then adds its own target. */
    g_autoptr(Target) given = target_new();
    if (!target_flags_apply(&options->target, given, error))
        return NULL;
    g_autoptr(Image) image = find_image(host, name, target_get_platform(given), error);
    if (!image)
        return NULL;
    g_autoptr(Target) target = target_from_config(image->config);
    if (!target_flags_apply(&options->target, target, error))
        return NULL;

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

static char *format_report(const json_t *report, const char *format, const CheckPolicy *policy)
{
    if (g_str_equal(format, "markdown"))
        return report_to_markdown(report);
    if (g_str_equal(format, "github"))
        return report_to_github(report);
    if (g_str_equal(format, "junit"))
        return report_to_junit(report, policy->fail_on_warning);
    return report_to_text(report, cli_prints_colour());
}

bool cmd_check(Cli *cli, GError **error)
{
    CheckOptions options = { 0 };
    g_autoptr(CheckPolicy) policy = check_policy_new();
    if (!parse_options(cli, &options, error) ||
        !check_flags_apply(&options.limits, policy, error) ||
        !cli_open_host(cli, options.run ? HOST_TREES : HOST_BLOBS, error))
        return false;
    g_autoptr(Report) report = judge(&cli->host, cli->arguments[0], &options, policy, error);
    if (!report)
        return false;

    cli->result = report_to_json(report);
    if (cli_prints_text(cli)) {
        g_autofree char *text = format_report(cli->result, options.format ?: "text", policy);
        fputs(text, stdout);
    }
    return check_enforce(report, policy, error);
}
