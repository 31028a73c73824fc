/* Steps for an environment.yml or a requirements.txt, which are read as a build will read them. */
#include <stdlib.h>

#include "builder/init/new_recipe.h"
#include "builder/install/conda/input.h"
#include "builder/install/conda/spec.h"
#include "builder/install/pip/requirements.h"
#include "support/root.h"
#include "support/text.h"

static char *dup_path_in_context(const NewRecipe *recipe, const char *path, GError **error)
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

static bool survey_requirements(NewRecipe *recipe, const InstallRequest *request, GError **error)
{
    g_autoptr(Inputs) inputs = inputs_new((InputSources){ .context_dir = recipe->folder });
    g_autoptr(Requirements) requirements =
        requirements_read(request, &(InstallContext){ .inputs = inputs }, error);
    if (!requirements)
        return false;
    for (guint i = 0; i < requirements->wanted->len; i++) {
        const PipRequirement *wanted = requirements->wanted->pdata[i];
        recipe->needs_git |= g_str_has_prefix(wanted->url ?: "", "git+");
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
    g_autofree char *file = dup_path_in_context(recipe, path, error);
    if (!file)
        return false;
    InstallRequest conda = {
        .packages = nothing, .file = file, .channels = nothing, .args = nothing
    };
    g_autoptr(Inputs) inputs = inputs_new((InputSources){ .context_dir = recipe->folder });
    g_autoptr(CondaInput) input = conda_input_read(&conda, inputs, error);
    if (!input)
        return false;
    g_autofree char *beside = g_path_get_dirname(file);
    InstallRequest pip = { .packages = input->pip, .args = nothing, .folder = beside };
    if (*input->pip && !survey_requirements(recipe, &pip, error))
        return error_wrap(error, "the pip section of %s", path);

    recipe->has_python |= conda_specs_name((const char *const *)input->specs, "python");
    new_recipe_add_step(recipe, "The target chooses the CUDA builds, unless the file names them.",
                        "conda", json_pack("{s:o}", "file", json_text(file)));
    return true;
}

bool new_recipe_read_requirements(NewRecipe *recipe, const char *path, GError **error)
{
    char *nothing[] = { NULL };
    g_autofree char *file = dup_path_in_context(recipe, path, error);
    if (!file)
        return false;
    if (recipe->requirements && g_strv_contains((const char *const *)recipe->requirements, file))
        return true;
    InstallRequest pip = { .packages = nothing, .file = file, .args = nothing };
    if (!survey_requirements(recipe, &pip, error))
        return false;
    new_recipe_add_step(recipe,
                        "PyTorch, JAX, TensorFlow and CuPy come as builds that suit the target.",
                        "pip", json_pack("{s:o}", "file", json_text(file)));
    return true;
}
