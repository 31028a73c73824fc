/* One item of a recipe's `steps`. */
#include <string.h>

#include "builder/install/conda/input.h"
#include "builder/install/r.h"
#include "builder/recipe/recipe.h"
#include "support/mode.h"
#include "support/text.h"

static bool read_run(const YamlNode *node, Operation *operation, GError **error)
{
    if (!recipe_read_argv(node, &operation->argv, error))
        return false;
    if (!operation->argv[0])
        return yaml_node_fail(node, error, "'run' names no program");
    g_autofree char *words = g_strjoinv(" ", operation->argv);
    operation_set_title(operation, "run", node->text ?: words);
    return true;
}

static bool set_mode(const char *text, void *mode, GError **error)
{
    text_assign(mode, text);
    return mode_check(text, error);
}

static bool find_origin(const YamlNode *name, const Plan *plan, FileOrigin *origin, GError **error)
{
    if (!yaml_node_expect(name, YAML_TEXT, error))
        return false;
    if (!name || (origin->stage = plan_find_stage(plan, name->text)))
        return true;
    plan_refuse_stage(plan, name->text, error);
    error_hint(error, "describe it under 'stages', above any stage that copies from it");
    return yaml_node_blame(name, error);
}

static bool read_copy(const YamlNode *node, Operation *operation, GError **error)
{
    if (node->kind != YAML_MAP) {
        yaml_node_fail(node, error, "'copy' takes a map");
        return error_hint(error, "write, for example, 'copy: {from: src, to: /app}'");
    }
    CopyRequest *copy = &operation->copy;
    const YamlNode *from, *to;
    g_auto(GStrv) paths = g_new0(char *, 1);
    if (!yaml_node_expect_keys(node, STRINGS("from", "to", "chown", "chmod", "stage"), error) ||
        !(from = recipe_require(node, "from", "src", error)) ||
        !(to = recipe_require(node, "to", "/app", error)) ||
        !recipe_read_each(from, recipe_append, &paths, error) ||
        !recipe_read_text(to, &copy->destination, error) ||
        !recipe_read_text(yaml_node_get(node, "chown"), &copy->chown, error) ||
        !recipe_read_one(yaml_node_get(node, "chmod"), set_mode, &copy->chmod, error))
        return false;
    if (!paths[0])
        return yaml_node_fail(from, error, "'from' names nothing to copy");

    for (char **path = paths; *path; path++)
        copy_request_add(copy, SOURCE_PATH, *path);
    g_autofree char *sources = g_strjoinv(" ", paths);
    const char *stage = yaml_node_get_text(node, "stage");
    g_autofree char *details = g_strdup_printf("%s%s%s to %s", sources, stage ? " of " : "",
                                               stage ?: "", copy->destination);
    operation_set_title(operation, "copy", details);
    return true;
}

static bool append_package(const char *text, void *packages, GError **error)
{
    if (strchr("<>=!~", *text)) {
        error_set(error, ERROR_USAGE, "'%s' is a version with no package", text);
        return error_hint(error, "quote a package whose range has a comma: \"numpy>=1.26,<2\"");
    }
    return recipe_append(text, packages, error);
}

static bool append_words(const char *text, void *list, GError **error)
{
    g_auto(GStrv) words = NULL;
    if (!g_shell_parse_argv(text, NULL, &words, NULL)) {
        error_set(error, ERROR_USAGE, "cannot split this text into words");
        return error_hint(error, "close its quotes, or write a list");
    }
    strv_extend(list, (const char *const *)words);
    return true;
}

/* A pasted command's first words are not packages, though an index may have some so called. */
static bool append_arguments(const char *text, void *packages, GError **error)
{
    g_autoptr(GRegex) command = g_regex_new(
        "^\\s*(sudo +)?((python[\\d.]* +-m +|uv +)?pip[\\d.]* +|apt(-get)? +)?install(\\s+|$)",
        G_REGEX_RAW, 0, NULL);
    g_autofree char *arguments = g_regex_replace_literal(command, text, -1, 0, "", 0, NULL);
    return !*arguments || append_words(arguments, packages, error);
}

/* A list, or a text that is split as a shell would. `append` takes the items of a list. */
static bool read_words(const YamlNode *node, TextReader append, GStrv *words, GError **error)
{
    return recipe_read_each(node, node && node->text ? append_words : append, words, error);
}

static bool parse_conda_line(const char *text, void *request, GError **error)
{
    return conda_request_parse(text, request, error);
}

static bool read_request(const YamlNode *node, InstallRequest *request, GError **error)
{
    bool conda = request->installer == &conda_installer, pip = request->installer == &pip_installer;
    if (conda && node->kind == YAML_TEXT)
        return recipe_read_one(node, parse_conda_line, request, error);
    if (node->kind == YAML_TEXT)
        return recipe_read_one(node, append_arguments, &request->packages, error);
    if (node->kind != YAML_MAP)
        return read_words(node, append_package, &request->packages, error);

    const char *const *keys = conda ? STRINGS("file", "packages", "channels", "prefix")
                              : pip ? STRINGS("file", "packages", "args")
                                    : STRINGS("packages");
    return yaml_node_expect_keys(node, keys, error) &&
           read_words(yaml_node_get(node, "packages"), append_package, &request->packages, error) &&
           read_words(yaml_node_get(node, "channels"), recipe_append, &request->channels, error) &&
           read_words(yaml_node_get(node, "args"), recipe_append, &request->args, error) &&
           recipe_read_text(yaml_node_get(node, "file"), &request->file, error) &&
           recipe_read_text(yaml_node_get(node, "prefix"), &request->prefix, error);
}

