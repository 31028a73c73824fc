#include "builder/install/pip/requirements.h"

#include <stddef.h>
#include <string.h>

#include "builder/install/index_auth.h"
#include "builder/install/project.h"
#include "registry/url.h"
#include "support/root.h"
#include "support/size.h"
#include "support/text.h"

enum {
    DEEPEST_INCLUDE = 16,
    MOST_FILES = 1000,
    LARGEST_FILE = 16 * MIB,
    LONGEST_LINE = 256 * 1024, /* with its continuations: room for a few thousand hashes */
};

typedef struct {
    Requirements *into;
    const InstallContext *context;
    const char *start;  /* the folder that pip would run in */
    const char *folder; /* of the file being read, as a path in a PipRequirement, or its URL */
    unsigned depth;
    bool constraining;
    bool inheriting;
    PipRequirement *current; /* the one whose line the options are on, or NULL */
} Reader;

typedef struct Option Option;
struct Option {
    const char *name;
    const char *letter;
    bool has_value;
    bool (*apply)(Reader *reader, const Option *option, const char *value, GError **error);
    const char *for_uv; /* a flag or a variable */
    size_t flag;        /* the offset of a bool in Requirements */
};

static bool read_file(const Reader *outer, const char *path, bool constraining, GError **error);

static char *dup_path_from(const char *folder, const char *path)
{
    return *path == '/' || g_str_equal(folder, ".") ? g_strdup(path)
                                                    : g_build_filename(folder, path, NULL);
}

/* Replaces `*path` with its settled form. It is tried from `start`, then beside the file. */
static bool locate(const Reader *reader, char **path, GError **error)
{
    Inputs *inputs = reader->context->inputs;
    if (**path == '/')
        return true;
    const char *folder = requirement_place_is_url(reader->folder) ? reader->start : reader->folder;
    g_autofree char *beside = dup_path_from(folder, *path);
    g_autofree char *from_start = dup_path_from(reader->start, *path);
    char *found = *from_start == '/' ? NULL : inputs_resolve(inputs, from_start, NULL);
    if (!found && *beside == '/')
        found = g_steal_pointer(&beside);
    else if (found || (found = inputs_resolve(inputs, beside, error)))
        text_array_add_once(reader->into->paths, found);
    if (!found)
        return false;
    g_free(*path);
    *path = found;
    return true;
}

static bool add_requirement(Reader *reader, const char *text, GError **error)
{
    g_autoptr(PipRequirement) requirement = requirement_parse(text, error);
    if (!requirement || (requirement->path && !locate(reader, &requirement->path, error)))
        return false;
    reader->current = requirement;
    g_ptr_array_add(reader->constraining ? reader->into->constraints : reader->into->wanted,
                    g_steal_pointer(&requirement));
    return true;
}

/* Options */

#define OPTION_HANDLER(name)                                                                       \
    static bool name(G_GNUC_UNUSED Reader *reader, G_GNUC_UNUSED const Option *option,             \
                     G_GNUC_UNUSED const char *value, G_GNUC_UNUSED GError **error)

static PipIndexes *get_indexes(const Reader *reader)
{
    return reader->inheriting ? &reader->into->inherited : &reader->into->indexes;
}

OPTION_HANDLER(include)
{
    bool constraining = *option->letter == 'c';
    if (requirement_place_is_url(value))
        return read_file(reader, value, constraining, error);
    if (requirement_place_is_url(reader->folder)) {
        g_autofree char *url = url_resolve(reader->folder, value, error);
        return url && read_file(reader, url, constraining, error);
    }
    g_autofree char *written = requirement_place_to_path(value);
    g_autofree char *path = dup_path_from(reader->folder, written);
    return read_file(reader, path, constraining, error);
}

OPTION_HANDLER(add_editable)
{
    g_autofree char *place =
        strpbrk(value, "/:") ? g_strdup(value) : g_strconcat("./", value, NULL);
    if (!add_requirement(reader, place, error))
        return false;
    /* A checkout that only the image holds is not worth editing, and uv cannot make one. */
    reader->current->editable = reader->current->path != NULL;
    return true;
}

