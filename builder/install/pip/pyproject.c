#include "builder/install/pip/pyproject.h"

#include <string.h>

#include "builder/install/python_site.h"
#include "support/text.h"

#define MANIFEST "pyproject.toml"

typedef struct {
    Inputs *inputs;
    GPtrArray *files, *whole;
    const char *root;  /* the project's own folder */
    bool builds_none;  /* a lock has the others' versions, so only their needs are read */
    bool installs_all; /* in this very step */
} Search;

static bool add_folder(const Search *search, const char *folder, GError **error);

char *pyproject_dup_table(const char *manifest, const char *name)
{
    g_autofree char *pattern = g_strdup_printf(
        "(?m)^[ \\t]*\\[ *\\Q%s\\E *\\].*((?:\\n(?![ \\t]*\\[+[\\w \"-]).*)*+)", name);
    return text_capture(manifest, pattern) ?: g_strdup("");
}

/* A folder of wheels is an index of its own. */
static bool add_place(const Search *search, const char *path, GError **error)
{
    g_autoptr(GPtrArray) wheels = inputs_glob(search->inputs, path, "*.whl");
    if (wheels->len || requirement_path_is_archive(path))
        text_array_add_once(search->whole, path);
    return add_folder(search, path, error);
}

static bool add_named(const Search *search, const char *folder, const char *text, GError **error)
{
    g_auto(GStrv) names = text_capture_all(
        text, "\\b(?:path|editable|directory|virtual|registry|url) *= *[\"']([^\"':\\n]+)[\"']");
    g_auto(GStrv) lists = text_capture_all(text, "\\b(?:members|find-links) *= *\\[([^]]*)");
    for (char **list = lists; *list; list++) {
        g_auto(GStrv) items = text_capture_all(*list, "[\"']([^\"':\\s,][^\"':\\n]*)[\"']");
        strv_extend(&names, (const char *const *)items);
    }
    for (char **name = names; *name; name++) {
        g_autoptr(GPtrArray) paths = inputs_glob(search->inputs, folder, *name);
        for (guint i = 0; i < paths->len; i++) {
            if (!add_place(search, paths->pdata[i], error))
                return false;
        }
    }
    return true;
}

/* Whether a build backend must run to tell what it needs, and may read any file to do so. */
static bool needs_backend(const Search *search, const char *folder, const char *manifest)
{
    g_autofree char *table = pyproject_dup_table(manifest, "project");
    g_autofree char *script = project_find(search->inputs, folder, "setup.py");
    g_autofree char *settings = project_find(search->inputs, folder, "setup.cfg");
    g_autofree char *dynamic = text_capture(table, "(?m)^\\s*dynamic *= *\\[([^]]*)");
    bool is_other = g_strcmp0(folder, search->root) != 0 && !search->builds_none;
    if (!*table)
        return script || settings || (is_other && *manifest);
    return dynamic && (is_other || strstr(dynamic, "dependencies"));
}

static bool add_folder(const Search *search, const char *folder, GError **error)
{
    g_autofree char *path = project_find(search->inputs, folder, MANIFEST);
    if (path && g_ptr_array_find_with_equal_func(search->files, path, g_str_equal, NULL))
        return true;
    g_autofree char *text = path ? project_read(search->inputs, path, error) : g_strdup("");
    if (!text)
        return false;
    if (path)
        text_array_add_once(search->files, path);
    if ((path && search->installs_all) || needs_backend(search, folder, text))
        text_array_add_once(search->whole, folder);
    return add_named(search, folder, text, error);
}

bool pyproject_add_named(Inputs *inputs, const char *folder, const char *text, GPtrArray *files,
                         GPtrArray *whole, GError **error)
{
    Search search = { inputs, files, whole, .builds_none = true };
    return add_named(&search, folder, text, error);
}

/* Gives "" for a file that is not there. */
static char *read_beside(Inputs *inputs, const char *folder, const char *name, GError **error)
{
    g_autofree char *path = project_find(inputs, folder, name);
    return path ? project_read(inputs, path, error) : g_strdup("");
}

