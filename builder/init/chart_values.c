/*
 * A base and steps from the values of Dask's or RAPIDS's Helm chart.
 *
 * Those images install EXTRA_*_PACKAGES at every start. One image will serve every pod, so it gets
 * what any of them asked for.
 */
#include <string.h>

#include "builder/init/new_recipe.h"
#include "builder/install/conda/input.h"
#include "builder/install/index_auth.h"
#include "builder/install/pip/requirements.h"
#include "image/reference.h"
#include "support/progress.h"
#include "support/redact.h"
#include "support/text.h"

/* In the order of the images' entrypoints. */
static const struct {
    const char *variable;
    const char *installer;
} extras[] = {
    { "EXTRA_APT_PACKAGES", "apt" },
    { "EXTRA_CONDA_PACKAGES", "conda" },
    { "EXTRA_PIP_PACKAGES", "pip" },
};

/* The settings of each kind of pod, the workers' first. */
static GPtrArray *list_pods(const YamlNode *chart, GError **error)
{
    g_autoptr(GPtrArray) pods = g_ptr_array_new();
    for (const char *const *name = STRINGS("worker", "scheduler", "jupyter"); *name; name++) {
        if (yaml_node_get(chart, *name))
            g_ptr_array_add(pods, (void *)yaml_node_get(chart, *name));
    }
    YAML_FOR_EACH (group, yaml_node_get(chart, "additional_worker_groups"))
        g_ptr_array_add(pods, (void *)group);
    for (guint i = 0; i < pods->len; i++) {
        if (!yaml_node_expect(pods->pdata[i], YAML_MAP, error))
            return NULL;
    }
    if (pods->len)
        return g_steal_pointer(&pods);
    yaml_node_fail(chart, error,
                   "this has no 'worker', 'scheduler' or 'jupyter', and no 'dependencies'");
    error_hint(error, "--from takes the values of Dask's or RAPIDS's Helm chart, a conda "
                      "environment, or a requirements file whose name ends in .txt");
    return NULL;
}

static const char *get_pod_name(const YamlNode *pod)
{
    return pod->key ? pod->key->text : yaml_node_get_text(pod, "name") ?: "a worker group";
}

static const char *get_filled_text(const YamlNode *map, const char *key)
{
    const char *text = yaml_node_get_text(map, key);
    return text && *text ? text : NULL;
}

/* NULL if the pod keeps the chart's own. */
static char *dup_image(const YamlNode *image, const char *usual)
{
    const char *repository = get_filled_text(image, "repository");
    const char *tag = get_filled_text(image, "tag");
    if (!repository && !tag)
        return NULL;
    return g_strconcat(repository ?: usual, tag ? ":" : NULL, tag, NULL);
}

static bool read_base(NewRecipe *recipe, const GPtrArray *pods, const char *usual, GError **error)
{
    g_autofree char *chosen = NULL;
    for (guint i = 0; i < pods->len; i++) {
        const YamlNode *pod = pods->pdata[i], *place = yaml_node_get(pod, "image");
        if (place && place->kind != YAML_MAP)
            return yaml_node_fail(place, error,
                                  "the chart takes an image's 'repository' and 'tag' apart");
        g_autofree char *image = place ? dup_image(place, usual) : NULL;
        if (!image)
            continue;
        g_autoptr(Reference) reference = reference_parse(image, error);
        if (!reference)
            return yaml_node_blame(place, error);
        if (!chosen && !g_str_equal(get_pod_name(pod), "jupyter"))
            chosen = g_steal_pointer(&image);
        else if (!g_str_equal(image, chosen ?: usual))
            progress_warn("%s:%d: the recipe starts from the workers' image, not from %s",
                          place->file, place->line, image);
    }
    if (chosen || !recipe->base)
        text_assign(&recipe->base, chosen ?: usual);
    return true;
}

static void read_gpu(NewRecipe *recipe, const YamlNode *pod)
{
    for (const char *const *label =
             STRINGS("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator",
                     "node.kubernetes.io/instance-type");
         *label; label++) {
        const char *name = yaml_node_get_text(yaml_node_get(pod, "nodeSelector"), *label);
        Gpu gpu;
        if (name && gpu_parse(name, &gpu, NULL)) {
            node_add_parsed_gpu(target_add_node(recipe->target), &gpu);
            return;
        }
    }
}

/* The last setting of a variable wins, as in a pod. `*value` may stay NULL. */
static bool find_variable(const YamlNode *pod, const char *variable, const YamlNode **value,
                          GError **error)
{
    const YamlNode *env = yaml_node_get(pod, "env");
    if (env && env->kind == YAML_TEXT)
        return yaml_node_expect(env, YAML_LIST, error);
    YAML_FOR_EACH (item, env) {
        if (!item->key &&
            (!yaml_node_expect_keys(item, STRINGS("name", "value", "valueFrom"), error)))
            return false;
        const char *name = item->key ? item->key->text : yaml_node_get_text(item, "name");
        g_autofree char *trimmed = g_strstrip(g_strdup(name ?: ""));
        if (g_ascii_strcasecmp(trimmed, variable) != 0)
            continue;
        if (yaml_node_get(item, "valueFrom")) {
            yaml_node_fail(item, error, "%s is kept in the cluster, not in this file", variable);
            return error_hint(error, "write its packages under 'value' in a copy of the file");
        }
        *value = item->key ? item : yaml_node_get(item, "value");
    }
    if (*value && (*value)->kind == YAML_NULL)
        *value = NULL;
    return yaml_node_expect(*value, YAML_TEXT, error);
}