OPTION_HANDLER(set_index)
{
    text_assign(&get_indexes(reader)->main, value);
    return true;
}

OPTION_HANDLER(add_index)
{
    strv_append(&get_indexes(reader)->extra, value);
    return true;
}

OPTION_HANDLER(add_links)
{
    bool remote = requirement_place_is_url(value);
    g_autofree char *place = remote ? g_strdup(value) : requirement_place_to_path(value);
    if (!remote && !locate(reader, &place, error))
        return false;
    if (*place == '/' && reader->context->sandbox.rootfs)
        inputs_note_image_path(reader->context->inputs, reader->context->sandbox.rootfs, place);
    strv_append(&get_indexes(reader)->find_links, place);
    return true;
}

OPTION_HANDLER(add_hash)
{
    if (!reader->current)
        return error_set(error, ERROR_USAGE, "--hash follows no requirement; is a '\\' missing?");
    if (!g_regex_match_simple("^sha256:[0-9a-fA-F]{64}$", value, G_REGEX_RAW, 0))
        return error_set(error, ERROR_USAGE, "'%s' is not sha256: and 64 hex digits", value);
    g_autofree char *hex = g_ascii_strdown(value + strlen("sha256:"), -1);
    strv_append(&reader->current->hashes, hex);
    reader->into->require_hashes |= !reader->constraining;
    return true;
}

OPTION_HANDLER(add_build_setting)
{
    const char *package = reader->current ? reader->current->name : NULL;
    g_autofree char *flag = package
                                ? g_strdup_printf("--config-settings-package=%s:%s", package, value)
                                : g_strdup_printf("--config-setting=%s", value);
    strv_append(&reader->into->uv_flags, flag);
    return true;
}

OPTION_HANDLER(add_build_constraint)
{
    g_autofree char *path = g_strdup(value);
    if (!locate(reader, &path, error))
        return false;
    g_autofree char *flag = g_strconcat("--build-constraints=", path, NULL);
    strv_append(&reader->into->uv_flags, flag);
    return true;
}

OPTION_HANDLER(pass_flag)
{
    g_auto(GStrv) items = g_strsplit(value ?: " ", ",", 0);
    for (char **item = items; *item; item++) {
        g_autofree char *flag = g_strconcat(option->for_uv, g_strstrip(*item), NULL);
        strv_append(&reader->into->uv_flags, flag);
    }
    return true;
}

OPTION_HANDLER(pass_variable)
{
    Requirements *into = reader->into;
    into->uv_env = g_environ_setenv(into->uv_env, option->for_uv, value, !reader->inheriting);
    return true;
}

OPTION_HANDLER(set_flag)
{
    G_STRUCT_MEMBER(bool, reader->into, option->flag) = true;
    return true;
}

OPTION_HANDLER(refuse_other_place)
{
    if (reader->inheriting)
        return true;
    error_set(error, ERROR_USAGE, "--%s would install outside the image's environment",
              option->name);
    return error_hint(error, "remove it, or call pip from a 'run' step");
}

#define FLAG(member) set_flag, .flag = offsetof(Requirements, member)

