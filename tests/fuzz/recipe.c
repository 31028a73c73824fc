/* YAML, recipes and their variables. */
#include "tests/fuzz/fuzz.h"

#include "builder/recipe/recipe.h"
#include "builder/recipe/schedule.h"
#include "builder/recipe/variables.h"
#include "support/mode.h"

static void try_quoting(const char *text)
{
    g_autofree char *quoted = yaml_quote(text);
    g_autofree char *document = g_strdup_printf("a: %s\nb: [%s]", quoted, quoted);
    g_autoptr(YamlNode) root = yaml_node_parse("quoted", document, strlen(document), NULL);
    const YamlNode *item = yaml_node_get_item(yaml_node_get(root, "b"), 0);
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    PROPERTY(g_strcmp0(yaml_node_get_text(root, "a"), valid) == 0);
    PROPERTY(item && g_strcmp0(item->text, valid) == 0);
}

static void try_stage(const Stage *stage)
{
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) env = NULL;
    for (guint i = 0; i < stage->operations->len; i++) {
        const Operation *operation = stage->operations->pdata[i];
        PROPERTY(g_utf8_validate(operation->title, -1, NULL) && !strchr(operation->title, '\n'));
        if (operation->kind == OPERATION_COPY && operation->copy.chmod)
            PROPERTY(mode_apply(operation->copy.chmod, 0644, false) <= 07777);
        GStrv pairs =
            operation->kind == OPERATION_CONFIGURE ? operation->settings.env : operation->env;
        ACCEPTS(variables_assign(&env, pairs, &error));
    }
}

void fuzz_recipe(const char *data, size_t size)
{
    try_quoting(data);
    g_autoptr(GError) error = NULL;
    g_autoptr(YamlNode) root = yaml_node_parse("cukiln.yaml", data, size, &error);
    g_autoptr(Plan) plan = plan_new("/context", "cukiln.yaml");
    bool was_read = root && recipe_read(root, plan, &error);
    PROPERTY(!error || (error_get_line(error) > 0 && g_str_has_prefix(error->message, plan->file)));
    if (!ACCEPTS(was_read))
        return;

    plan->goal = plan->stages->pdata[plan->stages->len - 1];
    g_autoptr(GPtrArray) order = plan_schedule(plan, NULL, NULL, NULL);
    PROPERTY(order && order->pdata[order->len - 1] == plan->goal);
    for (guint i = 0; i < order->len; i++)
        try_stage(order->pdata[i]);
}
