#include "builder/check/check.h"

#include "builder/check/summary.h"
#include "support/text.h"

Report *check_inventory(const CheckRequest *request)
{
    g_auto(Check) check = {
        .inventory = request->inventory,
        .config = request->config,
        .base_config = request->base_config,
        .file = { request->inventory, request->config, request->syntax },
        .target = request->target,
        .policy = request->policy,
    };
    check_begin(&check);
    judge_stack(&check);
    judge_driver(&check);
    judge_gpu_code(&check);
    judge_driver_copies(&check);
    judge_libraries(&check);
    judge_overlaps(&check);
    judge_compilers(&check);
    judge_environment(&check);
    judge_any_uid(&check);
    judge_models(&check);
    check_summarise(&check);
    if (check.inventory)
        json_object_set_new(
            check.report->facts, "inventory",
            inventory_to_json(check.inventory, check.loader, request->every_binary));
    return g_steal_pointer(&check.report);
}

static void add_excess(Report *report, const CheckPolicy *policy, Rule rule, const char *path,
                       const char *advice, uint64_t size, uint64_t limit, const char *subject)
{
    if (size <= limit)
        return;
    /* Rounded up, so that the new limit holds. */
    uint64_t enough = (size + 999999) / 1000000;
    g_autofree char *fix = g_strdup_printf("%s, or raise the limit:\n--%s %" G_GUINT64_FORMAT "MB",
                                           advice, rule_get_name(rule), enough);
    g_autofree char *message = g_strdup_printf(
        "%s %s compressed, which is %s over the limit of %s", subject, size_format(size).text,
        size_format(size - limit).text, size_format(limit).text);
    report_add(report, &(Finding){ rule, VERDICT_FAIL, .path = path, .message = message, .fix = fix,
                                   .waiver = check_policy_find_waiver(policy, rule, path, 0) });
}

void check_sizes(Report *report, const GPtrArray *layers, const CheckPolicy *policy)
{
    uint64_t size = 0;
    for (guint i = 0; i < layers->len; i++) {
        const Descriptor *layer = layers->pdata[i];
        g_autofree char *subject = g_strdup_printf("layer %u of %u is", i + 1, layers->len);
        size += layer->size;
        if (policy->max_layer_size)
            add_excess(report, policy, RULE_MAX_LAYER_SIZE, layer->digest.text,
                       "split the step that makes it", layer->size, policy->max_layer_size,
                       subject);
    }
    if (policy->max_size)
        add_excess(report, policy, RULE_MAX_SIZE, NULL,
                   "remove what `cukiln check` shows under \"Where the bytes are\"", size,
                   policy->max_size, "the image is");
    json_object_set_new(report->facts, "size", json_integer((json_int_t)size));
    json_object_set_new(report->facts, "layer_count", json_integer(layers->len));
}

bool growth_limit_parse(const char *text, GrowthLimit *limit, GError **error)
{
    *limit = (GrowthLimit){ .is_set = true };
    if (g_regex_match_simple("^ *([0-9]+(\\.[0-9]+)? *%|0) *$", text, 0, 0)) {
        limit->percent = g_ascii_strtod(text, NULL);
        return true;
    }
    if (size_parse(text, &limit->bytes, NULL))
        return true;
    error_set(error, ERROR_USAGE, "'%s' is neither a size nor a percentage", text);
    return error_hint(error, "write it like 200MB or 5%%");
}

void check_growth(Report *report, const char *name, uint64_t baseline_size,
                  const GrowthLimit *limit, const CheckPolicy *policy)
{
    json_int_t growth = json_get_integer(report->facts, "size") - (json_int_t)baseline_size;
    json_object_set_new(report->facts, "baseline",
                        json_pack("{s:o, s:I, s:I}", "image", json_text(name), "size",
                                  (json_int_t)baseline_size, "growth", growth));
    double allowed = (double)limit->bytes + (double)baseline_size * limit->percent / 100;
    if (limit->is_set && (double)growth > allowed)
        add_excess(report, policy, RULE_MAX_GROWTH, NULL, "remove what is new and not needed",
                   (uint64_t)growth, (uint64_t)allowed, "the image has outgrown its baseline by");
}

bool check_enforce(const Report *report, const CheckPolicy *policy, GError **error)
{
    Verdict threshold = policy->fail_on_warning ? VERDICT_WARN : VERDICT_FAIL;
    if (report_get_verdict(report) < threshold)
        return true;
    g_autofree char *rules = report_list_rules(report, threshold);
    error_set(error, ERROR_VERDICT, "the image fails the check: %s", rules);
    return error_hint(error,
                      "each finding has a fix; --ignore RULE waives one that does not apply");
}