static const Option options[] = {
    { "requirement", "r", true, include },
    { "constraint", "c", true, include },
    { "build-constraint", NULL, true, add_build_constraint },
    { "editable", "e", true, add_editable },
    { "index-url", "i", true, set_index },
    { "extra-index-url", NULL, true, add_index },
    { "find-links", "f", true, add_links },
    { "hash", NULL, true, add_hash },
    { "config-settings", "C", true, add_build_setting },
    { "trusted-host", NULL, true, pass_flag, "--allow-insecure-host=" },
    { "no-binary", NULL, true, pass_flag, "--no-binary=" },
    { "only-binary", NULL, true, pass_flag, "--only-binary=" },
    { "pre", NULL, false, pass_flag, "--prerelease=allow" },
    { "no-build-isolation", NULL, false, pass_flag, "--no-build-isolation" },
    { "no-build-isolation-package", NULL, true, pass_flag, "--no-build-isolation-package=" },
    { "timeout", NULL, true, pass_variable, "UV_HTTP_TIMEOUT" },
    { "default-timeout", NULL, true, pass_variable, "UV_HTTP_TIMEOUT" },
    { "retries", NULL, true, pass_variable, "UV_HTTP_RETRIES" },
    { "proxy", NULL, true, pass_variable, "ALL_PROXY" },
    { "client-cert", NULL, true, pass_variable, "SSL_CLIENT_CERT" },
    { "no-index", NULL, false, FLAG(no_index) },
    { "no-deps", NULL, false, FLAG(no_deps) },
    { "no-dependencies", NULL, false, FLAG(no_deps) },
    { "no-compile", NULL, false, FLAG(no_compile) },
    { "prefer-binary", NULL, false, FLAG(prefer_binary) },
    { "require-hashes", NULL, false, FLAG(require_hashes) },
    { "upgrade", "U", false, FLAG(upgrade) },
    { "force-reinstall", NULL, false, FLAG(reinstall) },
    { "ignore-installed", "I", false, FLAG(reinstall) },
    { "user", NULL, false, refuse_other_place },
    { "target", "t", true, refuse_other_place },
    { "prefix", NULL, true, refuse_other_place },
    { "root", NULL, true, refuse_other_place },
    /* These ask for what happens anyway, or concern only pip's own workings. */
    { "break-system-packages" },
    { "cache-dir", NULL, true },
    { "compile" },
    { "disable-pip-version-check" },
    { "exists-action", NULL, true },
    { "no-cache" },
    { "no-cache-dir" },
    { "no-input" },
    { "no-warn-conflicts" },
    { "no-warn-script-location" },
    { "progress-bar", NULL, true },
    { "quiet", "q" },
    { "root-user-action", NULL, true },
    { "upgrade-strategy", NULL, true },
    { "use-deprecated", NULL, true },
    { "use-feature", NULL, true },
    { "use-pep517" },
    { "verbose", "v" },
    { NULL },
};

/* `word` starts with a dash. Points `*value` at a value in the same word, else at NULL. */
static const Option *find_option(const char *word, const char **value)
{
    bool is_long = word[1] == '-';
    size_t length = is_long ? strcspn(word, "= ") : strnlen(word, 2);
    g_autofree char *name = g_strndup(word + 1 + is_long, length - 1 - is_long);
    *value = word[length] ? word + length + (is_long || word[length] == '=') : NULL;
    for (const Option *option = options; option->name; option++) {
        if (g_strcmp0(is_long ? option->name : option->letter, name) == 0)
            return option;
    }
    return NULL;
}

static bool refuse_option(const char *word, GError **error)
{
    g_auto(GStrv) names = NULL;
    for (const Option *option = options; option->name; option++)
        strv_append(&names, option->name);
    g_autofree char *typed = g_strndup(word, strcspn(word, "= "));
    const char *nearest = text_nearest(typed + strspn(typed, "-"), (const char *const *)names);
    error_set(error, ERROR_USAGE, "'%s' is not a pip option that cukiln knows", typed);
    return nearest ? error_hint(error, "did you mean '--%s'?", nearest)
                   : error_hint(error, "remove it, or call pip from a 'run' step");
}

/* Applies the option at `*words`, and leaves that at the last word used. */
static bool read_option(Reader *reader, char ***words, GError **error)
{
    const char *value;
    const Option *option = find_option(**words, &value);
    /* "-qU" is "-q -U". */
    while (option && !option->has_value && value && (**words)[1] != '-') {
        if (option->apply && !option->apply(reader, option, NULL, error))
            return false;
        memmove(**words + 1, value, strlen(value) + 1);
        option = find_option(**words, &value);
    }
    if (!option)
        return refuse_option(**words, error);
    if (option->has_value && !value && (*words)[1])
        value = *++*words;
    if (option->has_value && (!value || !*value))
        return error_set(error, ERROR_USAGE, "--%s needs a value", option->name);
    return !option->apply || option->apply(reader, option, option->has_value ? value : NULL, error);
}

/* Lines and files */

