/* Are the model's weights there, and will they fit? */
#include "builder/check/judge.h"
#include "builder/inventory/weights.h"
#include "support/root.h"

static void judge_memory(Check *check, const json_t *model)
{
    uint64_t weights = (uint64_t)MAX(json_get_integer(model, "weights"), 0);
    for (guint i = 0; i < check->nodes->len; i++) {
        const CheckedNode *node = check->nodes->pdata[i];
        uint64_t memory = node->gpu ? (uint64_t)gpu_get_limits(node->gpu).memory_gib * GIB : 0;
        if (!memory || weights <= memory)
            continue;
        g_autofree char *fix = g_strdup_printf(
            "use a smaller or quantised model, or a larger GPU; if it is spread over "
            "%" G_GUINT64_FORMAT
            " or more GPUs of a node, or loaded in a narrower type, waive this:\n--ignore %s",
            (weights + memory - 1) / memory, rule_get_name(RULE_WEIGHTS_TOO_LARGE));
        Fault fault = { RULE_WEIGHTS_TOO_LARGE, .path = json_get_text(model, "path"), .node = node,
                        .fix = fix };
        check_add(check, &fault, "the weights of %s alone take %s, and one %s has %s",
                  json_get_text(model, "name"), size_format_binary(weights).text, node->gpu->name,
                  size_format_binary(memory).text);
    }
}

static bool is_in_a_model(const json_t *models, const char *path)
{
    for (size_t i = 0; i < json_array_size(models); i++) {
        if (root_contains(json_get_text(json_array_get(models, i), "path") + 1, path + 1))
            return true;
    }
    return false;
}

/* Packages ship pointers among their test data, and a clone has them for its pictures. */
static void judge_pointers(Check *check, const json_t *models)
{
    for (guint i = 0; check->inventory && i < check->inventory->files->len; i++) {
        const InventoryFile *file = check->inventory->files->pdata[i];
        if (!file->content || file->owner || !lfs_is_pointer(inventory_file_get_text(file)))
            continue;
        bool is_needed = is_in_a_model(models, file->path) ||
                         (weights_format_of(file->path) != WEIGHTS_NONE &&
                          file->layer >= check->inventory->base_layer_count);
        Fault fault = {
            RULE_LFS_POINTER,
            .fails = is_needed,
            .is_note = true,
            .by_choice = true,
            .path = file->path,
            .fix = "fetch the real files in the clone that they were copied from:\ngit lfs pull"
        };
        check_add(check, &fault, "%s only a pointer of Git LFS, without the content",
                  is_needed ? "a model's file is" : "a file is");
    }
}

void judge_models(Check *check)
{
    json_auto_t *models = models_read_label(check->config);
    for (size_t i = 0; i < json_array_size(models); i++)
        judge_memory(check, json_array_get(models, i));
    judge_pointers(check, models);
}
