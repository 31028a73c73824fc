/* The report as people read it: the verdict first, then the nodes, the findings and the bytes. */
#include "builder/check/report.h"
#include "builder/cuda/slim_label.h"
#include "support/page.h"
#include "support/size.h"
#include "support/text.h"

enum {
    MOST_PATHS = 3,
    MOST_FIXES = 8,
};

typedef struct {
    const char *value; /* in the JSON */
    const char *words;
    Tone tone;
} Wording;

static const Wording *find_wording(const char *value)
{
    static const Wording wordings[] = {
        { "pass", "PASS", TONE_GOOD },          { "note", "NOTE", TONE_FAINT },
        { "warn", "WARN", TONE_DOUBTFUL },      { "fail", "FAIL", TONE_BAD },
        { "native", "native code", TONE_GOOD }, { "jit", "JIT from PTX", TONE_DOUBTFUL },
        { "cpu", "CPU only", TONE_DOUBTFUL },   { "waived", "failure waived", TONE_DOUBTFUL },
        { "none", "will not run", TONE_BAD },   { "unknown", "no obstacle found", TONE_NORMAL },
    };
    const Wording *wording = wordings;
    while (!g_str_equal(wording->value, value))
        wording++;
    return wording;
}

static SizeText size_at(const json_t *object, const char *key)
{
    return size_format((uint64_t)llabs(json_get_integer(object, key)));
}

static void add_count(GPtrArray *parts, size_t count, const char *one, const char *many)
{
    if (count)
        g_ptr_array_add(parts, g_strdup_printf("%zu %s", count, count == 1 ? one : many));
}

static void add_tally(Page *page, const json_t *findings)
{
    size_t failures = 0, warnings = 0, notes = 0, waived = 0, i;
    const json_t *finding;
    json_array_foreach (findings, i, finding) {
        if (json_is_true(json_object_get(finding, "waived")))
            waived++;
        else if (g_str_equal(json_get_text(finding, "level"), "fail"))
            failures++;
        else if (g_str_equal(json_get_text(finding, "level"), "note"))
            notes++;
        else
            warnings++;
    }
    g_autoptr(GPtrArray) parts = text_array_new();
    add_count(parts, failures, "failure", "failures");
    add_count(parts, warnings, "warning", "warnings");
    add_count(parts, notes, "note", "notes");
    add_count(parts, waived, "waived", "waived");
    g_autofree char *tally = text_array_join(parts, ", ");
    if (*tally)
        page_subtitle(page, tally);
}

static void add_verdict(Page *page, const json_t *report)
{
    const Wording *verdict = find_wording(json_get_text(report, "verdict"));
    g_autofree char *sentence = report_describe_verdict(report);
    page_title(page, verdict->tone, verdict->words, sentence);

    const char *cuda = json_get_text(report, "cuda");
    json_int_t layers = json_get_integer(report, "layer_count");
    g_autofree char *summary =
        g_strdup_printf("%s%s, %s, %s in %d layer%s", cuda ? "CUDA " : "no CUDA version found",
                        cuda ?: "", json_get_text(report, "platform"), size_at(report, "size").text,
                        (int)layers, layers == 1 ? "" : "s");
    page_subtitle(page, summary);

    const json_t *baseline = json_object_get(report, "baseline");
    if (baseline) {
        g_autofree char *growth =
            g_strdup_printf("%s %s than %s", size_at(baseline, "growth").text,
                            json_get_integer(baseline, "growth") < 0 ? "smaller" : "larger",
                            json_get_text(baseline, "image"));
        page_subtitle(page, growth);
    }
    add_tally(page, json_object_get(report, "findings"));
}

static const char *describe_driver_fit(const char *compatibility)
{
    if (!compatibility)
        return "not judged";
    if (g_str_equal(compatibility, "native"))
        return "new enough";
    if (g_str_equal(compatibility, "minor"))
        return "minor-version compatibility";
    return g_str_equal(compatibility, "forward") ? "needs forward compatibility" : "too old";
}

