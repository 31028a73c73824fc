#include "builder/recipe/recipe.h"

#include <string.h>

#include "builder/check/policy.h"
#include "builder/cuda/target.h"
#include "builder/slim/options.h"
#include "support/compress.h"
#include "support/text.h"

#define SETTING_KEYS "user", "workdir", "entrypoint", "cmd", "labels", "expose"
#define LIMIT_KEYS "max-size", "max-layer-size", "cuda", "fail-on"
/* It has the commands that KServe runs in a modelcar. */
#define MODEL_BASE "busybox:1.37.0"

enum {
    MOST_PORTS = 2 * 65535
};

static bool set_driver(const char *text, void *node, GError **error)
{
    return node_set_driver(node, text, error);
}

static bool add_gpu(const char *text, void *node, GError **error)
{
    return node_add_gpu(node, text, error);
}

static bool set_compat(const char *text, void *target, GError **error)
{
    return target_set_compat(target, text, error);
}

static bool add_platforms(const char *text, void *target, GError **error)
{
    return target_add_platforms(target, text, error);
}

static bool read_node_kind(const YamlNode *map, Target *target, GError **error)
{
    if (map->kind != YAML_MAP) {
        yaml_node_fail(map, error, "a target is a driver with its GPUs, or a list of those");
        return error_hint(error, "write, for example, 'target: {driver: 535, gpus: [T4]}'");
    }
    Node *node = target_add_node(target);
    return yaml_node_expect_keys(map, STRINGS("driver", "gpus"), error) &&
           recipe_read_one(yaml_node_get(map, "driver"), set_driver, node, error) &&
           recipe_read_each(yaml_node_get(map, "gpus"), add_gpu, node, error);
}

static bool read_target(const YamlNode *root, Target *target, GError **error)
{
    const YamlNode *nodes = yaml_node_get(root, "target");
    if (nodes && nodes->kind == YAML_LIST) {
        YAML_FOR_EACH (node, nodes) {
            if (!read_node_kind(node, target, error))
                return false;
        }
    } else if (nodes && !read_node_kind(nodes, target, error)) {
        return false;
    }
    return recipe_read_one(yaml_node_get(root, "compat"), set_compat, target, error) &&
           recipe_read_each(yaml_node_get(root, "platform"), add_platforms, target, error);
}

/* A rule's name, or a map that narrows it. */
static bool read_waiver(const YamlNode *node, CheckPolicy *policy, GError **error)
{
    const YamlNode *rule = node;
    if (node->kind == YAML_MAP &&
        (!yaml_node_expect_keys(node, STRINGS("rule", "path", "gpu", "reason"), error) ||
         !(rule = recipe_require(node, "rule", "NAME", error))))
        return false;
    if (!yaml_node_expect(rule, YAML_TEXT, error))
        return false;
    Waiver *waiver = check_policy_add_waiver(policy, rule->text, error);
    if (!waiver)
        return yaml_node_blame(rule, error);
    YAML_FOR_EACH (value, node) {
        if (value == rule)
            continue;
        if (!yaml_node_expect(value, YAML_TEXT, error))
            return false;
        if (!waiver_set(waiver, value->key->text, value->text, error))
            return yaml_node_blame(value, error);
    }
    return true;
}

static bool read_check(const YamlNode *map, CheckPolicy *policy, GError **error)
{
    if (!yaml_node_expect_keys(map, STRINGS(LIMIT_KEYS, "ignore"), error))
        return false;
    for (const char *const *key = STRINGS(LIMIT_KEYS); *key; key++) {
        const YamlNode *limit = yaml_node_get(map, *key);
        if (!yaml_node_expect(limit, YAML_TEXT, error))
            return false;
        if (limit && !check_policy_set(policy, *key, limit->text, error))
            return yaml_node_blame(limit, error);
    }

    const YamlNode *waivers = yaml_node_get(map, "ignore");
    if (waivers && waivers->kind != YAML_LIST)
        return read_waiver(waivers, policy, error);
    YAML_FOR_EACH (waiver, waivers) {
        if (!read_waiver(waiver, policy, error))
            return false;
    }
    return true;
}

