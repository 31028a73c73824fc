#include "builder/install/conda/manifest.h"

#include <string.h>

#include "builder/install/conda/spec.h"
#include "builder/install/pip/conda_specs.h"
#include "builder/install/pip/projects.h"
#include "builder/install/pip/pyproject.h"
#include "builder/install/pip/variants.h"
#include "builder/install/python_site.h"
#include "builder/store/account.h"
#include "support/text.h"

#define PIXI_PREFIX CONDA_LENT_DIR "/work/pixi"
#define COPY_NAME "work/project"
#define COPY_DIR CONDA_LENT_DIR "/" COPY_NAME

/* Paths in the context. */
typedef struct {
    char *folder;
    char *path; /* of pixi's manifest, or NULL */
    GPtrArray *files, *whole;
} Manifest;

static void manifest_clear(Manifest *manifest)
{
    g_free(manifest->folder);
    g_free(manifest->path);
    g_ptr_array_unref(manifest->files);
    g_ptr_array_unref(manifest->whole);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Manifest, manifest_clear)

static void add_found(Manifest *manifest, Inputs *inputs, const char *name)
{
    g_autofree char *path = project_find(inputs, manifest->folder, name);
    /* Asked for again as it will be later, so that the step reads nothing beyond its key. */
    g_autofree char *again = path ? project_find(inputs, ".", path) : NULL;
    if (again)
        text_array_add_once(manifest->files, again);
}

static bool find_for_pixi(Manifest *manifest, Inputs *inputs, GError **error)
{
    manifest->path = project_find(inputs, manifest->folder, "pixi.toml")
                         ?: project_find(inputs, manifest->folder, "pyproject.toml");
    g_autofree char *text =
        manifest->path ? project_read(inputs, manifest->path, error) : g_strdup("");
    if (!text || !pyproject_add_named(inputs, manifest->folder, text, manifest->files,
                                      manifest->whole, error))
        return false;
    if (manifest->path)
        text_array_add_once(manifest->files, manifest->path);
    g_auto(GStrv) lists = text_capture_all(text, "\\bscripts *= *\\[([^]]*)");
    for (char **list = lists; *list; list++) {
        g_auto(GStrv) scripts = text_capture_all(*list, "[\"']([^\"'\\s,][^\"'\\n]*)[\"']");
        for (char **script = scripts; *script; script++)
            add_found(manifest, inputs, *script);
    }
    return true;
}

static bool manifest_find(Manifest *manifest, const CondaInput *input, Inputs *inputs,
                          GError **error)
{
    *manifest = (Manifest){ g_path_get_dirname(input->lock_path), NULL, text_array_new(),
                            text_array_new() };
    text_array_add_once(manifest->files, input->lock_path);
    /* The step will look for these, so the key must say where they are. */
    PINS_FOR_EACH (pin, input->locked.pip)
        g_free(pin.path ? project_find(inputs, manifest->folder, pin.path) : NULL);
    if (input->format == PROJECT_PIXI)
        return find_for_pixi(manifest, inputs, error);
    YAML_FOR_EACH (source, yaml_node_get(yaml_node_get(input->lock, "metadata"), "sources")) {
        if (source->text && text_matches(source->text, "(?<!meta)\\.ya?ml$"))
            add_found(manifest, inputs, source->text);
    }
    return true;
}

bool conda_manifest_describe(const CondaInput *input, Inputs *inputs, json_t *description,
                             GError **error)
{
    g_auto(Manifest) manifest = { 0 };
    return manifest_find(&manifest, input, inputs, error) &&
           project_describe(inputs, manifest.files, description, error) &&
           pip_projects_describe(inputs, manifest.whole, description, error);
}

/* conda-lock, whose own hash of the sources takes the whole tool to compute */

static bool is_locked(const YamlNode *lock, const char *platform, const char *manager,
                      const char *name, const char *versions)
{
    YAML_FOR_EACH (package, yaml_node_get(lock, "package")) {
        g_autofree char *locked = python_normalise_name(yaml_node_get_text(package, "name") ?: "");
        g_autofree char *indexed = python_dup_index_name(locked),
                        *plain = python_normalise_name(name);
        bool is_pip = g_str_equal(manager, "pip");
        if (g_strcmp0(yaml_node_get_text(package, "platform"), platform) == 0 &&
            (g_str_equal(locked, plain) || (is_pip && g_str_equal(indexed, plain))) &&
            python_version_meets(yaml_node_get_text(package, "version") ?: "", versions))
            return true;
    }
    return false;
}