static void add_nodes(Page *page, const json_t *nodes)
{
    const json_t *columns = json_object_get(json_array_get(nodes, 0), "frameworks"), *node, *cell;
    if (!json_array_size(columns))
        return;
    size_t row, column;
    g_auto(GStrv) headers = NULL;
    strv_append(&headers, "Node");
    json_array_foreach (columns, column, cell)
        strv_append(&headers, json_get_text(cell, "name"));
    strv_append(&headers, "Driver");

    page_table(page, (const char *const *)headers);
    json_array_foreach (nodes, row, node) {
        page_cell(page, TONE_NORMAL, json_get_text(node, "name"));
        json_array_foreach (json_object_get(node, "frameworks"), column, cell) {
            const Wording *support = find_wording(json_get_text(cell, "support"));
            page_cell(page, support->tone, support->words);
        }
        page_cell(page, TONE_NORMAL, describe_driver_fit(json_get_text(node, "compatibility")));
    }
}

static char *describe_gpu_span(const json_t *first, const json_t *last)
{
    if (first == last)
        return g_strdup_printf("%s (%s)", json_get_text(first, "capability"),
                               json_get_text(first, "name"));
    return g_strdup_printf("%s (%s) to %s (%s)", json_get_text(first, "capability"),
                           json_get_text(first, "name"), json_get_text(last, "capability"),
                           json_get_text(last, "name"));
}

static void add_range(Page *page, const json_t *serves)
{
    page_heading(page, "Where it can run");
    if (json_get_text(serves, "drivers"))
        page_item(page, TONE_NORMAL, "Needs", json_get_text(serves, "drivers"));
    if (json_get_text(serves, "gate"))
        page_prose(page, "", json_get_text(serves, "gate"));

    const json_t *gpus = json_object_get(serves, "gpus"), *gpu;
    size_t first = 0, i;
    page_table(page, STRINGS("Compute capability", "Result"));
    json_array_foreach (gpus, i, gpu) {
        const char *value = json_get_text(gpu, "support");
        if (g_strcmp0(value, json_get_text(json_array_get(gpus, i + 1), "support")) == 0)
            continue;
        g_autofree char *span = describe_gpu_span(json_array_get(gpus, first), gpu);
        page_cell(page, TONE_NORMAL, span);
        page_cell(page, find_wording(value)->tone, find_wording(value)->words);
        first = i + 1;
    }
}

/* Never all but one, since saying so takes a line too. */
static size_t count_shown(const json_t *list, size_t most)
{
    return json_array_size(list) > most + 1 ? most : json_array_size(list);
}

static void add_rest(Page *page, const json_t *list, size_t shown)
{
    size_t rest = json_array_size(list) - shown;
    g_autofree char *text = g_strdup_printf("and %zu more, which --json lists", rest);
    if (rest)
        page_prose(page, "", text);
}

static void add_paths(Page *page, const json_t *paths)
{
    size_t shown = count_shown(paths, MOST_PATHS);
    for (size_t i = 0; i < shown; i++)
        page_literal(page, i ? "" : "in", json_string_value(json_array_get(paths, i)));
    add_rest(page, paths, shown);
}

static void add_fix(Page *page, const char *fix)
{
    g_auto(GStrv) parts = g_strsplit(fix, "\n", 2);
    page_prose(page, "fix", parts[0]);
    if (parts[1])
        page_literal(page, "", parts[1]);
}

static void add_fixes(Page *page, const json_t *fixes)
{
    size_t shown = count_shown(fixes, MOST_FIXES);
    const char *previous = NULL;
    for (size_t i = 0; i < shown; i++) {
        const char *fix = json_string_value(json_array_get(fixes, i));
        const char *rest = fix_skip_repeated_advice(fix, previous);
        if (rest == fix)
            add_fix(page, fix);
        else
            page_literal(page, "", rest);
        previous = fix;
    }
    add_rest(page, fixes, shown);
}

static void add_finding(Page *page, const json_t *finding)
{
    const char *level = json_get_text(finding, "level");
    bool waived = json_is_true(json_object_get(finding, "waived"));
    page_item(page, waived ? TONE_FAINT : find_wording(level)->tone, waived ? "waived" : level,
              json_get_text(finding, "rule"));
    page_prose(page, "", json_get_text(finding, "message"));
    add_paths(page, json_object_get(finding, "paths"));
    g_autofree char *nodes = report_join_some(json_object_get(finding, "nodes"), 8, "; ");
    if (*nodes)
        page_prose(page, "on", nodes);
    if (!waived)
        add_fixes(page, json_object_get(finding, "fixes"));
    else if (json_get_text(finding, "reason"))
        page_prose(page, "why", json_get_text(finding, "reason"));
}