bool recipe_append_ports(const char *text, void *ports, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(text, "/", 2);
    g_auto(GStrv) range = g_strsplit(parts[0], "-", 2);
    g_autofree char *protocol = g_ascii_strdown(parts[1] ?: "tcp", -1);
    guint64 first, last;
    if (!range[0] || !g_ascii_string_to_unsigned(range[0], 10, 1, 65535, &first, NULL) ||
        !g_ascii_string_to_unsigned(range[1] ?: range[0], 10, first, 65535, &last, NULL) ||
        !g_strv_contains(STRINGS("tcp", "udp", "sctp"), protocol)) {
        error_set(error, ERROR_USAGE, "'%s' is not a port", text);
        return error_hint(error, "write 8888, 53/udp or 8786-8787, with ports from 1 to 65535");
    }
    GStrv listed = *(GStrv *)ports;
    if ((listed ? g_strv_length(listed) : 0) + last - first >= MOST_PORTS)
        return error_set(error, ERROR_USAGE, "the list has more than %d ports", MOST_PORTS);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (unsigned port = first; port <= last; port++) {
        g_autofree char *exposed = g_strdup_printf("%u/%s", port, protocol);
        g_strv_builder_add(builder, exposed);
    }
    g_auto(GStrv) added = g_strv_builder_end(builder);
    strv_extend(ports, (const char *const *)added);
    return true;
}

/* NULL if the recipe has none of these keys. Its title lists those that it has. */
static Settings *add_settings(const YamlNode *root, const char *const *keys, Stage *stage)
{
    Operation *operation = NULL;
    g_autoptr(GPtrArray) given = g_ptr_array_new();
    YAML_FOR_EACH (value, root) {
        if (value->kind == YAML_NULL || !g_strv_contains(keys, value->key->text))
            continue;
        if (!operation)
            operation =
                stage_add_operation(stage, OPERATION_CONFIGURE, recipe_position_of(value->key));
        g_ptr_array_add(given, value->key->text);
    }
    if (!operation)
        return NULL;
    g_autofree char *names = text_array_join(given, ", ");
    operation->title = g_strconcat("set ", names, NULL);
    return &operation->settings;
}

static bool read_settings(const YamlNode *root, Settings *settings, GError **error)
{
    return recipe_read_text(yaml_node_get(root, "user"), &settings->user, error) &&
           recipe_read_text(yaml_node_get(root, "workdir"), &settings->workdir, error) &&
           recipe_read_argv(yaml_node_get(root, "entrypoint"), &settings->entrypoint, error) &&
           recipe_read_argv(yaml_node_get(root, "cmd"), &settings->cmd, error) &&
           recipe_read_pairs(yaml_node_get(root, "labels"), &settings->labels, error) &&
           recipe_read_each(yaml_node_get(root, "expose"), recipe_append_ports, &settings->expose,
                            error);
}

static bool has_only_models(const YamlNode *root)
{
    const YamlNode *steps = yaml_node_get(root, "steps");
    YAML_FOR_EACH (step, steps) {
        if (!yaml_node_get(step, "model"))
            return false;
    }
    return yaml_node_get_item(steps, 0) != NULL;
}

static bool read_base_or_default(const YamlNode *root, const Plan *plan, Base *base, GError **error)
{
    if (!yaml_node_get(root, "base") && has_only_models(root)) {
        base->position = recipe_position_of(root);
        base->text = g_strdup(MODEL_BASE);
        return recipe_parse_base(MODEL_BASE, plan->context_dir, base, error);
    }
    const YamlNode *node = recipe_require(root, "base", "pytorch/pytorch", error);
    return node && recipe_read_base(node, plan->context_dir, base, error);
}

static bool read_stage(const YamlNode *root, const char *name, Plan *plan, GError **error)
{
    Stage *stage = plan_add_stage(plan);
    if (!read_base_or_default(root, plan, &stage->base, error))
        return false;

    Settings *before = add_settings(root, STRINGS("env"), stage);
    if (before && !recipe_read_pairs(yaml_node_get(root, "env"), &before->env, error))
        return false;
    const YamlNode *steps = yaml_node_get(root, "steps");
    if (!yaml_node_expect(steps, YAML_LIST, error))
        return false;
    YAML_FOR_EACH (step, steps) {
        if (!recipe_read_step(step, plan, stage, error))
            return false;
    }
    /* Only now, so that a step can name no stage but an earlier one. */
    stage->name = g_strdup(name);
    Settings *after = add_settings(root, STRINGS(SETTING_KEYS), stage);
    return !after || read_settings(root, after, error);
}

static bool read_stages(const YamlNode *stages, Plan *plan, GError **error)
{
    if (!yaml_node_expect(stages, YAML_MAP, error))
        return false;
    YAML_FOR_EACH (stage, stages) {
        if (!plan_check_stage_name(plan, stage->key->text, error))
            return yaml_node_blame(stage->key, error);
        if (!yaml_node_expect_keys(stage, STRINGS("base", "env", "steps"), error) ||
            !read_stage(stage, stage->key->text, plan, error))
            return false;
    }
    return true;
}

