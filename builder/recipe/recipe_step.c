/* One item of a recipe's `steps`. */
#include <string.h>

#include "builder/install/project.h"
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
static bool append_arguments(const char *text, GStrv *packages, GError **error)
{
    g_autofree char *arguments = text_replace(
        text,
        "^\\s*(sudo +)?((python[\\d.]* +-m +|uv +)?pip[\\d.]* +|apt(-get)? +)?install(\\s+|$)", "");
    return !*arguments || append_words(arguments, packages, error);
}

/* A list, or a text that is split as a shell would. `append` takes the items of a list. */
static bool read_words(const YamlNode *node, TextReader append, GStrv *words, GError **error)
{
    return recipe_read_each(node, node && node->text ? append_words : append, words, error);
}

static bool parse_line(const char *text, void *context, GError **error)
{
    InstallRequest *request = context;
    return request->installer->parse_line ? request->installer->parse_line(text, request, error)
                                          : append_arguments(text, &request->packages, error);
}

static bool append_name(const char *text, void *names, GError **error)
{
    if (text_matches(text, "^\\w[\\w.-]*\\z"))
        return recipe_append(text, names, error);
    error_set(error, ERROR_USAGE, "'%s' is not a name", text);
    return error_hint(error, "write a list of names, as in [gpu, serve]");
}

static bool set_project(const char *text, void *project, GError **error)
{
    bool is_off = text_matches(text, "(?i)^(false|no|off)\\z");
    if (!is_off && (*text != '/' || !text[1])) {
        error_set(error, ERROR_USAGE, "'project' is neither a folder in the image nor false");
        return error_hint(error, "write, for example, 'project: " PROJECT_HOME "'");
    }
    text_assign(project, is_off ? "false" : text);
    return true;
}

static bool read_request(const YamlNode *node, InstallRequest *request, GError **error)
{
    if (node->kind == YAML_TEXT)
        return recipe_read_one(node, parse_line, request, error);
    if (node->kind != YAML_MAP)
        return read_words(node, append_package, &request->packages, error);
    return yaml_node_expect_keys(node, request->installer->keys, error) &&
           read_words(yaml_node_get(node, "packages"), append_package, &request->packages, error) &&
           read_words(yaml_node_get(node, "channels"), recipe_append, &request->channels, error) &&
           read_words(yaml_node_get(node, "args"), recipe_append, &request->args, error) &&
           recipe_read_text(yaml_node_get(node, "file"), &request->file, error) &&
           read_words(yaml_node_get(node, "extras"), append_name, &request->extras, error) &&
           read_words(yaml_node_get(node, "groups"), append_name, &request->groups, error) &&
           recipe_read_text(yaml_node_get(node, "environment"), &request->environment, error) &&
           recipe_read_one(yaml_node_get(node, "project"), set_project, &request->project, error) &&
           recipe_read_text(yaml_node_get(node, "prefix"), &request->prefix, error);
}

static bool check_package(const Installer *installer, const char *text, GError **error)
{
    const Installer *reader = project_get_tool(project_format_of(text))->installer;
    if (reader ||
        (installer->file_form && g_regex_match_simple(installer->file_form, text, 0, 0))) {
        error_set(error, ERROR_USAGE, "'%s' is a file, not a package", text);
        return error_hint(error, "write '%s: {file: %s}'", (reader ?: installer)->name, text);
    }
    return !installer->check_package || installer->check_package(text, error);
}

static bool read_install(const YamlNode *node, Operation *operation, GError **error)
{
    InstallRequest *request = &operation->install;
    const char *name = request->installer->name;
    if (!read_request(node, request, error))
        return false;
    if (!request->packages[0] && !request->file && !request->args[0])
        return yaml_node_fail(node, error, "'%s' names nothing to install", name);
    if (!project_check_request(request, error))
        return yaml_node_blame(node, error);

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

/* The value under the one key that says what the step does. */
static const YamlNode *find_action(const YamlNode *step, GError **error)
{
    g_auto(GStrv) keys = NULL;
    for (const Installer *const *installer = installers; *installer; installer++)
        strv_append(&keys, (*installer)->name);
    g_autofree char *names = g_strjoinv(", ", keys);
    if (step->kind != YAML_MAP) {
        yaml_node_fail(step, error, "a step starts with one of %s, model, copy and run", names);
        error_hint(error, "write, for example, '- run: make' or '- pip: [numpy]'");
        return NULL;
    }
    const char *const *settings = STRINGS("user", "env", "workdir", "secrets");
    strv_extend(&keys, STRINGS("model", "copy", "run"));
    strv_extend(&keys, settings);
    if (!yaml_node_expect_keys(step, (const char *const *)keys, error))
        return NULL;

    const YamlNode *found = NULL;
    YAML_FOR_EACH (value, step) {
        const char *key = value->key->text;
        if (g_strv_contains(settings, key))
            continue;
        if (found) {
            yaml_node_fail(value->key, error, "this step has both '%s' and '%s'", found->key->text,
                           key);
            error_hint(error, "start each step with '- '");
            return NULL;
        }
        if (value->kind == YAML_NULL) {
            yaml_node_fail(value->key, error, "'%s' is empty", key);
            error_hint(error, "give it a value, indented further if it is on the next line");
            return NULL;
        }
        found = value;
    }
    if (!found) {
        yaml_node_fail(step, error, "this step has none of %s, model, copy and run", names);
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

static bool add_project(Stage *stage, const Operation *needs)
{
    if (needs->kind != OPERATION_INSTALL ||
        (!project_format_of(needs->install.file) && !needs->install.project))
        return true;
    Operation *operation = stage_add_operation(stage, OPERATION_PROJECT, needs->position);
    operation->project = &needs->install;
    operation->user = g_strdup(needs->user);
    strv_extend(&operation->env, (const char *const *)needs->env);
    strv_extend(&operation->secrets, (const char *const *)needs->secrets);
    operation_set_title(operation, "the project of", needs->install.file);
    return true;
}

bool recipe_read_step(const YamlNode *step, const Plan *plan, Stage *stage, GError **error)
{
    const YamlNode *action = find_action(step, error);
    if (!action)
        return false;
    const Installer *const *installer = installers;
    while (*installer && !g_str_equal((*installer)->name, action->key->text))
        installer++;
    bool is_copy = g_str_equal(action->key->text, "copy");
    bool is_model = g_str_equal(action->key->text, "model");
    if (is_model && yaml_node_get(step, "user"))
        return yaml_node_fail(
            yaml_node_get(step, "user"), error,
            "a model takes no 'user': its files are root's, and all may read them");
    OperationKind kind = *installer ? OPERATION_INSTALL
                         : is_copy  ? OPERATION_COPY
                         : is_model ? OPERATION_MODEL
                                    : OPERATION_EXEC;
    Operation *operation = stage_add_operation(stage, kind, recipe_position_of(step));
    if (*installer)
        operation->install.installer = *installer;
    return (*installer ? read_install
            : is_copy  ? read_copy
            : is_model ? recipe_read_model
                       : read_run)(action, operation, error) &&
           find_origin(yaml_node_get(yaml_node_get(step, "copy"), "stage"), plan,
                       &operation->copy.from, error) &&
           recipe_read_text(yaml_node_get(step, "user"), &operation->user, error) &&
           recipe_read_text(yaml_node_get(step, "workdir"), &operation->workdir, error) &&
           recipe_read_pairs(yaml_node_get(step, "env"), &operation->env, error) &&
           recipe_read_each(yaml_node_get(step, "secrets"), append_secret, &operation->secrets,
                            error) &&
           add_project(stage, operation);
}
