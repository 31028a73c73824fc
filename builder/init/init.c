#include "builder/init/init.h"

#include <errno.h>

#include "builder/cuda/nvidia_smi.h"
#include "builder/init/new_recipe.h"
#include "builder/init/sources.h"
#include "builder/install/pip/pyproject.h"
#include "builder/recipe/recipe.h"
#include "support/file.h"
#include "support/progress.h"
#include "support/size.h"
#include "support/spawn.h"
#include "support/text.h"
#include "support/yaml_node.h"

#define USUAL_PYTHON "3.12"
#define EXAMPLE_COMMENT "An example, since there is no file that lists packages."

static void new_recipe_clear(NewRecipe *recipe)
{
    g_free(recipe->base);
    g_free(recipe->r_base);
    g_free(recipe->python_needs);
    g_strfreev(recipe->system_packages);
    target_free(recipe->target);
    g_string_free(recipe->steps, TRUE);
    g_strfreev(recipe->requirements);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(NewRecipe, new_recipe_clear)

void new_recipe_add_step(NewRecipe *recipe, const char *comment, const char *installer,
                         json_t *value)
{
    g_autofree char *printable = text_make_printable(comment);
    g_autofree char *lead = g_strconcat("  - ", installer, ":", NULL);
    g_string_append_printf(recipe->steps, "  # %s\n", printable);
    yaml_write(recipe->steps, lead, value);
    json_decref(value);
}

void new_recipe_need(NewRecipe *recipe, const char *packages)
{
    g_auto(GStrv) names = g_strsplit(packages, " ", 0);
    strv_extend(&recipe->system_packages, NULL);
    for (char **name = names; *name; name++) {
        const char *const *known = (const char *const *)recipe->system_packages;
        bool is_implied = g_strv_contains(STRINGS("gcc", "libc6-dev"), *name) &&
                          g_strv_contains(known, "build-essential");
        if (!is_implied && !g_strv_contains(known, *name))
            strv_append(&recipe->system_packages, *name);
    }
}

/* Reading */

static bool read_source(NewRecipe *recipe, const char *path, GError **error)
{
    progress_note("reading %s", path);
    if (!project_check_file(path, error))
        return false;
    if (init_is_project_file(path))
        return new_recipe_read_project(recipe, path, error);
    if (init_is_conda_list(path))
        return new_recipe_read_environment(recipe, path, error);
    if (g_file_test(path, G_FILE_TEST_IS_DIR)) {
        recipe->needs_python = recipe->has_project = true;
        new_recipe_add_step(recipe, "The project, with what its setup.py asks for.", "pip",
                            json_pack("[s]", "."));
        return true;
    }
    if (g_regex_match_simple("\\.(txt|in|lock)\\z", path, G_REGEX_CASELESS | G_REGEX_RAW, 0))
        return new_recipe_read_requirements(recipe, path, error);
    bool is_piped = g_str_equal(path, "-");
    g_autoptr(YamlNode) root = yaml_node_load(is_piped ? "/dev/stdin" : path, error);
    if (!root)
        return false;
    if (!yaml_node_get(root, "dependencies") && !yaml_node_get(root, "channels"))
        return new_recipe_read_chart_values(recipe, root, error);
    if (!is_piped)
        return new_recipe_read_environment(recipe, path, error);
    error_set(error, ERROR_USAGE, "a build reads a conda environment again, so it must be a file");
    return error_hint(error, "save it as environment.yml, beside the recipe");
}

/* Old drivers refuse the first question. */
static bool ask_host(Target *target)
{
    const char *const *questions[] = {
        STRINGS("nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv"),
        STRINGS("nvidia-smi", "-q"),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(questions); i++) {
        g_auto(SpawnResult) answer = { 0 };
        if (spawn_try(&(Spawn){ questions[i] }, &answer, NULL) && answer.wait_status == 0)
            return nvidia_smi_read(answer.output, "nvidia-smi", target, NULL);
    }
    return false;
}

/* Writing */

static void write_entry(GString *text, const char *comment, const char *lead, json_t *value)
{
    if (comment)
        g_string_append_printf(text, "\n# %s\n", comment);
    yaml_write(text, lead, value);
    json_decref(value);
}

/* By name, unless the tables would read that as another GPU or as none. */
static json_t *gpu_name_new(const Gpu *gpu)
{
    Gpu again;
    if (gpu_parse(gpu->name, &again, NULL) && again.capability == gpu->capability)
        return json_text(gpu->name);
    return json_sprintf("sm_%d", gpu->capability);
}

static void write_nodes(GString *text, const char *origin, const Target *target)
{
    g_string_append_printf(text, "\n# The nodes that must run the image, from %s.\ntarget:\n",
                           origin);
    for (guint i = 0; i < target->nodes->len; i++) {
        const Node *node = target->nodes->pdata[i];
        json_t *kind = json_object();
        if (node->driver.count)
            json_object_set_new(kind, "driver", json_string(version_format(node->driver).text));
        json_auto_t *gpus = json_array();
        for (guint j = 0; j < node->gpus->len; j++)
            json_array_append_new(gpus, gpu_name_new(&g_array_index(node->gpus, Gpu, j)));
        if (node->gpus->len)
            json_object_set(kind, "gpus", gpus);
        write_entry(text, NULL, "  -", kind);
    }
    if (!target_oldest_driver(target).count)
        progress_warn("the target has no driver; add the one that nvidia-smi shows on a node");
}

static void write_target(GString *text, const Target *given, Target *found, const Target *hosts)
{
    const char *origin = !target_is_empty(given)   ? "the command line"
                         : !target_is_empty(found) ? "the chart's node selectors"
                         : !target_is_empty(hosts) ? "this host's nvidia-smi"
                                                   : NULL;
    const Target *target = !target_is_empty(given) ? given : target_is_empty(found) ? hosts : found;
    target_finish(found);
    if (origin && !target_is_empty(target)) {
        write_nodes(text, origin, target);
    } else {
        progress_warn(
            "found no GPU here; fill in 'target', or pass --nvidia-smi with a node's output");
        g_string_append(text,
                        "\n# The nodes that must run the image, as nvidia-smi shows them there.\n"
                        "# target: {driver: 535.183.01, gpus: [T4]}\n");
    }
    if (given->compat != COMPAT_MINOR)
        write_entry(text, NULL, "compat:", json_string(compat_get_name(given->compat)));
    g_autofree char *platform = target_describe_platforms(given);
    if (platform)
        write_entry(text, NULL, "platform:", json_text(platform));
}

/* What pyenv and uv keep in .python-version, else the most usual one that the project allows. */
static json_t *python_version_new(const NewRecipe *recipe)
{
    g_autofree char *path = g_build_filename(recipe->folder, ".python-version", NULL);
    g_autofree char *text = file_read_text(AT_FDCWD, path, KIB, NULL);
    g_autofree char *pinned = text_capture(text ?: "", "(?m)^\\s*(?:c?python[-@]?)?(\\d+\\.\\d+)");
    for (const char *const *minor = STRINGS(pinned ?: USUAL_PYTHON, USUAL_PYTHON, "3.11", "3.13",
                                            "3.10", "3.14", "3.9", "3.8", "3.15");
         *minor; minor++) {
        /* conda takes the last patch release. */
        g_autofree char *last = g_strconcat(*minor, ".99", NULL);
        if (pyproject_allows_python(recipe->python_needs ?: "", last))
            return json_string(*minor);
    }
    g_autofree char *exact =
        text_capture(recipe->python_needs, "python *= *[\"'][^\"'\\d]*(\\d[\\d.]*\\d)");
    return json_string(exact ?: USUAL_PYTHON);
}

static void write_base(GString *text, const char *given, const NewRecipe *recipe)
{
    bool lacks_python = recipe->needs_python && !recipe->has_python;
    if (given || recipe->base || recipe->r_base) {
        write_entry(text,
                    "With no tag, or a * in it, the target chooses. `cukiln resolve` shows how.",
                    "base:", json_text(given ?: recipe->base ?: recipe->r_base));
        json_auto_t *python = python_version_new(recipe);
        if (!recipe->base && lacks_python)
            g_string_append_printf(text, "# python: \"%s\"  # if the base has none\n",
                                   json_string_value(python));
        return;
    }
    g_autofree char *bootstrapper = g_find_program_in_path("mmdebstrap");
    write_entry(
        text, "Plain Debian is enough, since conda's and pip's packages bring their own CUDA.",
        "base:", json_string(bootstrapper ? "bootstrap:debian/bookworm" : "debian:bookworm-slim"));
    if (lacks_python)
        write_entry(text, NULL, "python:", python_version_new(recipe));
}

static void write_steps(GString *text, const NewRecipe *recipe)
{
    g_string_append(text, "\nsteps:\n");
    if (recipe->system_packages) {
        g_string_append(text,
                        "  # What the packages below need of the system, to install or to run.\n");
        write_entry(text, NULL,
                    "  - apt:", json_from_strv((const char *const *)recipe->system_packages));
    }
    g_string_append(text, recipe->steps->str);
    if (!recipe->has_project)
        g_string_append(text, "  # - copy: {from: src, to: /app}\n");
    g_string_append(text, "\n# Commands that must succeed in the image. They get no GPU.\n"
                          "# test: [python -c \"import numpy\"]\n");
    if (recipe->base)
        write_entry(text, "Kubernetes reads zstd, which unpacks faster. Docker before 23 does not.",
                    "compression:", json_string("zstd"));
}

static bool check_parses(const GString *text, const char *folder, GError **error)
{
    static const char name[] = "the new recipe";
    g_autoptr(YamlNode) root = yaml_node_parse(name, text->str, text->len, error);
    g_autoptr(Plan) plan = plan_new(folder, name);
    return root && recipe_read(root, plan, error);
}

char *init_compose(const InitRequest *request, GError **error)
{
    g_auto(NewRecipe) recipe = { request->folder, .target = target_new(),
                                 .steps = g_string_new(NULL) };
    g_auto(GStrv) at_hand = request->sources ? NULL : init_find_sources(request->folder, error);
    const char *const *sources = request->sources ?: (const char *const *)at_hand;
    g_autoptr(Target) hosts = target_new();
    if (target_is_empty(request->target) && ask_host(hosts))
        target_finish(hosts);
    recipe.chosen = target_is_empty(request->target) ? hosts : request->target;
    bool read = sources != NULL;
    for (size_t i = 0; read && sources[i]; i++) {
        recipe.reads_last = at_hand && !sources[i + 1];
        read = read_source(&recipe, sources[i], error);
    }
    if (!read) {
        error_recode(error, ERROR_USAGE);
        return NULL;
    }
    if (!*sources && !request->base) {
        recipe.needs_python = true;
        new_recipe_add_step(&recipe, EXAMPLE_COMMENT, "pip", json_pack("[s]", "torch"));
    }

    g_autoptr(GString) text = g_string_new(
        "# `cukiln lock` pins this recipe, and `cukiln build` makes and checks the image.\n");
    write_target(text, request->target, recipe.target, hosts);
    write_base(text, request->base, &recipe);
    write_steps(text, &recipe);
    if (request->tags)
        write_entry(text, "Where `cukiln build --push` sends it.",
                    "tags:", json_from_strv(request->tags));
    if (!check_parses(text, request->folder, error))
        return NULL;
    return g_string_free(g_steal_pointer(&text), FALSE);
}

bool init_is_example(const char *path)
{
    g_autofree char *text = file_read_text(AT_FDCWD, path, MIB, NULL);
    return text && strstr(text, EXAMPLE_COMMENT);
}

bool init_save(const char *path, const char *text, bool replace, GError **error)
{
    g_autoptr(GBytes) bytes = g_bytes_new(text, strlen(text));
    if (replace)
        return file_publish(path, bytes, error);
    auto_fd int claim = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (claim < 0 && errno == EEXIST) {
        error_set(error, ERROR_USAGE, "'%s' exists already", path);
        return error_hint(error,
                          "--force replaces it, -f FILE names another, and -f - only prints");
    }
    if (claim < 0)
        return error_errno(error, "cannot create '%s'", path);
    if (file_publish(path, bytes, error))
        return true;
    unlink(path);
    return false;
}