static bool scalar_matches(const YamlNode *node, const char *pattern)
{
    return node->text &&
           g_regex_match_simple(pattern, node->text, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

/* The last thing that happens to the image's own stage. */
static bool read_any_uid(const YamlNode *root, Plan *plan, GError **error)
{
    /* Not yaml_node_get(), which would pass over a bare "any-uid:". */
    const YamlNode *node = NULL;
    YAML_FOR_EACH (value, root)
        node = g_str_equal(value->key->text, "any-uid") ? value : node;
    if (!node || scalar_matches(node, "^(false|no|off)$"))
        return true;
    if (node->kind != YAML_MAP && !scalar_matches(node, "^(true|yes|on)$")) {
        yaml_node_fail(node->key, error, "'any-uid' takes true, false or a map");
        return error_hint(error, "write 'any-uid: true', or 'any-uid: {writable: [/data]}'");
    }
    Operation *operation = stage_add_operation(plan->stages->pdata[plan->stages->len - 1],
                                               OPERATION_CONFIGURE, recipe_position_of(node->key));
    operation->title = g_strdup("any-uid");
    strv_extend(&operation->settings.any_uid, NULL);
    plan->check->any_uid = true;
    return node->kind != YAML_MAP ||
           (yaml_node_expect_keys(node, STRINGS("writable"), error) &&
            recipe_read_each(yaml_node_get(node, "writable"), recipe_append,
                             &operation->settings.any_uid, error));
}

static bool append_tag(const char *text, void *tags, GError **error)
{
    g_autoptr(Reference) reference = reference_parse(text, error);
    if (!reference)
        return false;
    if (reference->digest.text[0]) {
        error_set(error, ERROR_USAGE, "'%s' has a digest, which only the build can give", text);
        return error_hint(error, "write REPOSITORY:TAG");
    }
    return recipe_append(text, tags, error);
}

static bool set_python(const char *text, void *python, GError **error)
{
    Version version;
    if (!version_parse(text, &version, NULL)) {
        error_set(error, ERROR_USAGE, "'%s' is not a version of Python", text);
        return error_hint(error, "write, for example, 'python: 3.12'");
    }
    text_assign(python, text);
    return true;
}

static bool set_compression(const char *text, void *slot, GError **error)
{
    Compression compression;
    text_assign(slot, text);
    return compression_parse(text, &compression, error);
}

static bool set_slim_mode(const char *text, void *options, GError **error)
{
    return slim_options_set_mode(options, text, error);
}

static bool add_slim_keep(const char *text, void *options, GError **error)
{
    return slim_options_add_keep(options, text, error);
}

static bool read_slim(const YamlNode *node, SlimOptions *options, GError **error)
{
    if (!node || node->kind != YAML_MAP)
        return recipe_read_one(node, set_slim_mode, options, error);
    options->mode = SLIM_STEPS;
    return yaml_node_expect_keys(node, STRINGS("mode", "keep"), error) &&
           recipe_read_one(yaml_node_get(node, "mode"), set_slim_mode, options, error) &&
           recipe_read_each(yaml_node_get(node, "keep"), add_slim_keep, options, error);
}

bool recipe_read(const YamlNode *root, Plan *plan, GError **error)
{
    if (root->kind != YAML_MAP) {
        yaml_node_fail(root, error, "%s",
                       root->kind == YAML_NULL ? "the recipe is empty"
                                               : "a recipe is a map of keys and values");
        return error_hint(error, "start it with a line such as 'base: pytorch/pytorch'");
    }
    const char *const *keys =
        STRINGS("base", "steps", "stages", "target", "compat", "platform", "python", "env",
                SETTING_KEYS, "check", "test", "smoke", "tags", "compression", "slim", "mirrors",
                "annotations", "any-uid");
    return yaml_node_expect_keys(root, keys, error) &&
           read_target(root, plan->written_target, error) &&
           read_stages(yaml_node_get(root, "stages"), plan, error) &&
           read_stage(root, NULL, plan, error) && read_any_uid(root, plan, error) &&
           recipe_read_pairs(yaml_node_get(root, "annotations"), &plan->annotations, error) &&
           read_check(yaml_node_get(root, "check"), plan->check, error) &&
           recipe_read_commands(yaml_node_get(root, "test"), &plan->test, error) &&
           recipe_read_commands(yaml_node_get(root, "smoke"), &plan->smoke, error) &&
           recipe_read_each(yaml_node_get(root, "tags"), append_tag, &plan->tags, error) &&
           recipe_read_one(yaml_node_get(root, "python"), set_python, &plan->python, error) &&
           recipe_read_one(yaml_node_get(root, "compression"), set_compression, &plan->compression,
                           error) &&
           read_slim(yaml_node_get(root, "slim"), plan->slim, error) &&
           mirror_table_read(plan->mirrors, yaml_node_get(root, "mirrors"), error);
}
