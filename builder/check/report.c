#include "builder/check/report.h"

#include "support/progress.h"
#include "support/text.h"

typedef struct {
    Rule rule;
    Verdict level;
    char *message;
    GPtrArray *fixes;
    GPtrArray *paths;
    GPtrArray *nodes;
    bool waived;
    char *reason;
    bool shown;
} FindingGroup;

static const char *const verdict_names[] = { "pass", "note", "warn", "fail" };

static void finding_group_free(void *item)
{
    FindingGroup *group = item;
    g_free(group->message);
    g_ptr_array_unref(group->fixes);
    g_ptr_array_unref(group->paths);
    g_ptr_array_unref(group->nodes);
    g_free(group->reason);
    g_free(group);
}

Report *report_new(void)
{
    Report *report = g_new0(Report, 1);
    report->facts = json_object();
    report->findings = g_ptr_array_new_with_free_func(finding_group_free);
    return report;
}

void report_free(Report *report)
{
    if (!report)
        return;
    json_decref(report->facts);
    g_ptr_array_unref(report->findings);
    g_free(report);
}

static bool belongs_to(const Finding *finding, const FindingGroup *group)
{
    return group->rule == finding->rule && group->waived == (finding->waiver != NULL) &&
           g_str_equal(group->message, finding->message) &&
           (!finding->waiver || g_strcmp0(group->reason, finding->waiver->reason) == 0);
}

/* Failures, warnings, notes, then what is waived; within each, the order of the rules. */
static int compare_groups(const void *a, const void *b)
{
    const FindingGroup *first = *(FindingGroup *const *)a, *second = *(FindingGroup *const *)b;
    if (first->waived != second->waived)
        return first->waived - second->waived;
    if (first->level != second->level)
        return (int)second->level - (int)first->level;
    return (int)first->rule - (int)second->rule;
}

static FindingGroup *ensure_group(Report *report, const Finding *finding)
{
    for (guint i = 0; i < report->findings->len; i++)
        if (belongs_to(finding, report->findings->pdata[i]))
            return report->findings->pdata[i];
    FindingGroup *group = g_new(FindingGroup, 1);
    *group = (FindingGroup){
        .rule = finding->rule,
        .level = finding->level,
        .message = g_strdup(finding->message),
        .fixes = text_array_new(),
        .paths = text_array_new(),
        .nodes = text_array_new(),
        .waived = finding->waiver != NULL,
        .reason = finding->waiver ? g_strdup(finding->waiver->reason) : NULL,
    };
    g_ptr_array_add(report->findings, group);
    return group;
}

void report_add(Report *report, const Finding *finding)
{
    FindingGroup *group = ensure_group(report, finding);
    group->level = MAX(group->level, finding->level);
    g_ptr_array_sort(report->findings, compare_groups);
    if (finding->fix)
        text_array_add_once(group->fixes, finding->fix);
    if (finding->path)
        text_array_add_once(group->paths, finding->path);
    if (finding->node)
        text_array_add_once(group->nodes, finding->node);
}

Verdict report_get_verdict(const Report *report)
{
    const FindingGroup *worst = report->findings->len ? report->findings->pdata[0] : NULL;
    return worst && !worst->waived && worst->level > VERDICT_NOTE ? worst->level : VERDICT_PASS;
}

char *report_list_rules(const Report *report, Verdict level)
{
    g_autoptr(GPtrArray) names = text_array_new();
    for (guint i = 0; i < report->findings->len; i++) {
        const FindingGroup *group = report->findings->pdata[i];
        if (!group->waived && group->level >= level)
            text_array_add_once(names, rule_get_name(group->rule));
    }
    return text_array_join(names, ", ");
}

static json_t *texts_to_json(const GPtrArray *texts)
{
    json_t *array = json_array();
    for (guint i = 0; i < texts->len; i++)
        json_array_append_new(array, json_text(texts->pdata[i]));
    return array;
}

const char *fix_skip_repeated_advice(const char *fix, const char *previous)
{
    const char *command = strchr(fix, '\n');
    bool repeats = command && previous && strncmp(fix, previous, (size_t)(command + 1 - fix)) == 0;
    return repeats ? command + 1 : fix;
}

static char *join_fixes(const GPtrArray *fixes)
{
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < fixes->len; i++)
        g_string_append_printf(
            text, "%s%s", i ? "\n" : "",
            fix_skip_repeated_advice(fixes->pdata[i], i ? fixes->pdata[i - 1] : NULL));
    return g_string_free(text, FALSE);
}

static json_t *group_to_json(const FindingGroup *group)
{
    g_autofree char *fix = join_fixes(group->fixes);
    return json_pack("{s:s, s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:b, s:o}", "rule",
                     rule_get_name(group->rule), "level", verdict_names[group->level], "path",
                     json_text(group->paths->len ? group->paths->pdata[0] : NULL), "message",
                     json_text(group->message), "fix", json_text(fix), "fixes",
                     texts_to_json(group->fixes), "paths", texts_to_json(group->paths), "nodes",
                     texts_to_json(group->nodes), "waived", group->waived, "reason",
                     json_text(group->reason));
}

