#include "builder/install/project.h"

#include "support/root.h"
#include "support/text.h"

static const char *const python_keys[] = { "extras", "groups", NULL };
static const char *const pixi_keys[] = { "environment", NULL };
static const char *const conda_lock_keys[] = { "groups", NULL };
static const char *const no_keys[] = { NULL };

static const ProjectTool tools[] = {
    [PROJECT_NONE] = { .keys = no_keys },
    [PROJECT_PYPROJECT] = { "pyproject.toml", "^pyproject\\.toml$", &pip_installer, python_keys,
                            true },
    [PROJECT_UV] = { "uv.lock", "^uv\\.lock$", &pip_installer, python_keys, true, "uv lock",
                     "uv add" },
    [PROJECT_POETRY] = { "poetry.lock", "^poetry\\.lock$", &pip_installer, python_keys, true,
                         "poetry lock", "poetry add" },
    [PROJECT_PYLOCK] = { "pylock.toml", "^pylock\\.([^.]+\\.)?toml$", &pip_installer, python_keys },
    [PROJECT_PIXI] = { "pixi.lock", "^pixi\\.lock$", &conda_installer, pixi_keys, true, "pixi lock",
                       "pixi add --pypi" },
    [PROJECT_CONDA_LOCK] = { "conda-lock.yml", "(?i)(^|[._-])lock\\.ya?ml$", &conda_installer,
                             conda_lock_keys, false, "conda-lock lock" },
    [PROJECT_RENV] = { "renv.lock", "^renv\\.lock$", &r_installer, no_keys },
};

ProjectFormat project_format_of(const char *path)
{
    for (size_t i = PROJECT_NONE + 1; path && i < G_N_ELEMENTS(tools); i++) {
        if (g_regex_match_simple(tools[i].pattern, root_get_leaf(path), G_REGEX_RAW, 0))
            return (ProjectFormat)i;
    }
    return PROJECT_NONE;
}

const ProjectTool *project_get_tool(ProjectFormat format)
{
    return &tools[format];
}

bool project_check_file(const char *path, GError **error)
{
    static const char *const others[][3] = {
        { "^Pipfile(\\.lock)?$", "Pipenv's format",
          "convert it: pipenv requirements --hash > requirements.txt" },
        { "^pdm\\.lock$", "PDM's lock file", "convert it: pdm export -f pylock -o pylock.toml" },
        { "^pixi\\.toml$", "pixi's manifest", "run 'pixi lock', and use the pixi.lock" },
        { "^packrat\\.lock$", "Packrat's lock file", "convert it with renv::migrate()" },
        { "^spack\\.(lock|yaml)$", "Spack's format", "call spack from a 'run' step" },
        { "^setup\\.(py|cfg)$", "setuptools' format", "name its folder instead: 'pip: [.]'" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++) {
        if (!g_regex_match_simple(others[i][0], root_get_leaf(path), G_REGEX_RAW | G_REGEX_CASELESS,
                                  0))
            continue;
        error_set(error, ERROR_USAGE, "'%s' is %s, which no step reads", path, others[i][1]);
        return error_hint(error, "%s", others[i][2]);
    }
    return true;
}

static bool check_key(const InstallRequest *request, const char *key, bool is_set, GError **error)
{
    ProjectFormat format = project_format_of(request->file);
    if (!is_set || g_strv_contains(tools[format].keys, key) ||
        (request->file && g_str_equal(key, "project")))
        return true;
    error_set(error, ERROR_USAGE, "'%s' means nothing for %s", key,
              request->file ?: "a list of packages");
    return error_hint(error, "%s",
                      format ? "pixi.lock takes 'environment', and conda-lock.yml takes 'groups'"
                             : "it goes with a project's own file, as in 'file: uv.lock'");
}

bool project_check_request(const InstallRequest *request, GError **error)
{
    const Installer *reader = tools[project_format_of(request->file)].installer;
    if (request->file && !project_check_file(request->file, error))
        return false;
    if (request->file && !reader && request->installer == &r_installer) {
        error_set(error, ERROR_USAGE, "an r step reads no file but a renv.lock");
        return error_hint(error, "list the packages in the step instead");
    }
    if (reader && reader != request->installer) {
        error_set(error, ERROR_USAGE, "'%s' is not for '%s'", request->file,
                  request->installer->name);
        return error_hint(error, "write '%s: {file: %s}'", reader->name, request->file);
    }
    if (reader && (*request->packages || *request->channels)) {
        error_set(error, ERROR_USAGE, "'%s' alone decides what this step installs", request->file);
        return error_hint(error, "add the rest to the project, or put it in a step of its own");
    }
    return check_key(request, "extras", request->extras, error) &&
           check_key(request, "groups", request->groups, error) &&
           check_key(request, "environment", request->environment, error) &&
           check_key(request, "project", request->project, error);
}

char *project_find(Inputs *inputs, const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    return *name == '/' ? NULL : inputs_resolve(inputs, path, NULL);
}

char *project_read(Inputs *inputs, const char *path, GError **error)
{
    const char *text = inputs_read_file(inputs, path, PROJECT_MOST_BYTES, error);
    if (!text) {
        error_recode(error, ERROR_USAGE);
        return NULL;
    }
    g_auto(GStrv) lines = text_split_lines(text);
    return g_strjoinv("\n", lines);
}

bool project_describe(Inputs *inputs, const GPtrArray *files, json_t *description, GError **error)
{
    for (guint i = 0; files && i < files->len; i++) {
        g_autofree char *text = project_read(inputs, files->pdata[i], error);
        if (!text)
            return false;
        json_object_set_new_nocheck(json_ensure_object(description, "manifests"), files->pdata[i],
                                    json_string(inputs_digest_text(text).text));
    }
    return true;
}

bool project_refuse_stale(ProjectFormat format, const char *lock, const char *cause, GError **error)
{
    error_set(error, ERROR_USAGE, "'%s' no longer matches its manifest%s%s", lock,
              cause ? ": " : "", cause ?: "");
    return error_hint(error, "run '%s', and commit the result", tools[format].renew);
}
