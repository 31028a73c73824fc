#include "builder/init/sources.h"

#include <string.h>

#include "builder/install/project.h"
#include "image/cpu.h"
#include "support/file.h"
#include "support/progress.h"
#include "support/root.h"
#include "support/text.h"

typedef struct {
    const char *folder;
    GPtrArray *names;
    GStrv found;
} Search;

static bool file_matches(const char *path, const char *pattern)
{
    g_autofree char *text = file_read_text(AT_FDCWD, path, PROJECT_MOST_BYTES, NULL);
    return text && text_matches(text, pattern);
}

bool init_is_project_file(const char *path)
{
    ProjectFormat format = project_format_of(path);
    return format && (format != PROJECT_CONDA_LOCK || file_matches(path, "(?m)^package:"));
}

bool init_has_code(const char *folder)
{
    g_autoptr(Inputs) inputs = inputs_new((InputSources){ .context_dir = folder });
    g_autoptr(GPtrArray) programs = inputs_glob(inputs, ".", "*.py");
    g_autoptr(GPtrArray) packages = inputs_glob(inputs, ".", "*/__init__.py");
    return programs->len || packages->len;
}

bool init_is_conda_list(const char *path)
{
    return text_matches(path, "(?i)\\.(txt|lock)$") &&
           file_matches(path, "(?mi)^\\s*@EXPLICIT\\s*$|^# \\$ conda create --name");
}

static bool is_for_this_platform(const char *path)
{
    g_autofree char *other = g_strdup_printf("(/|platform: )(?!%s)(linux|osx|win)-\\w+[/\\s]",
                                             cpu_of_host()->conda_subdir);
    return init_is_conda_list(path) && !file_matches(path, other);
}

static bool declares_needs(const char *path)
{
    return file_matches(path, "(?m)^\\s*(dependencies *=|dynamic *= *\\[[^]]*\"dependencies|"
                              "\\[(project\\.optional-|tool\\.poetry\\.)dependencies\\])");
}

static bool is_pixi_manifest(const char *path)
{
    return file_matches(path, "(?m)^\\s*\\[tool\\.pixi\\.");
}

static bool has_project_table(const char *path)
{
    return file_matches(path, "(?m)^\\s*\\[(project|tool\\.poetry)\\]");
}

/* Adds the first file of such a name that passes `test`, which may be NULL. */
static bool take(Search *search, const char *pattern, bool (*test)(const char *path))
{
    for (guint i = 0; i < search->names->len; i++) {
        const char *name = search->names->pdata[i];
        g_autofree char *path = g_str_equal(search->folder, ".")
                                    ? g_strdup(name)
                                    : g_build_filename(search->folder, name, NULL);
        if (text_matches(name, pattern) && (!test || test(path))) {
            strv_append(&search->found, path);
            return true;
        }
    }
    return false;
}

/* A lock is the whole truth, so one is enough. pixi's comes first, since it holds the most. */
static bool take_lock(Search *search)
{
    for (const char *const *name =
             STRINGS("^pixi\\.lock$", "^uv\\.lock$", "^poetry\\.lock$", "^pylock\\.toml$",
                     "^pylock\\.[^.]+\\.toml$", "(?i)^conda-lock\\.ya?ml$", "(?i)lock\\.ya?ml$");
         *name; name++) {
        if (take(search, *name, init_is_project_file))
            return true;
    }
    return take(search, "", is_for_this_platform);
}

static bool take_lists(Search *search)
{
    /* In this order, since an environment may include the requirements. */
    bool has_environment = take(search, "(?i)^(environment|conda|env)\\.ya?ml$", NULL);
    bool has_requirements = !has_environment && take(search, "^pyproject\\.toml$", declares_needs);
    return has_requirements || take(search, "(?i)^requirements\\.txt$", NULL) || has_environment ||
           take(search,
                "(?i)^((requirements|pip)[-_.]?)?(freeze|frozen|lock)\\.txt$|^requirements\\.(in|"
                "lock)$",
                NULL);
}

static void note_others(const Search *search)
{
    for (guint i = 0; i < search->names->len; i++) {
        const char *name = search->names->pdata[i];
        bool is_taken = false;
        for (char **path = search->found; *path; path++)
            is_taken |= g_str_equal(root_get_leaf(*path), name);
        bool is_rival = project_format_of(name) > PROJECT_PYPROJECT ||
                        text_matches(name, "(?i)^(requirements\\.txt|environment\\.ya?ml)$");
        if (!is_taken && is_rival)
            progress_note("passing over %s; '--from %s' takes that instead", name, name);
    }
}

GStrv init_find_sources(const char *folder, GError **error)
{
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, folder, error);
    if (!names)
        return NULL;
    Search search = { folder, names, g_new0(char *, 1) };
    /* Where a lock that no step reads has the last word, reading it gives the remedy. */
    bool has_python = take_lock(&search) || take(&search, "^(pdm\\.lock|pixi\\.toml)$", NULL) ||
                      take_lists(&search);
    if (!has_python && !take(&search, "^pyproject\\.toml$", has_project_table) &&
        !take(&search, "^Pipfile(\\.lock)?$|^spack\\.yaml$", NULL) &&
        take(&search, "^setup\\.py$", NULL))
        text_assign(&search.found[0], folder);
    take(&search, "^(renv|packrat)\\.lock$", NULL);
    note_others(&search);
    if (search.found[0] && project_format_of(search.found[0]) == PROJECT_PYPROJECT &&
        is_pixi_manifest(search.found[0])) {
        error_set(error, ERROR_USAGE, "'%s' is pixi's manifest, and has no pixi.lock",
                  search.found[0]);
        error_hint(error, "run 'pixi lock'");
        g_clear_pointer(&search.found, g_strfreev);
    }
    return search.found;
}
