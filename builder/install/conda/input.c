#include "builder/install/conda/input.h"

#include <string.h>

#include "builder/install/conda/spec.h"
#include "builder/install/index_auth.h"
#include "support/text.h"
#include "support/yaml_node.h"

static void add_channel(CondaInput *input, const char *channel)
{
    if (g_str_equal(channel, "nodefaults"))
        input->only_these_channels = true;
    else
        strv_append(&input->channels, channel);
}

static bool add_spec(CondaInput *input, const char *spec, GError **error)
{
    if (!g_utf8_validate(spec, -1, NULL)) {
        error_set(error, ERROR_USAGE, "this is not UTF-8 text");
        return error_hint(error, "save the file as UTF-8");
    }
    if (conda_spec_is_url(spec)) {
        json_auto_t *pin = conda_url_to_pin(spec, error);
        return pin && conda_pin_check(pin_of(pin), error) &&
               json_array_append(input->urls, pin) == 0;
    }
    g_autofree char *name = conda_spec_dup_name(spec);
    if (!g_regex_match_simple("^\\w[\\w.+-]*\\z", name, G_REGEX_RAW, 0) || strchr(spec, '\n')) {
        g_autofree char *shown = url_without_credentials(spec);
        error_set(error, ERROR_USAGE, "'%s' is not a conda package", shown);
        return error_hint(error, "write one package for each item, as in numpy, 'numpy<2' or "
                                 "conda-forge::pytorch=2.5.*=cuda*");
    }
    strv_append(&input->specs, spec);
    return true;
}

static bool read_pip_section(CondaInput *input, const YamlNode *section, GError **error)
{
    if (section->kind == YAML_NULL || yaml_node_read_texts(section, &input->pip, error))
        return true;
    return error_hint(error, "list pip's requirements under '- pip:', and quote any that has ': '");
}

static bool read_dependency(CondaInput *input, const YamlNode *item, GError **error)
{
    if (item->kind == YAML_NULL)
        return true;
    if (item->kind != YAML_MAP)
        return yaml_node_expect(item, YAML_TEXT, error) &&
               (add_spec(input, item->text, error) || yaml_node_blame(item, error));

    const char *const *keys = STRINGS("pip", "sel(linux)", "sel(unix)", "sel(osx)", "sel(win)");
    if (!yaml_node_expect_keys(item, keys, error))
        return false;
    YAML_FOR_EACH (value, item) {
        const char *key = value->key->text;
        if (g_str_equal(key, "pip") && !read_pip_section(input, value, error))
            return false;
        if (g_strv_contains(STRINGS("sel(linux)", "sel(unix)"), key) &&
            !read_dependency(input, value, error))
            return false;
    }
    return true;
}

static bool read_variables(CondaInput *input, const YamlNode *variables, GError **error)
{
    if (!yaml_node_expect(variables, YAML_MAP, error))
        return false;
    YAML_FOR_EACH (value, variables) {
        if (value->kind != YAML_NULL && !yaml_node_expect(value, YAML_TEXT, error))
            return false;
        if (!*value->key->text || strchr(value->key->text, '='))
            return yaml_node_fail(value->key, error, "'%s' cannot name a variable",
                                  value->key->text);
        input->variables = g_environ_setenv(input->variables, value->key->text,
                                            value->kind == YAML_TEXT ? value->text : "", TRUE);
    }
    return true;
}

/* Tools add keys of their own, such as "platforms", so only a near miss is a mistake. */
static bool refuse_misspelt_keys(const YamlNode *root, GError **error)
{
    const char *const *keys = STRINGS("channels", "dependencies", "variables");
    YAML_FOR_EACH (value, root) {
        const char *key = value->key->text, *nearest = text_nearest(key, keys);
        if (nearest && !yaml_node_get(root, nearest) && !g_str_equal(key, nearest)) {
            yaml_node_fail(value->key, error, "unknown key '%s'", key);
            return error_hint(error, "did you mean '%s'?", nearest);
        }
    }
    return true;
}