void report_lay_out_software(Page *page, const json_t *software)
{
    if (!json_array_size(software))
        return;
    page_heading(page, "CUDA software");
    page_table(page, STRINGS("Name", "Version", "From", "In"));
    size_t i;
    const json_t *item;
    json_array_foreach (software, i, item)
        for (const char *const *key = STRINGS("name", "version", "origin", "folder"); *key; key++)
            page_cell(page, TONE_NORMAL, json_get_text(item, *key));
}

static void add_space(Page *page, const json_t *space)
{
    const json_t *packages = json_object_get(space, "packages"), *item;
    const json_t *waste = json_object_get(space, "waste");
    if (!json_array_size(packages) && !json_array_size(waste))
        return;
    g_autofree char *heading =
        g_strdup_printf("Where the bytes are (%s unpacked)", size_at(space, "unpacked").text);
    page_heading(page, heading);
    if (json_array_size(packages))
        page_table(page, STRINGS("Size", "Package", "Version", "From"));
    size_t i;
    json_array_foreach (packages, i, item) {
        page_cell(page, TONE_NORMAL, size_at(item, "size").text);
        for (const char *const *key = STRINGS("name", "version", "origin"); *key; key++)
            page_cell(page, TONE_NORMAL, json_get_text(item, *key));
    }
    json_array_foreach (waste, i, item) {
        page_item(page, TONE_NORMAL, size_at(item, "size").text, json_get_text(item, "message"));
        add_paths(page, json_object_get(item, "paths"));
        add_fix(page, json_get_text(item, "fix"));
    }
}

static void add_slimming(Page *page, const json_t *slimmed, const json_t *savings)
{
    if (!json_is_object(slimmed) && !json_array_size(savings))
        return;
    page_heading(page, "Code for other GPUs (unpacked)");
    if (json_is_object(slimmed)) {
        g_autofree char *removal = slim_label_describe(slimmed);
        page_item(page, TONE_NORMAL, "Slimmed", "already");
        page_prose(page, "", removal);
    }
    if (json_array_size(savings))
        page_table(page, STRINGS("For", "--slim would save", "--slim=all would save"));
    size_t i;
    const json_t *saving;
    json_array_foreach (savings, i, saving) {
        g_autofree char *gpus = report_join_some(json_object_get(saving, "gpus"), 4, ", ");
        page_cell(page, TONE_NORMAL, gpus);
        page_cell(page, TONE_NORMAL, size_at(saving, "size").text);
        page_cell(page, TONE_NORMAL, size_at(saving, "size_with_base").text);
    }
}

/* The range adds something unless every node names both its driver and its GPU. */
static bool target_is_whole(const json_t *nodes)
{
    size_t i;
    const json_t *node;
    json_array_foreach (nodes, i, node)
        if (!json_get_text(node, "driver") || !json_get_text(node, "gpu"))
            return false;
    return json_array_size(nodes) > 0;
}

static char *lay_out(const json_t *report, PageStyle style)
{
    Page *page = page_new(style);
    const json_t *nodes = json_object_get(report, "nodes");
    const json_t *findings = json_object_get(report, "findings"), *finding;
    const json_t *serves = json_object_get(report, "serves");
    add_verdict(page, report);
    add_nodes(page, nodes);
    if (json_is_object(serves) && !target_is_whole(nodes))
        add_range(page, serves);
    if (json_array_size(findings))
        page_heading(page, "Findings");
    size_t i;
    json_array_foreach (findings, i, finding)
        add_finding(page, finding);
    report_lay_out_software(page, json_object_get(report, "software"));
    add_space(page, json_object_get(report, "space"));
    add_slimming(page, json_object_get(report, "slimmed"), json_object_get(report, "slim_savings"));
    return page_finish(page);
}

char *report_to_text(const json_t *report, bool colour)
{
    return lay_out(report, colour ? PAGE_COLOUR : PAGE_PLAIN);
}

char *report_to_markdown(const json_t *report)
{
    return lay_out(report, PAGE_MARKDOWN);
}