/* Catches, before any download, what is sure to fail. */
static bool check_package(const Installer *installer, const char *text, GError **error)
{
    g_auto(RPackage) package = { 0 };
    if (installer == &r_installer)
        return r_package_parse(text, &package, error);
    if ((installer == &conda_installer || installer == &pip_installer) &&
        g_regex_match_simple("^(?!-|ruamel)\\S*\\.(txt|ya?ml)$", text, 0, 0)) {
        error_set(error, ERROR_USAGE, "'%s' is a file, not a package", text);
        return error_hint(error, "write '%s: {file: %s}'", installer->name, text);
    }
    return true;
}

static bool read_install(const YamlNode *node, Operation *operation, GError **error)
{
    InstallRequest *request = &operation->install;
    const char *name = request->installer->name;
    if (!read_request(node, request, error))
        return false;
    if (!request->packages[0] && !request->file && !request->args[0])
        return yaml_node_fail(node, error, "'%s' names nothing to install", name);

    const YamlNode *list = yaml_node_get(node, "packages") ?: node;
    for (size_t i = 0; request->packages[i]; i++) {
        bool follows_option = i > 0 && *request->packages[i - 1] == '-';
        if (!follows_option && !check_package(request->installer, request->packages[i], error))
            return yaml_node_blame(yaml_node_get_item(list, i) ?: list, error);
    }

    g_autofree char *packages = g_strjoinv(" ", request->packages);
    g_autofree char *details = g_strjoin(" ", request->file ?: "", packages, NULL);
    operation_set_title(operation, name, details);
    return true;
}

static const struct StepKind {
    const char *key;
    OperationKind kind;
    bool (*read)(const YamlNode *node, Operation *operation, GError **error);
    const Installer *installer;
} step_kinds[] = {
    { "apt", OPERATION_INSTALL, read_install, &apt_installer },
    { "conda", OPERATION_INSTALL, read_install, &conda_installer },
    { "pip", OPERATION_INSTALL, read_install, &pip_installer },
    { "r", OPERATION_INSTALL, read_install, &r_installer },
    { "copy", OPERATION_COPY, read_copy },
    { "run", OPERATION_EXEC, read_run },
};

static const struct StepKind *find_step_kind(const YamlNode *step, GError **error)
{
    const struct StepKind *found = NULL;
    YAML_FOR_EACH (value, step) {
        for (size_t i = 0; i < G_N_ELEMENTS(step_kinds); i++) {
            if (!g_str_equal(value->key->text, step_kinds[i].key))
                continue;
            if (found) {
                yaml_node_fail(value->key, error, "this step has both '%s' and '%s'", found->key,
                               step_kinds[i].key);
                error_hint(error, "start each step with '- '");
                return NULL;
            }
            if (value->kind == YAML_NULL) {
                yaml_node_fail(value->key, error, "'%s' is empty", step_kinds[i].key);
                error_hint(error, "give it a value, indented further if it is on the next line");
                return NULL;
            }
            found = &step_kinds[i];
        }
    }
    if (!found) {
        yaml_node_fail(step, error, "this step has none of apt, conda, pip, r, copy and run");
        error_hint(error, "user, env, workdir and secrets go beside one of those, with no '- ' of "
                          "their own, or, but for secrets, at the top of the recipe");
    }
    return found;
}

static bool append_secret(const char *id, void *secrets, GError **error)
{
    if (!g_regex_match_simple("^\\w[\\w.-]*$", id, G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0)) {
        error_set(error, ERROR_USAGE, "a secret's ID has only letters, digits, '_', '.' and '-'");
        return error_hint(error, "list IDs here, and pass values with --secret id=ID,src=FILE");
    }
    return recipe_append(id, secrets, error);
}

bool recipe_read_step(const YamlNode *step, const Plan *plan, Stage *stage, GError **error)
{
    if (step->kind != YAML_MAP) {
        yaml_node_fail(step, error, "a step starts with one of apt, conda, pip, r, copy and run");
        return error_hint(error, "write, for example, '- run: make' or '- pip: [numpy]'");
    }
    const char *const *keys =
        STRINGS("apt", "conda", "pip", "r", "copy", "run", "user", "env", "workdir", "secrets");
    const struct StepKind *kind =
        yaml_node_expect_keys(step, keys, error) ? find_step_kind(step, error) : NULL;
    if (!kind)
        return false;

    Operation *operation = stage_add_operation(stage, kind->kind, recipe_position_of(step));
    if (kind->installer)
        operation->install.installer = kind->installer;
    return kind->read(yaml_node_get(step, kind->key), operation, error) &&
           find_origin(yaml_node_get(yaml_node_get(step, "copy"), "stage"), plan,
                       &operation->copy.from, error) &&
           recipe_read_text(yaml_node_get(step, "user"), &operation->user, error) &&
           recipe_read_text(yaml_node_get(step, "workdir"), &operation->workdir, error) &&
           recipe_read_pairs(yaml_node_get(step, "env"), &operation->env, error) &&
           recipe_read_each(yaml_node_get(step, "secrets"), append_secret, &operation->secrets,
                            error);
}