static gboolean expand_variable(const GMatchInfo *match, GString *result, void *reader)
{
    const Sandbox *sandbox = &((const Reader *)reader)->context->sandbox;
    g_autofree char *whole = g_match_info_fetch(match, 0), *name = g_match_info_fetch(match, 1);
    g_auto(GStrv) secrets = index_auth_dup_env(sandbox);
    const char *value = g_environ_getenv((GStrv)sandbox->env, name);
    g_string_append(result, value && !g_environ_getenv(secrets, name) ? value : whole);
    return FALSE;
}

static char *dup_expanded(Reader *reader, const char *text)
{
    if (!strstr(text, "${"))
        return g_strdup(text);
    g_autoptr(GRegex) variable = g_regex_new("\\$\\{(\\w+)\\}", G_REGEX_RAW, 0, NULL);
    return g_regex_replace_eval(variable, text, -1, 0, 0, expand_variable, reader, NULL);
}

/* Where `mark` starts a word, else the end of the line. */
static char *find_word_starting(char *line, char mark)
{
    char *place = line;
    while (*place && !(*place == mark && (place == line || g_ascii_isspace(place[-1]))))
        place++;
    return place;
}

/* A line is a requirement, options, or the one and then the other. */
static bool read_line(Reader *reader, const char *written, GError **error)
{
    if (strlen(written) > LONGEST_LINE)
        return error_set(error, ERROR_USAGE, "the line is longer than the limit of %s",
                         size_format(LONGEST_LINE).text);
    g_autofree char *line = dup_expanded(reader, written);
    *find_word_starting(line, '#') = '\0';
    const char *rest = find_word_starting(g_strstrip(line), '-');
    g_autofree char *subject = g_strndup(line, rest - line);
    reader->current = NULL;
    if (*subject && !add_requirement(reader, subject, error))
        return false;

    g_auto(GStrv) words = NULL;
    if (*rest && !g_shell_parse_argv(rest, NULL, &words, NULL))
        return error_set(error, ERROR_USAGE, "a quotation mark is not closed");
    for (char **word = words; word && *word; word++) {
        if (**word != '-') {
            g_autofree char *shown = url_without_credentials(*word);
            error_set(error, ERROR_USAGE, "'%s' follows an option that does not take it", shown);
            return error_hint(error, "give each requirement a line of its own");
        }
        if (!read_option(reader, &word, error))
            return false;
    }
    return true;
}

static bool read_lines(Reader *reader, const char *path, const char *text, GError **error)
{
    g_auto(GStrv) lines = text_split_lines(text);
    for (guint i = 0; lines[i];) {
        guint number = i + 1;
        g_autoptr(GString) joined = g_string_new(NULL);
        for (bool continues = true; continues && lines[i]; i++) {
            *find_word_starting(lines[i], '#') = '\0';
            continues = g_str_has_suffix(g_strchomp(lines[i]), "\\");
            g_string_append_len(joined, lines[i], (gssize)strlen(lines[i]) - continues);
        }
        if (!read_line(reader, joined->str, error))
            return error_wrap(error, "%s:%u", path, number);
    }
    return true;
}

static char *read_from_context(const Reader *reader, const char *path, GError **error)
{
    Inputs *inputs = reader->context->inputs;
    g_autofree char *found = inputs_resolve(inputs, path, error);
    char *text = found ? g_strdup(inputs_read_file(inputs, found, LARGEST_FILE, error)) : NULL;
    if (text)
        json_object_set_new_nocheck(reader->into->files, found,
                                    json_string(inputs_digest_text(text).text));
    return text;
}

static char *read_text(const Reader *reader, const char *path, GError **error)
{
    const InstallContext *context = reader->context;
    if (requirement_place_is_url(path))
        return g_strdup(
            inputs_read_url(context->inputs, &context->sandbox, path, LARGEST_FILE, error));
    char *text = *path == '/'
                     ? inputs_read_image_file(context->inputs, context->sandbox.rootfs, path, error)
                     : read_from_context(reader, path, error);
    if (!text && *path == '/')
        error_hint(error,
                   "an absolute path is one in the image; paths in the context are relative");
    if (!text)
        error_recode(error, ERROR_USAGE);
    return text;
}

