/* The report in the forms that CI systems read. */
#include "builder/check/report.h"

#include "support/text.h"

static bool is_waived(const json_t *finding)
{
    return json_is_true(json_object_get(finding, "waived"));
}

static bool has_level(const json_t *finding, const char *level)
{
    return g_str_equal(json_get_text(finding, "level"), level);
}

/* A raw newline would end the command, and let the image's text start another. */
static void append_command(GString *out, const char *command, const char *title, const char *text)
{
    g_string_append_printf(out, "::%s title=cukiln %s::", command, title);
    for (const char *c = text; *c; c++) {
        if (*c == '%' || *c == '\n' || *c == '\r')
            g_string_append_printf(out, "%%%02X", *c);
        else
            g_string_append_c(out, g_ascii_iscntrl(*c) ? '?' : *c);
    }
    g_string_append_c(out, '\n');
}

char *report_to_github(const json_t *report)
{
    GString *out = g_string_new(NULL);
    g_autofree char *verdict = report_describe_verdict(report);
    append_command(out, "notice", "check", verdict);
    size_t i;
    const json_t *finding;
    json_array_foreach (json_object_get(report, "findings"), i, finding) {
        g_autofree char *text = finding_describe(finding);
        const char *command = is_waived(finding) || has_level(finding, "note") ? "notice"
                              : has_level(finding, "fail")                     ? "error"
                                                                               : "warning";
        append_command(out, command, json_get_text(finding, "rule"), text);
    }
    return g_string_free(out, FALSE);
}

/* XML has no way to write most control characters. */
static char *escape_xml(const char *text)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_autofree char *raw = *line;
        *line = text_make_printable(raw);
    }
    g_autofree char *clean = g_strjoinv("\n", lines);
    return g_markup_escape_text(clean, -1);
}

typedef struct {
    GString *cases;
    bool fail_on_warning;
    unsigned failures;
    unsigned skipped;
} JunitSuite;

/* One test case for each rule, so that a rule keeps its history from run to run. */
static void append_case(JunitSuite *suite, const char *rule, const json_t *findings)
{
    g_autoptr(GString) details = g_string_new(NULL);
    const json_t *worst = NULL, *finding;
    size_t i;
    json_array_foreach (findings, i, finding) {
        if (!g_str_equal(json_get_text(finding, "rule"), rule))
            continue;
        g_autofree char *text = finding_describe(finding);
        g_string_append_printf(details, "%s: %s\n", json_get_text(finding, "level"), text);
        worst = worst ?: finding;
    }

    g_string_append_printf(suite->cases, "  <testcase classname=\"cukiln.check\" name=\"%s\">",
                           rule);
    if (worst) {
        g_autofree char *message = escape_xml(json_get_text(worst, "message"));
        g_autofree char *body = escape_xml(details->str);
        bool failed = !is_waived(worst) && (has_level(worst, "fail") ||
                                            (suite->fail_on_warning && has_level(worst, "warn")));
        const char *element = failed ? "failure" : "skipped";
        suite->failures += failed;
        suite->skipped += is_waived(worst);
        if (failed || is_waived(worst))
            g_string_append_printf(suite->cases, "<%s message=\"%s\">%s</%s>", element, message,
                                   body, element);
        else
            g_string_append_printf(suite->cases, "<system-out>%s</system-out>", body);
    }
    g_string_append(suite->cases, "</testcase>\n");
}

static void append_suite(GString *out, const json_t *report, bool fail_on_warning)
{
    g_autoptr(GString) cases = g_string_new(NULL);
    JunitSuite suite = { .cases = cases, .fail_on_warning = fail_on_warning };
    for (Rule rule = 0; rule < RULE_COUNT; rule++)
        append_case(&suite, rule_get_name(rule), json_object_get(report, "findings"));
    bool ran = json_object_get(report, "test") != NULL;
    if (ran)
        append_case(&suite, rule_get_name(RULE_BROKEN_IMPORT), json_object_get(report, "findings"));
    g_autofree char *name = escape_xml(json_get_text(report, "image") ?: "image");
    g_string_append_printf(out,
                           "<testsuite name=\"%s\" tests=\"%d\" failures=\"%u\" errors=\"0\" "
                           "skipped=\"%u\">\n%s</testsuite>\n",
                           name, RULE_COUNT + ran, suite.failures, suite.skipped, cases->str);
}

char *reports_to_junit(const json_t *reports, bool fail_on_warning)
{
    GString *out = g_string_new("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    bool has_several = json_array_size(reports) > 1;
    g_string_append(out, has_several ? "<testsuites>\n" : "");
    for (size_t i = 0; i < json_array_size(reports); i++)
        append_suite(out, json_array_get(reports, i), fail_on_warning);
    return g_string_free(g_string_append(out, has_several ? "</testsuites>\n" : ""), FALSE);
}
