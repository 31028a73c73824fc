/* Steps for an environment.yml or a requirements.txt, which are read as a build will read them. */
#include <stdlib.h>
#include <string.h>

#include "builder/init/new_recipe.h"
#include "builder/init/sources.h"
#include "builder/install/conda/input.h"
#include "builder/install/conda/spec.h"
#include "builder/install/pip/requirements.h"
#include "support/root.h"
#include "support/text.h"

char *new_recipe_dup_path(const NewRecipe *recipe, const char *path, GError **error)
{
    g_autofree char *top = realpath(recipe->folder, NULL), *real = realpath(path, NULL);
    if (!top || !real) {
        error_errno(error, "cannot read '%s'", path);
        return NULL;
    }
    if (!root_contains(top + 1, real + 1) || g_str_equal(top, real)) {
        error_set(error, ERROR_USAGE, "'%s' is no file in '%s', so a build could not read it", path,
                  top);
        error_hint(error, "copy it there, or name its folder: cukiln init DIR");
        return NULL;
    }
    const char *inside = real + strlen(top);
    return g_strdup(inside + (*inside == '/'));
}

/* The last list is followed by the code beside it. */
static json_t *step_new(NewRecipe *recipe, const char *file)
{
    bool adds_code = recipe->reads_last && !strchr(file, '/') && !recipe->has_project &&
                     init_has_code(recipe->folder);
    recipe->has_project |= adds_code;
    return json_pack("{s:o, s:s*}", "file", json_text(file), "project",
                     adds_code ? PROJECT_HOME : NULL);
}

static bool survey_requirements(NewRecipe *recipe, const InstallRequest *request, GError **error)
{
    g_autoptr(Inputs) inputs = inputs_new((InputSources){ .context_dir = recipe->folder });
    g_autoptr(Requirements) requirements =
        requirements_read(request, &(InstallContext){ .inputs = inputs }, error);
    if (!requirements)
        return false;
    for (guint i = 0; i < requirements->wanted->len; i++) {
        const PipRequirement *wanted = requirements->wanted->pdata[i];
        if (g_str_has_prefix(wanted->url ?: "", "git+"))
            new_recipe_need(recipe, "ca-certificates git");
        new_recipe_note_needs(recipe, wanted->name ?: "");
        if (wanted->name && wanted->path && *wanted->path == '/') {
            error_set(error, ERROR_USAGE,
                      "%s comes from '%s', on the machine where 'pip freeze' ran", wanted->name,
                      wanted->path);
            return error_hint(error, "write the file with 'pip list --format=freeze' instead");
        }
    }
    const char *file;
    json_t *digest;
    json_object_foreach (requirements->files, file, digest)
        strv_append(&recipe->requirements, file);
    recipe->needs_python = true;
    return true;
}

bool new_recipe_read_environment(NewRecipe *recipe, const char *path, GError **error)
{
    char *nothing[] = { NULL };
    g_autofree char *file = new_recipe_dup_path(recipe, path, error);
    if (!file)
        return false;
    InstallRequest conda = {
        .packages = nothing, .file = file, .channels = nothing, .args = nothing
    };
    g_autoptr(Inputs) inputs = inputs_new((InputSources){ .context_dir = recipe->folder });
    g_autoptr(CondaInput) input = conda_input_read(&conda, recipe->chosen, inputs, error);
    if (!input)
        return false;
    g_autofree char *beside = g_path_get_dirname(file);
    InstallRequest pip = { .packages = input->pip, .args = nothing, .folder = beside };
    if (*input->pip && !survey_requirements(recipe, &pip, error))
        return error_wrap(error, "the pip section of %s", path);

    recipe->has_python |= conda_specs_name((const char *const *)input->specs, "python");
    new_recipe_add_step(recipe, "The target chooses the CUDA builds, unless the file names them.",
                        "conda", step_new(recipe, file));
    return true;
}

bool new_recipe_read_requirements(NewRecipe *recipe, const char *path, GError **error)
{
    char *nothing[] = { NULL };
    g_autofree char *file = new_recipe_dup_path(recipe, path, error);
    if (!file)
        return false;
    if (recipe->requirements && g_strv_contains((const char *const *)recipe->requirements, file))
        return true;
    InstallRequest pip = { .packages = nothing, .file = file, .args = nothing };
    if (!survey_requirements(recipe, &pip, error))
        return false;
    new_recipe_add_step(recipe,
                        "PyTorch, JAX, TensorFlow and CuPy come as builds that suit the target.",
                        "pip", step_new(recipe, file));
    return true;
}