static bool read_file(const Reader *outer, const char *path, bool constraining, GError **error)
{
    /* The rest of an address may hold a token. */
    bool is_remote = requirement_place_is_url(path);
    g_autofree char *without_query = g_strndup(path, strcspn(path, "?#"));
    const char *name = is_remote ? root_get_leaf(without_query) : path;
    const Rootfs *rootfs = outer->context->sandbox.rootfs;
    if (*path == '/' && !rootfs)
        return true;
    if (outer->depth == DEEPEST_INCLUDE)
        return error_set(error, ERROR_USAGE,
                         "'%s' includes itself, or lies more than %d files deep", name,
                         DEEPEST_INCLUDE);
    if (++outer->into->files_read > MOST_FILES)
        return error_set(error, ERROR_USAGE, "files are included more than %d times", MOST_FILES);
    g_autofree char *text = read_text(outer, path, error);
    if (!text)
        return false;

    g_autofree char *folder = is_remote ? g_strdup(path) : g_path_get_dirname(path);
    Reader reader = *outer;
    reader.folder = folder;
    reader.depth++;
    reader.constraining = constraining;
    return read_lines(&reader, name, text, error);
}

/* A list in a recipe holds whole lines, the words of a command line, or both. */
static bool read_list(Reader *reader, GStrv list, GError **error)
{
    g_auto(GStrv) items = g_new0(char *, g_strv_length(list) + 1);
    for (guint i = 0; list[i]; i++)
        items[i] = dup_expanded(reader, list[i]);
    for (char **item = items; *item; item++) {
        bool one_word = **item == '-' && !strchr(*item, ' ');
        reader->current = NULL;
        if (!(one_word ? read_option(reader, &item, error) : read_line(reader, *item, error)))
            return false;
    }
    return true;
}

Requirements *requirements_read(const InstallRequest *request, const InstallContext *context,
                                GError **error)
{
    g_autoptr(Requirements) requirements = g_new0(Requirements, 1);
    requirements->wanted = g_ptr_array_new_with_free_func((GDestroyNotify)requirement_free);
    requirements->constraints = g_ptr_array_new_with_free_func((GDestroyNotify)requirement_free);
    requirements->files = json_object();
    requirements->paths = text_array_new();

    const char *start = request->folder ?: ".";
    Reader reader = { .into = requirements, .context = context, .start = start, .folder = start };
    bool has_list = request->file && !project_format_of(request->file);
    if ((has_list && !read_file(&reader, request->file, false, error)) ||
        !read_list(&reader, request->packages, error) || !read_list(&reader, request->args, error))
        return NULL;
    return g_steal_pointer(&requirements);
}

bool requirements_inherit(Requirements *requirements, const InstallContext *context,
                          const char *name, const char *value, GError **error)
{
    Reader reader = {
        .into = requirements, .context = context, .start = "/", .folder = "/", .inheriting = true
    };
    g_autofree char *word = g_strconcat("--", name, NULL);
    const char *attached;
    const Option *option = find_option(word, &attached);
    if (!option || !option->apply)
        return true;
    if (!option->has_value &&
        !g_regex_match_simple("^(1|y|yes|t|true|on)$", value, G_REGEX_CASELESS, 0))
        return true;
    return option->apply(&reader, option, option->has_value ? value : NULL, error) ||
           error_wrap(error, "pip's setting '%s'", name);
}

static void indexes_clear(PipIndexes *indexes)
{
    g_free(indexes->main);
    g_strfreev(indexes->extra);
    g_strfreev(indexes->find_links);
}

void requirements_free(Requirements *requirements)
{
    if (!requirements)
        return;
    g_ptr_array_unref(requirements->wanted);
    g_ptr_array_unref(requirements->constraints);
    g_strfreev(requirements->indispensable);
    g_strfreev(requirements->uv_flags);
    g_strfreev(requirements->uv_env);
    indexes_clear(&requirements->indexes);
    indexes_clear(&requirements->inherited);
    json_decref(requirements->files);
    g_ptr_array_unref(requirements->paths);
    g_free(requirements);
}

PipRequirement *requirements_find(const GPtrArray *list, const char *name)
{
    for (guint i = 0; i < list->len; i++) {
        PipRequirement *requirement = list->pdata[i];
        if (g_strcmp0(requirement->name, name) == 0)
            return requirement;
    }
    return NULL;
}
