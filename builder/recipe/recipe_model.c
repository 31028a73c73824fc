/* A recipe's `model` step. */
#include "builder/recipe/recipe.h"
#include "support/text.h"

static bool set_source(const char *text, void *request, GError **error)
{
    return model_request_set_source(request, text, error);
}

static bool set_sha256(const char *text, void *slot, GError **error)
{
    g_autofree char *lower = g_ascii_strdown(text, -1);
    return (*(char **)slot = text_capture(lower, "^(?:sha256:)?([0-9a-f]{64})\\z")) ||
           error_set(error, ERROR_USAGE, "a SHA-256 hash has 64 hexadecimal digits");
}

bool recipe_read_model(const YamlNode *node, Operation *operation, GError **error)
{
    ModelRequest *request = &operation->model;
    const YamlNode *from = node;
    if (node->kind != YAML_TEXT &&
        (!yaml_node_expect_keys(
             node, STRINGS("from", "to", "include", "exclude", "sha256", "license"), error) ||
         !(from = recipe_require(node, "from", "hf://ORG/NAME", error))))
        return false;
    if (!recipe_read_one(from, set_source, request, error) ||
        !recipe_read_text(yaml_node_get(node, "to"), &request->to, error) ||
        !recipe_read_each(yaml_node_get(node, "include"), recipe_append, &request->include,
                          error) ||
        !recipe_read_each(yaml_node_get(node, "exclude"), recipe_append, &request->exclude,
                          error) ||
        !recipe_read_one(yaml_node_get(node, "sha256"), set_sha256, &request->sha256, error) ||
        !recipe_read_text(yaml_node_get(node, "license"), &request->license, error))
        return false;
    if (!request->to && request->source != MODEL_FROM_HUB) {
        yaml_node_fail(node, error, "a model needs 'to', unless it comes from the hub");
        return error_hint(
            error, "write 'model: {from: FOLDER, to: /models/NAME}', or 'model: hf://ORG/NAME'");
    }
    bool is_address = request->source == MODEL_FROM_ADDRESS;
    if (request->sha256 && !is_address)
        return yaml_node_fail(node, error, "'sha256' is for the file at an https address");
    if (is_address && (request->include || request->exclude))
        return yaml_node_fail(node, error,
                              "an address is one file, so there is nothing to include or exclude");
    /* A title hides an address's path, which here is the model's name. */
    const char *shown = request->from + (request->source == MODEL_FROM_HUB ? strlen("hf://") : 0);
    g_autofree char *details = g_strjoin(" to ", shown, request->to, NULL);
    operation_set_title(operation, "model", details);
    return true;
}
