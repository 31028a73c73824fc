#include "builder/install/conda/prefix.h"

#include <string.h>

#include "image/config.h"
#include "support/text.h"

static const char *const name_variables[] = { "CONDA_DEFAULT_ENV", "CONDA_ENV", "ENV_NAME", NULL };

static const char *get_variable(const char *const *env, const char *name)
{
    const char *value = g_environ_getenv((GStrv)env, name);
    return value && *value ? value : NULL;
}

static bool stat_records(const Rootfs *rootfs, const char *path, struct stat *status)
{
    g_autofree char *records = g_build_filename(path, "conda-meta", NULL);
    return rootfs_stat(rootfs, records, status, NULL) && S_ISDIR(status->st_mode);
}

static bool is_environment(const Rootfs *rootfs, const char *path)
{
    struct stat status;
    return path && *path == '/' && stat_records(rootfs, path, &status);
}

static char *dup_root_of(const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);
    return g_str_has_suffix(parent, "/envs") ? g_path_get_dirname(parent) : g_strdup(path);
}

/* Where conda may be: first the prefixes on PATH. */
static GStrv list_candidates(const char *const *env)
{
    GStrv places = NULL;
    g_auto(GStrv) folders = g_strsplit(get_variable(env, "PATH") ?: "", ":", 0);
    for (char **folder = folders; *folder; folder++) {
        g_autofree char *parent = g_canonicalize_filename("..", **folder == '/' ? *folder : "/");
        strv_append(&places, parent);
    }
    for (const char *const *name = STRINGS("CONDA_DIR", "MAMBA_ROOT_PREFIX"); *name; name++) {
        if (get_variable(env, *name))
            strv_append(&places, get_variable(env, *name));
    }
    strv_extend(&places, STRINGS(CONDA_DEFAULT_PREFIX, "/srv/conda", "/opt/miniforge3",
                                 "/opt/miniconda3", "/opt/miniconda", "/opt/mamba"));
    return places;
}

static char *dup_path_of_name(const char *installed, const char *name)
{
    g_autofree char *root = dup_root_of(installed);
    return g_str_equal(name, "base") ? g_steal_pointer(&root)
                                     : g_build_filename(root, "envs", name, NULL);
}

static char *find_named(const Rootfs *rootfs, GStrv places, const char *name)
{
    if (strchr(name, '/'))
        return is_environment(rootfs, name) ? g_strdup(name) : NULL;
    for (; *places; places++) {
        g_autofree char *path = dup_path_of_name(*places, name);
        if (is_environment(rootfs, path))
            return g_steal_pointer(&path);
    }
    return NULL;
}

static bool path_holds(const char *path, const char *prefix)
{
    g_autofree char *programs = g_build_filename(prefix, "bin", NULL);
    g_auto(GStrv) folders = g_strsplit(path ?: "", ":", 0);
    return g_strv_contains((const char *const *)folders, programs);
}

static unsigned get_level(const char *const *env)
{
    return (unsigned)g_ascii_strtoull(get_variable(env, "CONDA_SHLVL") ?: "0", NULL, 10);
}

static char *find_active(const Rootfs *rootfs, const char *const *env, GStrv places)
{
    const char *active = get_variable(env, "CONDA_PREFIX");
    if (is_environment(rootfs, active)) {
        bool by_path = get_level(env) && path_holds(get_variable(env, "PATH"), active);
        for (; by_path && *places; places++) {
            if (is_environment(rootfs, *places))
                return g_strdup(*places);
        }
        return g_strdup(active);
    }
    for (const char *const *variable = name_variables; *variable; variable++) {
        const char *name = get_variable(env, *variable);
        char *path = name ? find_named(rootfs, places, name) : NULL;
        if (path)
            return path;
    }
    for (; *places; places++) {
        for (const char *const *inner = STRINGS("envs/rapids", "envs/notebook", "."); *inner;
             inner++) {
            g_autofree char *path = g_build_filename(*places, *inner, NULL);
            if (is_environment(rootfs, path))
                return g_steal_pointer(&path);
        }
    }
    return g_strdup(CONDA_DEFAULT_PREFIX);
}

static char *find_path(const Rootfs *rootfs, const char *const *env, const char *wanted)
{
    if (wanted && strchr(wanted, '/'))
        return g_strdup(wanted);
    g_auto(GStrv) places = list_candidates(env);
    g_autofree char *found = find_active(rootfs, env, places);
    if (!wanted)
        return g_steal_pointer(&found);
    g_autofree char *active = g_canonicalize_filename(found, "/");
    return find_named(rootfs, places, wanted) ?: dup_path_of_name(active, wanted);
}