static char *find_unmet(const CondaSession *session, const CondaInput *source)
{
    const YamlNode *lock = session->input->lock;
    for (char **spec = source->specs; *spec; spec++) {
        g_autofree char *name = conda_spec_dup_name(*spec),
                        *versions = pip_translate_conda_spec(*spec);
        if (*name != '_' && !is_locked(lock, session->platform, "conda", name, versions ?: ""))
            return g_strdup(*spec);
    }
    for (char **line = source->pip; *line; line++) {
        g_autoptr(PipRequirement) wanted = requirement_parse(*line, NULL);
        if (wanted && wanted->name && !*wanted->marker &&
            !is_locked(lock, session->platform, "pip", wanted->name, wanted->versions))
            return g_strconcat(wanted->name, wanted->versions, NULL);
    }
    return NULL;
}

static bool check_sources(const CondaSession *session, const Manifest *manifest, GError **error)
{
    for (guint i = 1; i < manifest->files->len; i++) {
        const char *path = manifest->files->pdata[i];
        g_autofree char *text = project_read(session->context->inputs, path, error);
        /* A comment such as "# [osx]" keeps a line to some platforms. */
        g_autofree char *own =
            text ? text_replace(text, "(?m)^.*# *\\[(?! *(linux|unix) *\\]).*\\].*", "") : NULL;
        g_autoptr(CondaInput) source = own ? conda_input_parse_environment(path, own, error) : NULL;
        if (!source)
            return false;
        g_autofree char *unmet = find_unmet(session, source);
        g_autofree char *cause = g_strdup_printf("%s asks for '%s'", path, unmet ?: "");
        if (unmet)
            return project_refuse_stale(PROJECT_CONDA_LOCK, session->input->lock_path, cause,
                                        error);
    }
    return true;
}

/* pixi, which reads its own manifest */

static bool lend_project(const CondaSession *session, const Manifest *manifest, GError **error)
{
    g_autofree char *copy = g_build_filename(session->lent, COPY_NAME, NULL);
    g_autoptr(Account) owner = account_lookup(session->rootfs, session->sandbox.user, error);
    Inputs *inputs = session->context->inputs;
    for (guint i = 0; owner && i < manifest->whole->len; i++) {
        if (!inputs_copy_path(inputs, manifest->whole->pdata[i], copy, owner, error))
            return false;
    }
    for (guint i = 0; owner && i < manifest->files->len; i++) {
        const char *file = manifest->files->pdata[i];
        g_autofree char *text = project_read(inputs, file, error);
        g_autofree char *usable = text ? text_replace(text, "(?m)^requires-pixi *=.*", "") : NULL;
        g_autofree char *path = g_canonicalize_filename(file, copy),
                        *parent = g_path_get_dirname(path);
        if (!usable || !directory_make(parent, error) || !path_remove(AT_FDCWD, path, error) ||
            !file_write(AT_FDCWD, path, usable, strlen(usable), 0666, error))
            return false;
        /* pixi keeps notes beside the manifest. */
        for (char *end; strlen(parent) >= strlen(copy) && chmod(parent, 0777) == 0 &&
                        (end = strrchr(parent, '/'));)
            *end = '\0';
    }
    return owner != NULL;
}

static char *ask_pixi(const CondaSession *session, const Manifest *manifest, GError **error)
{
    progress_note("fetching pixi, to read the project");
    MicromambaCall call = { STRINGS("create", "--prefix", PIXI_PREFIX, "pixi>=0.69"),
                            STRINGS("conda-forge") };
    json_auto_t *made =
        lend_project(session, manifest, error) ? micromamba_ask(session, &call, error) : NULL;
    if (!made) {
        error_wrap(error, "cannot fetch pixi");
        return NULL;
    }
    g_autofree char *path = g_build_filename(COPY_DIR, manifest->path, NULL);
    g_autoptr(GError) failure = NULL;
    char *script =
        conda_session_ask(session,
                          STRINGS((PIXI_PREFIX "/bin/pixi"), "shell-hook", "--locked",
                                  "--no-install", "--shell=bash", "--manifest-path", path,
                                  "--environment", session->request->environment ?: "default"),
                          &failure);
    if (script)
        return script;
    if (text_matches(failure->message, "not up-to-date"))
        project_refuse_stale(PROJECT_PIXI, session->input->lock_path, NULL, error);
    else
        error_set(error, ERROR_USAGE, "pixi cannot read '%s': %s", manifest->path,
                  failure->message);
    return NULL;
}

