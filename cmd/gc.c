#include <stdio.h>

#include "builder/store/gc.h"
#include "cmd/commands.h"

#define DEFAULT_AGE "14d"

static bool parse_age(const char *text, int64_t *seconds, GError **error)
{
    static const struct {
        const char *pattern;
        int seconds;
    } units[] = {
        { "s|sec|second", 1 }, { "m|min|minute", 60 },  { "h|hr|hour", 3600 },
        { "d|day", 86400 },    { "w|week", 7 * 86400 },
    };
    *seconds = 0;
    if (g_str_equal(text, "0"))
        return true;
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++) {
        /* A capital M may mean months, and "ms" milliseconds. */
        g_autofree char *form = g_strdup_printf(
            "^ *[0-9]{1,9}(\\.[0-9]+)? *+(?!(M|(?i:ms)) *$)(?i:(%s)s?) *$", units[i].pattern);
        if (g_regex_match_simple(form, text, G_REGEX_RAW, 0)) {
            *seconds = (int64_t)(g_ascii_strtod(text, NULL) * units[i].seconds);
            return true;
        }
    }
    error_set(error, ERROR_USAGE, "--older-than: '%s' is not an age", text);
    return error_hint(error, "write a number and a unit, as in 30m, 12h, 7d or 2w; or 0 for all");
}

static bool parse_limits(Cli *cli, GcLimits *limits, GError **error)
{
    char *age = NULL, *size = NULL;
    gboolean dry_run = false;
    cli_add_flags(
        cli, FLAGS(FLAG_VALUE("older-than", 0, &age, "AGE",
                              "Remove cache unused this long; without --max-size, " DEFAULT_AGE),
                   FLAG_VALUE("max-size", 0, &size, "SIZE", "Remove cache until the store fits"),
                   FLAG_SWITCH("dry-run", 'n', &dry_run, "Only say what would be removed")));
    if (!cli_parse(cli, 0, 0, error))
        return false;
    *limits = (GcLimits){ .older_than_s = -1, .dry_run = dry_run };
    if (size && !size_parse(size, &limits->max_size, error))
        return error_wrap(error, "--max-size");
    return (size && !age) || parse_age(age ?: DEFAULT_AGE, &limits->older_than_s, error);
}

static json_t *describe_collection(const GcResult *result, bool dry_run)
{
    json_t *removed = json_object();
    for (GcKind kind = 0; kind < GC_KIND_COUNT; kind++)
        json_object_set_new(removed, gc_kind_get_name(kind),
                            json_pack("{s:i, s:I}", "count", result->removed[kind].count, "size",
                                      (json_int_t)result->removed[kind].size));
    return json_pack("{s:b, s:I, s:I, s:o}", "dry_run", dry_run, "freed", (json_int_t)result->freed,
                     "size", (json_int_t)result->size, "removed", removed);
}

static void print_collection(const GcResult *result, bool dry_run)
{
    for (GcKind kind = 0; kind < GC_KIND_COUNT; kind++) {
        if (result->removed[kind].count)
            printf("%-10s %6u  %8s\n", gc_kind_get_name(kind), result->removed[kind].count,
                   size_format(result->removed[kind].size).text);
    }
    printf("%s %s, leaving %s\n", dry_run ? "would free" : "freed", size_format(result->freed).text,
           size_format(result->size).text);
}

bool cmd_gc(Cli *cli, GError **error)
{
    GcLimits limits;
    GcResult result;
    if (!parse_limits(cli, &limits, error) || !cli_open_host(cli, HOST_ALONE, error) ||
        !gc_collect(cli->host.store, &limits, &result, error))
        return false;

    cli->result = describe_collection(&result, limits.dry_run);
    if (cli_prints_text(cli))
        print_collection(&result, limits.dry_run);
    if (limits.max_size && result.size > limits.max_size)
        progress_warn("tagged images alone take %s; 'cukiln rm' lets an image go",
                      size_format(result.size).text);
    return true;
}