/* The folder above that holds the uv workspace of which this one is a member, or else its own. */
static char *find_workspace(Inputs *inputs, const char *folder)
{
    g_autofree char *above = g_strdup(folder);
    while (!g_str_equal(above, ".")) {
        g_autofree char *parent = g_path_get_dirname(above);
        text_assign(&above, parent);
        g_autofree char *manifest = read_beside(inputs, above, MANIFEST, NULL);
        g_autofree char *table = pyproject_dup_table(manifest ?: "", "tool.uv.workspace");
        g_autofree char *list = text_capture(table, "\\bmembers *= *\\[([^]]*)");
        g_auto(GStrv) members = text_capture_all(list ?: "", "[\"']([^\"'\\s,][^\"'\\n]*)[\"']");
        for (char **member = members; *member; member++) {
            g_autoptr(GPtrArray) paths = inputs_glob(inputs, above, *member);
            if (g_ptr_array_find_with_equal_func(paths, folder, g_str_equal, NULL))
                return g_steal_pointer(&above);
        }
    }
    return g_strdup(folder);
}

static bool find_lock(PyProject *project, Inputs *inputs, const char *workspace, GError **error)
{
    g_autofree char *uv = project_find(inputs, workspace, "uv.lock");
    g_autofree char *poetry = project_find(inputs, project->folder, "poetry.lock");
    g_autofree char *pdm = project_find(inputs, project->folder, "pdm.lock");
    bool is_poetrys =
        text_matches(project->manifest, "(?m)^\\s*\\[+tool\\.poetry\\.(dependencies|source|group)");
    project->lock = g_strdup(poetry && (is_poetrys || !uv) ? poetry : uv);
    project->format = project->lock                         ? project_format_of(project->lock)
                      : is_poetrys && project->is_step_file ? PROJECT_POETRY
                                                            : PROJECT_PYPROJECT;
    return project->lock || !pdm || !project->is_step_file || project_check_file(pdm, error);
}

static bool read_manifest(PyProject *project, Inputs *inputs, const char *workspace, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    bool is_member = !g_str_equal(workspace, project->folder);
    const char *const places[][2] = { { project->folder, MANIFEST },
                                      { workspace, "uv.toml" },
                                      { workspace, is_member ? MANIFEST : NULL } };
    for (size_t i = 0; i < G_N_ELEMENTS(places) && places[i][1]; i++) {
        g_autofree char *part = read_beside(inputs, places[i][0], places[i][1], error);
        if (!part)
            return false;
        if (*part)
            g_string_append_printf(text, "%s%s\n", i == 1 ? "[tool.uv]\n" : "", part);
    }
    project->manifest = g_strdup(text->str);
    return true;
}

static bool gather_files(PyProject *project, Inputs *inputs, Requirements *asked,
                         const char *workspace, GError **error)
{
    Search search = {
        .inputs = inputs,
        .files = project->files,
        .whole = asked->paths,
        .root = project->folder,
        .builds_none = project->lock || asked->no_deps,
        .installs_all = !project->is_step_file && !asked->no_deps,
    };
    g_autofree char *settings = project_find(inputs, workspace, "uv.toml");
    if (project->format != PROJECT_PYLOCK &&
        (!add_folder(&search, project->folder, error) || !add_folder(&search, workspace, error)))
        return false;
    if (settings && project->format != PROJECT_PYLOCK)
        text_array_add_once(project->files, settings);
    project->lock_text = project->lock ? project_read(inputs, project->lock, error) : g_strdup("");
    if (!project->lock_text || !project->lock)
        return project->lock_text != NULL;
    g_autofree char *beside = g_path_get_dirname(project->lock);
    text_array_add_once(project->files, project->lock);
    return add_named(&search, beside, project->lock_text, error);
}

/* The first folder among the step's packages that has a manifest, or NULL. */
static const PipRequirement *find_package(Inputs *inputs, const Requirements *asked)
{
    for (guint i = 0; i < asked->wanted->len && !asked->require_hashes; i++) {
        const PipRequirement *wanted = asked->wanted->pdata[i];
        g_autofree char *manifest = wanted->path && *wanted->path != '/'
                                        ? project_find(inputs, wanted->path, MANIFEST)
                                        : NULL;
        if (manifest)
            return wanted;
    }
    return NULL;
}

static bool start_from_file(PyProject *project, const InstallRequest *request, Inputs *inputs,
                            GError **error)
{
    g_autofree char *path = inputs_resolve(inputs, request->file, error);
    if (!path)
        return false;
    project->folder = g_path_get_dirname(path);
    project->is_step_file = true;
    if (project->format != PROJECT_PYPROJECT)
        project->lock = g_strdup(path);
    strv_extend(&project->extras, (const char *const *)request->extras);
    strv_extend(&project->groups, (const char *const *)request->groups);
    g_autofree char *manifest = project_find(inputs, project->folder, MANIFEST);
    if (manifest || project->format == PROJECT_PYLOCK)
        return true;
    error_set(error, ERROR_USAGE, "'%s' has no " MANIFEST " beside it", request->file);
    return error_hint(error, "put the project's there, since its tool reads the two together");
}

