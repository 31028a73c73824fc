/* Dockerfiles, their variables, and .dockerignore. */
#include "tests/fuzz/fuzz.h"

#include "builder/recipe/dockerfile.h"
#include "builder/recipe/dockerfile_expand.h"
#include "builder/recipe/schedule.h"
#include "builder/store/ignore.h"
#include "support/text.h"

static const json_t *lend_config(G_GNUC_UNUSED const Stage *stage, void *config,
                                 G_GNUC_UNUSED GError **error)
{
    return config;
}

static void describe_operation(GString *text, const Operation *operation)
{
    g_string_append_printf(text, "%d %s\n", operation->position.line, operation->title ?: "");
    for (size_t i = 0; operation->kind == OPERATION_EXEC && operation->argv[i]; i++)
        g_string_append_printf(text, "%s\n", operation->argv[i]);
    if (operation->kind == OPERATION_CONFIGURE)
        g_string_append(text, digest_of_json(operation->settings.exact).text);
}

static void describe_stages(GString *text, GPtrArray *order)
{
    for (guint i = 0, place; i < order->len; i++) {
        const Stage *stage = order->pdata[i];
        for (guint j = 0; j < stage->operations->len; j++) {
            describe_operation(text, stage->operations->pdata[j]);
            g_autoptr(GPtrArray) needed = operation_list_stages(stage->operations->pdata[j]);
            for (guint k = 0; k < needed->len; k++)
                PROPERTY(g_ptr_array_find(order, needed->pdata[k], &place) && place < i);
        }
    }
}

/* The steps, or the mistake. */
static char *describe_file(const char *text, bool base_is_known)
{
    json_auto_t *config = json_pack("{s:{s:[s], s:s, s:[s]}}", "config", "Env", "BASE=a.b/c",
                                    "User", "app", "OnBuild", "ENV TRIGGERED=$BASE");
    PlanOptions options = { .arguments = (GStrv)STRINGS("GIVEN=1 2\n3"),
                            .contexts = (GStrv)STRINGS("folder=/a", "image=docker-image://b") };
    g_autoptr(GError) error = NULL;
    g_autoptr(Plan) plan = plan_new("/context", "Dockerfile");
    g_autoptr(GPtrArray) order = NULL;
    if (dockerfile_read(text, plan, &error)) {
        plan->goal = plan->stages->pdata[plan->stages->len - 1];
        if (plan_bind(plan, &options, NULL, &error))
            order = plan_schedule(plan, base_is_known ? lend_config : NULL, config, &error);
    }
    GString *description = g_string_new(error ? error->message : "");
    if (ACCEPTS(order))
        describe_stages(description, order);
    return g_string_free(description, FALSE);
}

static void try_escaping(const char *text)
{
    g_autoptr(GString) word = g_string_new(NULL);
    for (const char *c = text; *c; c++)
        g_string_append_c(g_string_append(word, strchr("$\"'\\", *c) ? "\\" : ""), *c);
    g_autofree char *expanded =
        expander_expand(&(Expander){ NULL, '\\', &(size_t){ 0 } }, word->str, NULL);
    PROPERTY(g_strcmp0(expanded, text) == 0);
}

/* The last line is a path. A copy does not enter a folder that is excluded for good. */
static void try_ignore_list(const char *text)
{
    g_autoptr(GError) error = NULL;
    const char *path = strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
    g_autofree char *patterns = g_strndup(text, (gsize)(path - text));
    g_autoptr(IgnoreList) list = ignore_list_parse(patterns, ".dockerignore", &error);
    const char *slash = strchr(path, '/');
    if (!ACCEPTS(list) || !slash || slash == path)
        return;
    g_autofree char *folder = g_strndup(path, (gsize)(slash - path));
    bool is_skipped = ignore_list_excludes(list, folder) && !ignore_list_may_readmit(list, folder);
    PROPERTY(ignore_list_excludes(list, path) || !is_skipped);
}

void fuzz_dockerfile(const char *data, size_t size)
{
    g_autofree char *description = describe_file(data, size % 2);
    g_autofree char *saved = fuzz_dup_for_windows(data);
    g_autofree char *other = saved ? describe_file(saved, size % 2) : NULL;
    PROPERTY(!saved || g_str_equal(description, other));
    try_escaping(data);
    try_ignore_list(data);
}
