/* Steps for a project's own manifest or lock file, with the variant and the tools that it needs. */
#include <string.h>

#include "builder/init/new_recipe.h"
#include "builder/install/conda/input.h"
#include "builder/install/pip/variants.h"
#include "builder/install/renv.h"
#include "support/progress.h"
#include "support/text.h"

/* What wheels need of the system, and cannot say. */
static const struct {
    const char *pattern; /* for a package's name */
    const char *packages;
} system_needs[] = {
    { "opencv-(contrib-)?python", "libgl1 libglib2.0-0" },
    { "triton|torch|deepspeed|vllm|sglang", "gcc libc6-dev" },
    { "sounddevice", "libportaudio2" },
    { "torchcodec|pydub|openai-whisper", "ffmpeg" },
    { "lightgbm", "libgomp1" },
    { "phonemizer", "espeak-ng" },
};

void new_recipe_note_needs(NewRecipe *recipe, const char *text)
{
    if (text_matches(text,
                     "git\\+\\w+://|\\bgit *= *[\"']|type = \"git\"|setuptools[-_]scm|hatch-vcs"))
        new_recipe_need(recipe, "ca-certificates git");
    /* A locked release with no wheel must be compiled. */
    if (text_matches(text, "(?m)^sdist = .*\\n(?!wheels)|^files = "
                           "\\[\\n.*\\.tar\\.gz.*\\n\\]|pypi: .*\\.tar\\.gz$"))
        new_recipe_need(recipe, "build-essential");
    for (size_t i = 0; i < G_N_ELEMENTS(system_needs); i++) {
        g_autofree char *pattern =
            g_strdup_printf("(?mi)(^|[\"']|name: )(%s)(?![\\w.-])", system_needs[i].pattern);
        if (text_matches(text, pattern))
            new_recipe_need(recipe, system_needs[i].packages);
    }
}

static void choose_variant(const NewRecipe *recipe, const PyProject *project, json_t *step)
{
    g_auto(Variant) variant =
        pip_choose_variant(project->manifest, project->lock_text, recipe->chosen);
    if (!variant.name || project->format == PROJECT_PYLOCK)
        return;
    json_object_set_new(step, variant.key, json_pack("[s]", variant.name));
    if (variant.fit.suits)
        progress_note("chose its variant '%s'", variant.name);
    else
        progress_warn("no variant suits the target, not even '%s': %s", variant.name,
                      variant.fit.reason);
}

static bool read_python(NewRecipe *recipe, InstallRequest *request, Inputs *inputs, json_t *step,
                        GError **error)
{
    g_autoptr(Requirements) asked =
        requirements_read(request, &(InstallContext){ .inputs = inputs }, error);
    g_autoptr(PyProject) project = NULL;
    if (!asked || !pyproject_find(request, inputs, asked, &project, error))
        return false;
    bool is_pylock = project->format == PROJECT_PYLOCK;
    recipe->needs_python = true;
    text_assign(&recipe->python_needs, is_pylock ? project->lock_text : project->manifest);
    g_autofree char *backend = pyproject_dup_table(project->manifest, "build-system");
    new_recipe_note_needs(recipe, project->lock ? project->lock_text : project->manifest);
    new_recipe_note_needs(recipe, backend);
    choose_variant(recipe, project, step);
    if (is_pylock && !text_matches(project->lock_text, "(?m)^(directory|\\[packages.directory)"))
        json_object_set_new(step, "project", json_string(PROJECT_HOME));
    return true;
}

static bool read_conda(NewRecipe *recipe, InstallRequest *request, Inputs *inputs, json_t *step,
                       GError **error)
{
    g_autofree char *text = project_read(inputs, request->file, error);
    g_autoptr(YamlNode) root = text ? conda_lock_parse(request->file, text, error) : NULL;
    const char *name = conda_lock_choose_environment(root, recipe->chosen);
    if (name && !g_str_equal(name, "default")) {
        progress_note("chose its environment '%s'", name);
        json_object_set_new(step, "environment", json_text(name));
        text_assign(&request->environment, name);
    }
    g_autoptr(CondaInput) input =
        root ? conda_input_read(request, recipe->chosen, inputs, error) : NULL;
    if (!input)
        return false;
    recipe->has_python = true;
    PINS_FOR_EACH (pin, input->locked.pip) {
        const char *file = json_object_iter_key(json_object_iter(pin.files));
        g_autofree char *words =
            g_strdup_printf("%s\n%s\npypi: %s", pin.name, pin.url ?: "", file ?: "");
        new_recipe_note_needs(recipe, words);
    }
    if (pins_have(input->locked.conda, "triton") && !pins_have(input->locked.conda, "gcc"))
        new_recipe_note_needs(recipe, "triton");
    if (input->format != PROJECT_PIXI)
        json_object_set_new(step, "project", json_string(PROJECT_HOME));
    return true;
}

static bool read_renv(NewRecipe *recipe, const InstallRequest *request, Inputs *inputs,
                      json_t *step, GError **error)
{
    g_autofree char *text = project_read(inputs, request->file, error);
    g_auto(RenvLock) lock = { 0 };
    if (!text || !renv_lock_parse(&lock, request->file, text, error))
        return false;
    /* Both have that release of R, and its compilers. */
    g_free(recipe->r_base);
    recipe->r_base =
        pins_have(lock.pins, "torch")
            ? g_strdup_printf("rocker/cuda:%s*", version_format(version_cut(lock.r, 2)).text)
            : g_strconcat("rocker/r-ver:", lock.r.count ? version_format(lock.r).text : "latest",
                          NULL);
    json_object_set_new(step, "project", json_string(PROJECT_HOME));
    return true;
}

bool new_recipe_read_project(NewRecipe *recipe, const char *path, GError **error)
{
    g_auto(InstallRequest) request = { .file = new_recipe_dup_path(recipe, path, error) };
    if (!request.file)
        return false;
    strv_extend(&request.packages, NULL);
    strv_extend(&request.channels, NULL);
    strv_extend(&request.args, NULL);
    ProjectFormat format = project_format_of(request.file);
    const Installer *installer = project_get_tool(format)->installer ?: &conda_installer;
    g_autoptr(Inputs) inputs = inputs_new((InputSources){ .context_dir = recipe->folder });
    json_auto_t *step = json_pack("{s:o}", "file", json_text(request.file));
    if (installer == &pip_installer     ? !read_python(recipe, &request, inputs, step, error)
        : installer == &conda_installer ? !read_conda(recipe, &request, inputs, step, error)
                                        : !read_renv(recipe, &request, inputs, step, error))
        return false;
    recipe->has_project = true;
    new_recipe_add_step(
        recipe,
        format == PROJECT_PYPROJECT
            ? "What the project needs, as builds that suit the target, and then the project."
            : "Exactly what the project has locked, and then the project.",
        installer->name, json_incref(step));
    return true;
}