/* A script of the project's is not in the image yet, so its text takes its place. */
static bool add_script(const CondaSession *session, const char *line, GString *script,
                       GError **error)
{
    g_auto(GStrv) words = NULL;
    if (!g_shell_parse_argv(line, NULL, &words, NULL) || !words[1] ||
        !g_str_has_prefix(words[1], COPY_DIR "/"))
        return true;
    g_autofree char *lent = g_canonicalize_filename(words[1] + strlen(COPY_DIR), "/");
    g_autofree char *path = project_find(session->context->inputs, ".", lent + 1);
    g_autofree char *text =
        path ? project_read(session->context->inputs, path, error) : g_strdup("");
    g_autofree char *quoted = text ? g_shell_quote(text) : NULL;
    if (quoted)
        g_string_append_printf(script, "pixi_script() { eval %s; }\npixi_script\n", quoted);
    return quoted != NULL;
}

static char *dup_activation(const CondaSession *session, const char *hook, GError **error)
{
    const char *home = session->request->project;
    g_autofree char *root = g_shell_quote(home && *home == '/' ? home : PROJECT_HOME);
    g_autofree char *own = text_replace(
        hook, "(?s)^.*?\\nexport PIXI_PROMPT.*?\\n(?=(?!export (PIXI|CONDA)_))|\\n# shellcheck.*",
        "");
    g_auto(GStrv) lines = text_split_lines(own);
    g_autoptr(GString) script = g_string_new(NULL);
    for (char **line = lines; *line; line++) {
        if (!g_str_has_prefix(*line, ". ") && **line)
            g_string_append_printf(script, "%s\n", *line);
        else if (**line && !add_script(session, *line, script, error))
            return NULL;
    }
    g_autofree char *name = g_shell_quote(session->request->environment ?: "default");
    return script->len ? g_strdup_printf("export PIXI_PROJECT_ROOT=%s PIXI_ENVIRONMENT_NAME=%s\n%s",
                                         root, name, script->str)
                       : g_strdup("");
}

/* The target */

static bool check_fit(const CondaSession *session, GError **error)
{
    const CondaInput *input = session->input;
    const Target *target = session->context->target;
    Pin culprit = { 0 };
    Fit fit = session->context->refuses_misfit ? conda_lock_judge(&input->locked, target, &culprit)
                                               : (Fit){ true };
    if (fit.suits)
        return true;
    g_autofree char *nodes = target_describe(target);
    error_set(error, ERROR_VERDICT, "%s has %s %s, which does not suit %s: %s", input->lock_path,
              culprit.name, culprit.version, nodes, fit.reason);
    const char *other = conda_lock_choose_environment(input->lock, target);
    if (other)
        return error_hint(
            error, "the project has an environment that suits: write 'environment: %s' in the step",
            other);
    g_autofree char *advice = culprit.build ? NULL : pip_dup_advice(culprit, target, input->format);
    if (advice)
        return error_hint(error, "%s", advice);
    VersionText cuda = version_format(cuda_newest_for(target, MIN(target->compat, COMPAT_MINOR)));
    return input->format == PROJECT_PIXI ? error_hint(error,
                                                      "run: pixi workspace system-requirements add "
                                                      "cuda %s && pixi add 'cuda-version<=%s'",
                                                      cuda.text, cuda.text)
                                         : error_hint(error,
                                                      "add 'cuda-version<=%s' to its sources, and "
                                                      "run: conda-lock lock --with-cuda %s",
                                                      cuda.text, cuda.text);
}

char *conda_manifest_check(const CondaSession *session, GError **error)
{
    g_auto(Manifest) manifest = { 0 };
    if (!manifest_find(&manifest, session->input, session->context->inputs, error) ||
        !check_fit(session, error))
        return NULL;
    if (!manifest.path)
        return session->input->format == PROJECT_PIXI || check_sources(session, &manifest, error)
                   ? g_strdup("")
                   : NULL;
    g_autofree char *hook = ask_pixi(session, &manifest, error);
    return hook ? dup_activation(session, hook, error) : NULL;
}