static bool read_environment(CondaInput *input, const char *path, const char *text, GError **error)
{
    g_autoptr(YamlNode) root = yaml_node_parse(path, text, strlen(text), error);
    if (!root || (root->kind == YAML_MAP && !refuse_misspelt_keys(root, error)))
        return false;
    const YamlNode *dependencies = yaml_node_get(root, "dependencies");
    if (!dependencies) {
        yaml_node_fail(root, error, "an environment file needs a list of 'dependencies'");
        return error_hint(error, "if it is conda-lock's, end its name with -lock.yml");
    }

    g_auto(GStrv) channels = NULL;
    if (!yaml_node_read_texts(yaml_node_get(root, "channels"), &channels, error) ||
        !yaml_node_expect(dependencies, YAML_LIST, error))
        return false;
    for (char **channel = channels; channel && *channel; channel++)
        add_channel(input, *channel);
    YAML_FOR_EACH (item, dependencies) {
        if (!read_dependency(input, item, error))
            return false;
    }
    input->name = g_strdup(yaml_node_get_text(root, "prefix") ?: yaml_node_get_text(root, "name"));
    return read_variables(input, yaml_node_get(root, "variables"), error);
}

static bool read_list(CondaInput *input, const char *path, const char *text, GError **error)
{
    g_auto(GStrv) lines = text_split_lines(text);
    for (int i = 0; lines[i]; i++) {
        char *line = g_strdelimit(lines[i], "\t", ' '), *comment = strstr(line, " #");
        if (comment)
            *comment = '\0';
        g_strstrip(line);
        if (!*line || *line == '#' || g_ascii_strcasecmp(line, "@EXPLICIT") == 0)
            continue;
        if (!add_spec(input, line, error))
            return error_wrap(error, "%s:%d", path, i + 1);
    }
    return true;
}

static bool read_lock(CondaInput *input, const InstallRequest *request, GError **error)
{
    if (!conda_lock_read(input->lock, input->target, request->environment, request->groups,
                         &input->locked, error))
        return false;
    json_array_extend(input->urls, input->locked.conda);
    return true;
}

static bool read_file(CondaInput *input, Inputs *inputs, const InstallRequest *request,
                      GError **error)
{
    const char *file = request->file;
    ProjectFormat format = project_format_of(file);
    g_autofree char *inside = inputs_resolve(inputs, file, error);
    uint64_t limit = format ? PROJECT_MOST_BYTES : YAML_MOST_BYTES;
    const char *text = inside ? inputs_read_file(inputs, inside, limit, error) : NULL;
    if (!text)
        return error_recode(error, ERROR_USAGE);
    g_autofree char *path = inputs_dup_shown_path(inputs, inside);
    if (format && !(input->lock = conda_lock_parse(path, text, error)))
        return false;
    /* `conda env export` may have written an environment under a lock's name. */
    if ((input->format = conda_lock_get_format(input->lock))) {
        input->lock_path = g_steal_pointer(&inside);
        return read_lock(input, request, error) || error_recode(error, ERROR_USAGE);
    }
    if (format == PROJECT_PIXI) {
        yaml_node_fail(input->lock, error, "this lacks pixi's 'version' and 'environments'");
        return error_hint(error, "run 'pixi lock'");
    }
    bool yaml = g_regex_match_simple("\\.ya?ml$", file, G_REGEX_CASELESS | G_REGEX_RAW, 0);
    return (yaml ? read_environment : read_list)(input, path, text, error) ||
           error_recode(error, ERROR_USAGE);
}

static bool read_input(CondaInput *input, const InstallRequest *request, Inputs *inputs,
                       GError **error)
{
    input->only_these_channels =
        g_strv_contains((const char *const *)request->args, "--override-channels");
    for (char **channel = request->channels; *channel; channel++)
        add_channel(input, *channel);
    if (request->file && !read_file(input, inputs, request, error))
        return false;
    for (char **spec = request->packages; *spec; spec++) {
        if (!add_spec(input, *spec, error))
            return false;
    }
    pins_sort(input->urls);

    if (json_array_size(input->urls) && *input->specs) {
        error_set(error, ERROR_USAGE, "'%s' needs solving, but the step also lists packages by URL",
                  input->specs[0]);
        return error_hint(error, "put the URLs in a step of their own");
    }
    if (json_array_size(input->urls))
        return true;
    if (*input->pip && !conda_specs_name((const char *const *)input->specs, "pip"))
        strv_append(&input->specs, "pip");
    return *input->specs || error_set(error, ERROR_USAGE, "the step names no conda package");
}

static CondaInput *conda_input_new(void)
{
    CondaInput *input = g_new0(CondaInput, 1);
    strv_extend(&input->specs, NULL);
    strv_extend(&input->channels, NULL);
    strv_extend(&input->pip, NULL);
    strv_extend(&input->variables, NULL);
    input->urls = json_array();
    return input;
}

CondaInput *conda_input_parse_environment(const char *path, const char *text, GError **error)
{
    g_autoptr(CondaInput) input = conda_input_new();
    return read_environment(input, path, text, error) ? g_steal_pointer(&input) : NULL;
}