bool pyproject_find(const InstallRequest *request, Inputs *inputs, Requirements *asked,
                    PyProject **found, GError **error)
{
    g_autoptr(PyProject) project = g_new0(PyProject, 1);
    project->format = project_format_of(request->file);
    project->files = text_array_new();
    const PipRequirement *package = project->format ? NULL : find_package(inputs, asked);
    *found = NULL;
    if (package) {
        project->folder = g_strdup(package->path);
        project->extras = text_capture_all(package->extras, "([\\w.-]+)");
        strv_extend(&project->groups, NULL);
    } else if (!project->format || !start_from_file(project, request, inputs, error)) {
        return !project->format;
    }

    g_autofree char *workspace = find_workspace(inputs, project->folder);
    if (!read_manifest(project, inputs, workspace, error) ||
        (!project->lock && (!package || !asked->no_deps) &&
         !find_lock(project, inputs, workspace, error)))
        return false;
    if (package && !project->lock && !strstr(project->manifest, "[tool.uv"))
        return true;
    if (!gather_files(project, inputs, asked, workspace, error))
        return false;
    *found = g_steal_pointer(&project);
    return true;
}

void pyproject_free(PyProject *project)
{
    if (!project)
        return;
    g_free(project->folder);
    g_free(project->lock);
    g_free(project->lock_text);
    g_free(project->manifest);
    g_ptr_array_unref(project->files);
    g_strfreev(project->extras);
    g_strfreev(project->groups);
    g_free(project);
}

bool pyproject_is_followed(const PyProject *project)
{
    return project && project->lock && project->is_step_file;
}

bool pyproject_is_package(const PyProject *project)
{
    bool is_poetrys = project->format == PROJECT_POETRY;
    g_autofree char *table =
        pyproject_dup_table(project->manifest, is_poetrys ? "tool.poetry" : "tool.uv");
    g_autofree char *said = text_capture(table, "(?m)^\\s*package(?:-mode)? *= *(\\w+)");
    return said ? g_str_equal(said, "true")
                : is_poetrys || text_matches(project->manifest, "(?m)^\\s*\\[build-system\\]");
}

bool pyproject_names_indexes(const PyProject *project)
{
    return project &&
           text_matches(project->manifest,
                        "(?m)^\\s*(\\[\\[(tool\\.uv\\.)?index\\]\\]|"
                        "((extra-)?index(-url)?|find-links) *=|\\[\\[tool\\.poetry\\.source)");
}

static char *dup_python_range(const char *text)
{
    g_autofree char *poetry = pyproject_dup_table(text, "tool.poetry.dependencies");
    return text_capture(poetry, "(?m)^\\s*python *= *[\"']([^\"']*)")
               ?: text_capture(text, "(?m)^\\s*requires-python *= *[\"']([^\"']*)") ?: g_strdup("");
}

bool pyproject_allows_python(const char *text, const char *version)
{
    /* Poetry has forms of its own. */
    static const char *const forms[][2] = {
        { "\\^ *(\\d)", ">=\\1" },
        { "~ *(\\d+\\.\\d+)([.\\d]*)", "==\\1.*,>=\\1\\2" },
        { "(^|\\|) *(\\d+(?:\\.\\d+)*)(?:\\.\\*)?", "\\1==\\2.*" },
        { "([\\d*]) +([<>!=])", "\\1,\\2" },
    };
    g_autofree char *range = dup_python_range(text);
    for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
        g_autofree char *before = range;
        range = text_replace(before, forms[i][0], forms[i][1]);
    }
    g_auto(GStrv) choices = g_strsplit(range, "||", 0);
    for (char **choice = choices; *choice; choice++) {
        if (python_version_meets(version, *choice))
            return true;
    }
    return !*choices;
}

bool pyproject_check_python(const PyProject *project, const char *version, GError **error)
{
    const char *text = !project                            ? ""
                       : project->format == PROJECT_PYLOCK ? project->lock_text
                                                           : project->manifest;
    if (pyproject_allows_python(text, version))
        return true;
    g_autofree char *range = dup_python_range(text);
    error_set(error, ERROR_USAGE, "the project needs Python %s, and the image has %s", range,
              version);
    return error_hint(error, "name one that suits in the recipe's 'python' or, if the base has its "
                             "own, in the step 'conda: [python=X.Y]' before this one");
}