json_t *report_to_json(const Report *report)
{
    json_t *findings = json_array();
    for (guint i = 0; i < report->findings->len; i++)
        json_array_append_new(findings, group_to_json(report->findings->pdata[i]));
    json_t *value =
        json_pack("{s:s, s:n, s:n, s:o}", "verdict", verdict_names[report_get_verdict(report)],
                  "size", "cuda", "findings", findings);
    json_object_update(value, report->facts);
    return value;
}

static void add_texts(GPtrArray *texts, const json_t *array)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        text_array_add_once(texts, json_string_value(json_array_get(array, i)));
}

static void add_group_from_json(Report *report, const json_t *value)
{
    Waiver waiver = { .reason = (char *)json_get_text(value, "reason") };
    Finding finding = { .message = json_get_text(value, "message"),
                        .waiver = json_is_true(json_object_get(value, "waived")) ? &waiver : NULL };
    rule_parse(json_get_text(value, "rule"), &finding.rule, NULL);
    while (finding.level < VERDICT_FAIL &&
           !g_str_equal(verdict_names[finding.level], json_get_text(value, "level")))
        finding.level++;
    FindingGroup *group = ensure_group(report, &finding);
    add_texts(group->fixes, json_object_get(value, "fixes"));
    add_texts(group->paths, json_object_get(value, "paths"));
    add_texts(group->nodes, json_object_get(value, "nodes"));
}

Report *report_from_json(json_t *value)
{
    Report *report = report_new();
    const json_t *findings = json_object_get(value, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++)
        add_group_from_json(report, json_array_get(findings, i));
    json_object_update(report->facts, value);
    json_object_del(report->facts, "verdict");
    json_object_del(report->facts, "findings");
    return report;
}

char *report_join_some(const json_t *strings, size_t most, const char *separator)
{
    size_t count = json_array_size(strings);
    size_t shown = count > most + 1 ? most : count;
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < shown; i++)
        g_string_append_printf(text, "%s%s", i ? separator : "",
                               json_string_value(json_array_get(strings, i)));
    if (shown < count)
        g_string_append_printf(text, "%sand %zu more", separator, count - shown);
    return g_string_free(text, FALSE);
}

char *finding_describe(const json_t *finding)
{
    GString *text = g_string_new(json_get_text(finding, "message"));
    g_autofree char *paths = report_join_some(json_object_get(finding, "paths"), 3, ", ");
    g_autofree char *nodes = report_join_some(json_object_get(finding, "nodes"), 8, "; ");
    g_auto(GStrv) fix_lines = g_strsplit(json_get_text(finding, "fix"), "\n", -1);
    json_auto_t *listed = json_from_strv((const char *const *)fix_lines);
    g_autofree char *fix = report_join_some(listed, 8, "\n");
    if (*paths)
        g_string_append_printf(text, "\nin: %s", paths);
    if (*nodes)
        g_string_append_printf(text, "\non: %s", nodes);
    if (json_is_true(json_object_get(finding, "waived")))
        g_string_append_printf(text, "\nwaived: %s",
                               json_get_text(finding, "reason") ?: "no reason given");
    else
        g_string_append_printf(text, "\nfix: %s", fix);
    return g_string_free(text, FALSE);
}

char *report_describe_verdict(const json_t *report)
{
    const char *image = json_get_text(report, "image") ?: "The image";
    const json_t *nodes = json_object_get(report, "nodes"), *node;
    size_t count = json_array_size(nodes), stopped = 0, i;
    json_array_foreach (nodes, i, node)
        stopped += json_is_false(json_object_get(node, "runs"));

    if (stopped && stopped < count)
        return g_strdup_printf("%s will not run on %zu of %zu nodes", image, stopped, count);
    if (stopped)
        return g_strdup_printf("%s will not run on the target", image);
    if (g_str_equal(json_get_text(report, "verdict"), "fail"))
        return g_strdup_printf("%s fails the check", image);
    const json_t *findings = json_object_get(report, "findings");
    const json_t *last = json_array_get(findings, json_array_size(findings) - 1);
    if (json_is_true(json_object_get(last, "waived")))
        return g_strdup_printf("%s passes the check, with waivers", image);
    if (json_is_true(json_object_get(report, "quick")))
        return g_strdup_printf("%s passes as far as its manifest and config tell", image);
    if (count && json_get_text(report, "cuda"))
        return g_strdup_printf("%s should run on the target", image);
    return g_strdup_printf("%s passes the check", image);
}

static void show_group(const FindingGroup *group)
{
    json_auto_t *finding = group_to_json(group);
    g_autofree char *text = finding_describe(finding);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_autofree char *clean = text_make_printable(*line);
        if (line > lines)
            progress_note("  %s", clean);
        else
            progress_note("%s %s: %s", group->waived ? "waived" : verdict_names[group->level],
                          rule_get_name(group->rule), clean);
    }
}

void report_show_progress(Report *report)
{
    for (guint i = 0; i < report->findings->len; i++) {
        FindingGroup *group = report->findings->pdata[i];
        if (!group->shown)
            show_group(group);
        group->shown = true;
    }
}