CondaPrefix *conda_prefix_find(const Rootfs *rootfs, const char *const *env, const char *wanted)
{
    g_autofree char *path = find_path(rootfs, env, wanted);
    CondaPrefix *prefix = g_new0(CondaPrefix, 1);
    prefix->path = g_canonicalize_filename(path, "/");
    prefix->root = dup_root_of(prefix->path);
    struct stat status;
    prefix->exists = stat_records(rootfs, prefix->path, &status);
    if (prefix->exists && (status.st_uid || status.st_gid))
        prefix->owner = g_strdup_printf("%u:%u", status.st_uid, status.st_gid);
    return prefix;
}

void conda_prefix_free(CondaPrefix *prefix)
{
    if (!prefix)
        return;
    g_free(prefix->path);
    g_free(prefix->root);
    g_free(prefix->owner);
    g_free(prefix);
}

bool conda_prefix_is_on_path(const CondaPrefix *prefix, const json_t *config)
{
    return path_holds(config_get_env(config, "PATH") ?: DEFAULT_PATH, prefix->path);
}

bool conda_prefix_was_activated(const CondaPrefix *prefix, const json_t *config)
{
    return config_get_env(config, "CONDA_SHLVL") && conda_prefix_is_on_path(prefix, config);
}

static void set_variable(GStrv *env, const char *name, const char *value)
{
    *env = g_environ_setenv(*env, name, value, TRUE);
}

static void place_on_path(const CondaPrefix *prefix, bool first, GStrv *env)
{
    const char *path = g_environ_getenv(*env, "PATH") ?: DEFAULT_PATH;
    if (!first && path_holds(path, prefix->path))
        return;
    g_autofree char *programs = g_build_filename(prefix->path, "bin", NULL);
    g_auto(GStrv) folders = g_strsplit(path, ":", 0);
    g_auto(GStrv) placed = NULL;
    if (first)
        strv_append(&placed, programs);
    for (char **folder = folders; *folder; folder++) {
        if (!g_str_equal(*folder, programs))
            strv_append(&placed, *folder);
    }
    if (!first)
        strv_append(&placed, programs);
    g_autofree char *joined = g_strjoinv(":", placed);
    set_variable(env, "PATH", joined);
}

/* With this level set, a later `conda activate` first undoes what the scripts did. */
static void push_level(const CondaPrefix *prefix, GStrv *env)
{
    const char *active = get_variable((const char *const *)*env, "CONDA_PREFIX");
    unsigned level = active ? get_level((const char *const *)*env) : 0;
    if (level && g_str_equal(active, prefix->path))
        return;
    g_autofree char *below = g_strdup_printf("CONDA_PREFIX_%u", level);
    g_autofree char *stacked = g_strdup_printf("CONDA_STACKED_%u", level + 1);
    g_autofree char *raised = g_strdup_printf("%u", level + 1);
    if (level) {
        set_variable(env, below, active);
        set_variable(env, stacked, "true");
    }
    set_variable(env, "CONDA_PREFIX", prefix->path);
    set_variable(env, "CONDA_SHLVL", raised);
}

void conda_prefix_select(const CondaPrefix *prefix, const Rootfs *rootfs, bool first, GStrv *env)
{
    place_on_path(prefix, first, env);
    push_level(prefix, env);

    g_autofree char *conda = g_build_filename(prefix->root, "bin/conda", NULL);
    g_autofree char *python = g_build_filename(prefix->root, "bin/python", NULL);
    bool has_conda = rootfs_exists(rootfs, conda);
    bool is_base = has_conda || g_str_equal(prefix->path, CONDA_DEFAULT_PREFIX) ||
                   g_strcmp0(g_environ_getenv(*env, "MAMBA_ROOT_PREFIX"), prefix->path) == 0;
    const char *name = !g_str_equal(prefix->path, prefix->root) ? strrchr(prefix->path, '/') + 1
                       : is_base                                ? "base"
                                                                : prefix->path;
    g_autofree char *prompt = g_strdup_printf("(%s) ", name);
    set_variable(env, "CONDA_DEFAULT_ENV", name);
    set_variable(env, "CONDA_PROMPT_MODIFIER", prompt);
    if (has_conda) {
        set_variable(env, "CONDA_EXE", conda);
        set_variable(env, "CONDA_PYTHON_EXE", python);
    }
    /* An entrypoint would activate the base's environment that these name. */
    for (const char *const *variable = name_variables; *variable; variable++) {
        const char *value = g_environ_getenv(*env, *variable);
        if (value && !g_str_equal(value, name))
            set_variable(env, *variable, prefix->path);
    }
}