CondaInput *conda_input_read(const InstallRequest *request, const Target *target, Inputs *inputs,
                             GError **error)
{
    g_autoptr(CondaInput) input = conda_input_new();
    input->target = target;
    return read_input(input, request, inputs, error) ? g_steal_pointer(&input) : NULL;
}

void conda_input_free(CondaInput *input)
{
    if (!input)
        return;
    g_strfreev(input->specs);
    g_strfreev(input->channels);
    json_decref(input->urls);
    g_strfreev(input->pip);
    g_strfreev(input->variables);
    g_free(input->name);
    g_free(input->lock_path);
    yaml_node_free(input->lock);
    locked_environment_clear(&input->locked);
    g_free(input);
}

/* Options that reach the solver, through InstallRequest.args. */
static const char *const solver_switches[] = {
    "--override-channels",
    "--strict-channel-priority",
    "--no-channel-priority",
    "--no-deps",
    "--freeze-installed",
    "--no-pin",
    NULL,
};
static const char *const needless_switches[] = {
    "-y", "--yes", "-q", "--quiet", "-yq", "-qy", NULL,
};
static const char *const valued_options[] = {
    "-c", "--channel", "-n", "--name", "-p", "--prefix", "-f", "--file", NULL,
};

static bool refuse_option(const char *option, GError **error)
{
    g_auto(GStrv) known = g_strdupv((GStrv)valued_options);
    strv_extend(&known, solver_switches);
    const char *nearest = text_nearest(option, (const char *const *)known);
    g_autofree char *all = g_strjoinv(" ", known);
    error_set(error, ERROR_USAGE, "a conda step has no option '%s'", option);
    if (nearest && strlen(option) > 2)
        return error_hint(error, "did you mean '%s'?", nearest);
    return error_hint(error, "it takes %s", all);
}

static bool set_once(char **slot, const char *option, const char *value, GError **error)
{
    if (*slot)
        return error_set(error, ERROR_USAGE, "'%s %s' conflicts with the earlier '%s'", option,
                         value, *slot);
    *slot = g_strdup(value);
    return true;
}

static bool set_option(InstallRequest *request, const char *option, const char *value,
                       GError **error)
{
    if (!value || !*value || *value == '-')
        return error_set(error, ERROR_USAGE, "'%s' needs a value", option);
    switch (option[strspn(option, "-")]) {
    case 'c':
        strv_append(&request->channels, value);
        return true;
    case 'f':
        return set_once(&request->file, option, value, error);
    default:
        return set_once(&request->prefix, option, value, error);
    }
}

/* Reads "-c NAME", "-cNAME", "--channel NAME" or "--channel=NAME", and steps over the value. */
static bool read_option(InstallRequest *request, char ***cursor, GError **error)
{
    const char *word = **cursor;
    if (g_strv_contains(needless_switches, word))
        return true;
    if (g_strv_contains(solver_switches, word)) {
        strv_append(&request->args, word);
        return true;
    }
    g_autofree char *option = g_strndup(word, word[1] == '-' ? strcspn(word, "=") : 2);
    if (!g_strv_contains(valued_options, option))
        return refuse_option(option, error);
    const char *value = word + strlen(option);
    if (*value)
        return set_option(request, option, value + (*value == '='), error);
    return set_option(request, option, *++*cursor, error);
}

bool conda_request_parse(const char *text, InstallRequest *request, GError **error)
{
    strv_extend(&request->packages, NULL);
    strv_extend(&request->channels, NULL);
    strv_extend(&request->args, NULL);

    g_auto(GStrv) words = NULL;
    if (!g_shell_parse_argv(text, NULL, &words, NULL))
        return error_set(error, ERROR_USAGE, "conda's arguments are empty or lack a closing quote");

    char **word = words;
    if (g_strv_contains(STRINGS("conda", "mamba", "micromamba"), word[0]) &&
        g_strcmp0(word[1], "install") == 0)
        word += 2;
    else if (g_str_equal(word[0], "install"))
        word++;
    for (; *word; word++) {
        if (g_strv_contains(STRINGS("&&", "||", ";", "|"), *word)) {
            error_set(error, ERROR_USAGE, "a conda step is not a shell command, yet has '%s'",
                      *word);
            return error_hint(error, "put other commands in a 'run' step");
        }
        if (**word != '-')
            strv_append(&request->packages, *word);
        else if (!read_option(request, &word, error))
            return false;
    }
    return true;
}
