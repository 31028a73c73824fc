#include "builder/check/snippet.h"

#include <string.h>

#include "image/config.h"
#include "support/text.h"

#define WORD_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "/._-+"

static bool is_made_of(const char *text, const char *characters)
{
    return *text && !text[strspn(text, characters)];
}

char *snippet_quote(const char *word)
{
    return is_made_of(word, WORD_CHARACTERS ":,=@") ? g_strdup(word) : g_shell_quote(word);
}

/* As JSON does it, which suits YAML and ENV too. */
static char *quote_as_string(const char *text)
{
    json_auto_t *string = json_text(text);
    g_autoptr(GBytes) bytes = json_to_bytes(string);
    return g_strndup(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
}

static char *quote_for_yaml(const char *text)
{
    return is_made_of(text, WORD_CHARACTERS "=") ? g_strdup(text) : quote_as_string(text);
}

static char *join_quoted(const char *const *words, char *(*quote)(const char *), const char *gap)
{
    g_autoptr(GPtrArray) quoted = text_array_new();
    for (; *words; words++)
        g_ptr_array_add(quoted, quote(*words));
    return text_array_join(quoted, gap);
}

static bool is_recipe(const BuildFile *file)
{
    if (file->syntax != SYNTAX_OF_HISTORY)
        return file->syntax == SYNTAX_RECIPE;
    const json_t *history = json_object_get(file->config, "history");
    const char *last =
        json_get_text(json_array_get(history, json_array_size(history) - 1), "created_by");
    return g_regex_match_simple("^((apt|conda|pip|r|copy|run|user) |any-uid$|bootstrap:)",
                                last ?: "", G_REGEX_RAW, 0);
}

static const InventoryFile *find_program(const BuildFile *file, const char *name)
{
    return inventory_find_program(file->inventory, config_get_env(file->config, "PATH"), name);
}

char *snippet_set_variable(const BuildFile *file, const char *name, const char *value)
{
    g_autofree char *quoted = quote_as_string(value);
    if (is_recipe(file))
        return g_strdup_printf("env: {%s: %s}", name, quoted);
    return g_strdup_printf("ENV %s=%s", name,
                           is_made_of(value, WORD_CHARACTERS ":,=@") ? value : quoted);
}

char *snippet_run(const BuildFile *file, const char *command)
{
    if (is_recipe(file)) {
        g_autofree char *quoted = quote_as_string(command);
        return g_strconcat("- run: ", is_made_of(command, WORD_CHARACTERS " ") ? command : quoted,
                           NULL);
    }
    const char *user = config_get_text(file->config, "User") ?: "";
    if (g_regex_match_simple("^(root|0|)(:|$)", user, G_REGEX_RAW, 0))
        return g_strconcat("RUN ", command, NULL);
    return g_strdup_printf("USER root\nRUN %s\nUSER %s", command, user);
}

static char *format_step(const char *installer, const char *const *packages)
{
    g_autofree char *list = join_quoted(packages, quote_for_yaml, ", ");
    return g_strdup_printf("- %s: [%s]", installer, list);
}

static bool has_environment(const BuildFile *file)
{
    return config_get_env(file->config, "VIRTUAL_ENV") ||
           config_get_env(file->config, "CONDA_PREFIX");
}

/* Distributions guard their own Python against pip. */
static const char *get_override(const BuildFile *file)
{
    const InventoryFile *pip = find_program(file, "pip");
    g_autoptr(GPtrArray) guards =
        inventory_glob(file->inventory, "/usr/lib*/python3*/EXTERNALLY-MANAGED");
    bool is_systems =
        !has_environment(file) &&
        (!pip || g_regex_match_simple("^/usr/(local/)?bin/", pip->path, G_REGEX_RAW, 0));
    return guards->len && is_systems ? " --break-system-packages" : "";
}

/* A recipe's pip step chooses PyTorch's variant by itself. */
static char *change_recipe(const BuildFile *file, const PipChange *change)
{
    GString *text = g_string_new(NULL);
    if (change->remove && *change->remove) {
        g_autofree char *names = join_quoted(change->remove, snippet_quote, " ");
        g_autofree char *command =
            g_strdup_printf("pip uninstall -y%s %s", get_override(file), names);
        g_autofree char *step = snippet_run(file, command);
        g_string_printf(text, "%s%s\n", find_program(file, "pip") ? "" : "- pip: [pip]\n", step);
    }
    g_autofree char *list = join_quoted(change->install, quote_for_yaml, ", ");
    g_string_append_printf(text,
                           change->reinstall ? "- pip: {packages: [%s], args: --force-reinstall}"
                                             : "- pip: [%s]",
                           list);
    return g_string_free(text, FALSE);
}

static char *change_dockerfile(const BuildFile *file, const PipChange *change)
{
    /* uv knows the addresses of PyTorch's indexes, and an environment that it made has no pip. */
    bool has_uv = find_program(file, "uv") != NULL;
    bool by_uv = change->torch_variant || (has_uv && !find_program(file, "pip"));
    const char *tool = by_uv ? "uv pip" : "pip";
    g_autofree char *flags = g_strconcat(by_uv && !has_environment(file) ? " --python python3" : "",
                                         get_override(file), NULL);
    g_autoptr(GString) command = g_string_new(NULL);
    if (by_uv && !has_uv)
        g_string_printf(command, "pip install%s uv && ", get_override(file));
    if (change->remove && *change->remove) {
        g_autofree char *names = join_quoted(change->remove, snippet_quote, " ");
        g_string_append_printf(command, "%s uninstall%s%s %s && ", tool, by_uv ? "" : " -y", flags,
                               names);
    }
    g_autofree char *list = join_quoted(change->install, snippet_quote, " ");
    g_string_append_printf(command, "%s install%s%s%s%s %s", tool, flags,
                           change->reinstall ? " --force-reinstall" : "",
                           change->torch_variant ? " --torch-backend=" : "",
                           change->torch_variant ?: "", list);
    return snippet_run(file, command->str);
}

char *snippet_pip(const BuildFile *file, const PipChange *change)
{
    return is_recipe(file) ? change_recipe(file, change) : change_dockerfile(file, change);
}

char *snippet_conda(const BuildFile *file, const char *const *specs, Version cuda)
{
    if (is_recipe(file))
        return format_step("conda", specs);
    const char *const *tool = STRINGS("conda", "mamba", "micromamba");
    while (*tool && !find_program(file, *tool))
        tool++;
    if (!*tool)
        return NULL;
    g_autofree char *list = join_quoted(specs, snippet_quote, " ");
    g_autofree char *command = g_strdup_printf(
        "%s%s%s%s install -y -c conda-forge %s", cuda.count ? "CONDA_OVERRIDE_CUDA=" : "",
        version_format(cuda).text, cuda.count ? " " : "", *tool, list);
    return snippet_run(file, command);
}

char *snippet_system(const BuildFile *file, const char *const *debs, const char *const *rpms)
{
    bool has_dnf = find_program(file, "dnf") != NULL;
    if (!has_dnf && !find_program(file, "apt-get"))
        return NULL;
    if (!has_dnf && is_recipe(file))
        return format_step("apt", debs);
    g_autofree char *list = join_quoted(has_dnf ? rpms : debs, snippet_quote, " ");
    g_autofree char *command =
        g_strconcat(has_dnf ? "dnf install -y "
                            : "apt-get update && apt-get install -y --no-install-recommends ",
                    list, NULL);
    return snippet_run(file, command);
}