/* A recipe gets committed, so it takes no credential from the chart. */
static char *dup_public_text(const YamlNode *value)
{
    g_autofree char *bare = url_without_credentials(value->text);
    if (!g_str_equal(bare, value->text))
        progress_warn("%s:%d: a login in an address was left out; give it to the step as a "
                      "secret called netrc",
                      value->file, value->line);
    g_autofree char *unsigned_text = url_without_query(bare);
    g_autofree char *redacted = redact_path_tokens(unsigned_text);
    GString *public = g_string_new(redacted);
    g_string_replace(public, REDACTED, "${TOKEN}", 0);
    if (!g_str_equal(public->str, bare))
        progress_warn("%s:%d: an address's query or token was left out; write ${TOKEN} in its "
                      "place, and give the step a secret called TOKEN",
                      value->file, value->line);
    return g_string_free(public, FALSE);
}

/* As the entrypoints split it. They keep quotes too, but whoever wrote those meant none. */
static GStrv split_words(const YamlNode *value, GError **error)
{
    g_autofree char *public = dup_public_text(value);
    if (strstr(public, "$(")) {
        yaml_node_fail(value, error, "$(...) stands for a variable that only the pod has");
        error_hint(error, "write its value in a copy of the file");
        return NULL;
    }
    g_auto(GStrv) pieces = g_strsplit_set(public, " \t\r\n", -1);
    GStrv words = g_new0(char *, 1);
    for (char **piece = pieces; *piece; piece++) {
        g_autofree char *bare = strchr("\"'", **piece) ? g_shell_unquote(*piece, NULL) : NULL;
        if (*(bare ?: *piece))
            strv_append(&words, bare ?: *piece);
    }
    return words;
}

/* The step's value, once its installer has accepted it. */
static json_t *step_value_new(const NewRecipe *recipe, const char *installer, GStrv words,
                              GError **error)
{
    if (g_str_equal(installer, "conda")) {
        g_autofree char *line = g_strjoinv(" ", words);
        g_auto(InstallRequest) request = { 0 };
        return conda_request_parse(line, &request, error) ? json_text(line) : NULL;
    }
    if (g_str_equal(installer, "pip")) {
        InstallRequest request = { .packages = words, .args = (char *[]){ NULL } };
        g_autoptr(Inputs) inputs = inputs_new((InputSources){ .context_dir = recipe->folder });
        g_autoptr(Requirements) requirements =
            requirements_read(&request, &(InstallContext){ .inputs = inputs }, error);
        if (!requirements)
            return NULL;
    }
    return json_from_strv((const char *const *)words);
}

static bool are_all_in(GStrv words, GStrv list)
{
    while (*words && g_strv_contains((const char *const *)list, *words))
        words++;
    return !*words;
}

static bool read_extra(NewRecipe *recipe, const GPtrArray *pods, const char *variable,
                       const char *installer, GError **error)
{
    g_auto(GStrv) installed = g_new0(char *, 1);
    for (guint i = 0; i < pods->len; i++) {
        const YamlNode *value = NULL;
        if (!find_variable(pods->pdata[i], variable, &value, error))
            return false;
        g_auto(GStrv) words = value ? split_words(value, error) : g_new0(char *, 1);
        if (!words)
            return false;
        if (are_all_in(words, installed))
            continue;
        json_t *step = step_value_new(recipe, installer, words, error);
        if (!step)
            return yaml_node_blame(value, error);
        g_autofree char *origin =
            g_strdup_printf("%s of %s", variable, get_pod_name(pods->pdata[i]));
        new_recipe_add_step(recipe, origin, installer, step);
        strv_extend(&installed, (const char *const *)words);
    }
    return true;
}

bool new_recipe_read_chart_values(NewRecipe *recipe, const YamlNode *root, GError **error)
{
    const YamlNode *nested = yaml_node_get(root, "dask");
    g_autoptr(GPtrArray) pods = list_pods(nested ?: root, error);
    if (!pods ||
        !read_base(recipe, pods, nested ? "rapidsai/rapidsai" : "ghcr.io/dask/dask", error))
        return false;
    for (guint i = 0; i < pods->len; i++)
        read_gpu(recipe, pods->pdata[i]);

    size_t before = recipe->steps->len;
    for (size_t i = 0; i < G_N_ELEMENTS(extras); i++) {
        if (!read_extra(recipe, pods, extras[i].variable, extras[i].installer, error))
            return false;
    }
    if (recipe->steps->len == before)
        progress_warn("%s sets no EXTRA_*_PACKAGES", root->file);
    return true;
}
