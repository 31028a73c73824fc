#include "builder/recipe/dockerfile_syntax.h"

#include <string.h>

#include "support/json.h"
#include "support/text.h"

#define COPY_FLAGS "chown chmod link exclude"

enum {
    MOST_INSTRUCTIONS = 10000
};

static const struct {
    const char *keyword, *flags;
} grammar[] = {
    { "ADD", COPY_FLAGS " checksum keep-git-dir unpack" },
    { "ARG", "" },
    { "CMD", "" },
    { "COPY", COPY_FLAGS " from parents" },
    { "ENTRYPOINT", "" },
    { "ENV", "" },
    { "EXPOSE", "" },
    { "FROM", "platform" },
    { "HEALTHCHECK", "interval timeout start-period start-interval retries" },
    { "LABEL", "" },
    { "MAINTAINER", "" },
    { "ONBUILD", "" },
    { "RUN", "mount network security device" },
    { "SHELL", "" },
    { "STOPSIGNAL", "" },
    { "USER", "" },
    { "VOLUME", "" },
    { "WORKDIR", "" },
};

typedef struct {
    GStrv lines;
    int next;  /* index of the line to read */
    int start; /* number of the line to blame */
    char escape;
} Parser;

static void heredoc_free(Heredoc *heredoc)
{
    g_free(heredoc->marker);
    g_free(heredoc->name);
    g_free(heredoc->body);
    g_free(heredoc);
}

static void instruction_free(Instruction *instruction)
{
    g_free(instruction->keyword);
    g_free(instruction->text);
    g_strfreev(instruction->flags);
    g_ptr_array_unref(instruction->heredocs);
    g_free(instruction);
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, DOCKERFILE_BLANKS);
}

/* Returns the end of the word at `text`. `plain`, unless NULL, receives it without its quoting. */
static const char *scan_word(const char *text, char escape, GString *plain)
{
    for (char quote = 0; *text && (quote || !g_ascii_isspace(*text)); text++) {
        if (quote ? *text == quote : *text == '"' || *text == '\'') {
            quote = (char)(quote ? 0 : *text);
            continue;
        }
        text += *text == escape && quote != '\'' && text[1];
        if (plain)
            g_string_append_c(plain, *text);
    }
    return text;
}

GStrv dockerfile_split_words(const char *text, char escape)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    while (*(text = skip_blanks(text))) {
        const char *end = scan_word(text, escape, NULL);
        g_autofree char *word = g_strndup(text, (gsize)(end - text));
        g_strv_builder_add(words, word);
        text = end;
    }
    return g_strv_builder_end(words);
}

GStrv dockerfile_split_blanks(const char *text)
{
    static const char blanks[] = DOCKERFILE_BLANKS "\n"; /* a variable may hold a line end */
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    while (*(text += strspn(text, blanks))) {
        g_autofree char *word = g_strndup(text, strcspn(text, blanks));
        g_strv_builder_add(words, word);
        text += strlen(word);
    }
    return g_strv_builder_end(words);
}

bool dockerfile_read_list(const char *text, GStrv *list, GError **error)
{
    json_auto_t *array = *text == '[' ? json_parse(text, strlen(text), NULL) : NULL;
    if (!array)
        return true;
    *list = json_to_strv(array);
    return g_strv_length(*list) == json_array_size(array) ||
           error_set(error, ERROR_USAGE, "a list in brackets can hold only quoted strings");
}

const char *instruction_flag_value(const char *flag, const char *name)
{
    size_t length = strcspn(flag, "=");
    bool matches = length == strlen(name) && g_ascii_strncasecmp(flag, name, length) == 0;
    return matches ? flag + length + (flag[length] == '=') : NULL;
}

const char *instruction_get_flag(const Instruction *instruction, const char *name)
{
    const char *value = NULL;
    for (char **flag = instruction->flags; *flag; flag++)
        value = instruction_flag_value(*flag, name) ?: value;
    return value;
}

char *instruction_append_heredocs(const Instruction *instruction, const char *head)
{
    GString *text = g_string_new(head);
    for (guint i = 0; i < instruction->heredocs->len; i++) {
        const Heredoc *heredoc = instruction->heredocs->pdata[i];
        g_string_append_printf(text, "\n%s%s", heredoc->body, heredoc->name);
    }
    return g_string_free(text, FALSE);
}

char *heredoc_dup_content(const Heredoc *heredoc)
{
    return heredoc->strips_tabs ? text_replace(heredoc->body, "(^|(?<=\n))\t+", "")
                                : g_strdup(heredoc->body);
}

static bool apply_directive(Parser *parser, const char *name, const char *value, GError **error)
{
    if (g_ascii_strcasecmp(name, "escape") == 0) {
        parser->escape = *value;
        return g_strv_contains(STRINGS("\\", "`"), value) ||
               error_set(error, ERROR_USAGE, "'escape' is \\ or `, not '%s'", value);
    }
    if (g_ascii_strcasecmp(name, "syntax") != 0 ||
        g_regex_match_simple("(^|/)docker/dockerfile(-upstream)?($|[:@])", value, G_REGEX_RAW, 0))
        return true;
    error_set(error, ERROR_USAGE, "the frontend '%s' is not supported", value);
    return error_hint(error,
                      "only docker/dockerfile is; remove this line if the file needs no more");
}

static bool read_directives(Parser *parser, GError **error)
{
    g_autoptr(GRegex) form = g_regex_new("^\\s*#\\s*(syntax|escape|check)\\s*=\\s*(.+?)\\s*$",
                                         G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    while (parser->lines[parser->next]) {
        g_autoptr(GMatchInfo) match = NULL;
        if (!g_regex_match(form, parser->lines[parser->next], 0, &match))
            break;
        parser->start = ++parser->next;
        g_auto(GStrv) parts = g_match_info_fetch_all(match);
        if (!apply_directive(parser, parts[1], parts[2], error))
            return false;
    }
    return true;
}

/* Joins the lines of the next instruction. Empty at the end of the file. */
static char *read_logical_line(Parser *parser)
{
    GString *joined = g_string_new(NULL);
    for (bool begun = false; parser->lines[parser->next];) {
        char *line = parser->lines[parser->next++];
        if (!*skip_blanks(line) || *skip_blanks(line) == '#')
            continue;
        parser->start = begun ? parser->start : parser->next;
        begun = true;
        size_t length = strlen(g_strchomp(line));
        bool continues = line[length - 1] == parser->escape &&
                         (length == 1 || line[length - 2] != parser->escape);
        g_string_append_len(joined, line, (gssize)(length - continues));
        if (!continues)
            break;
    }
    return g_strstrip(g_string_free(joined, FALSE));
}

static bool refuse_word(const char *kind, const char *prefix, const char *word, GStrv known,
                        GError **error)
{
    error_set(error, ERROR_USAGE, "unknown %s '%s%.60s'", kind, prefix, word);
    const char *nearest = text_nearest(word, (const char *const *)known);
    return nearest && error_hint(error, "did you mean '%s%s'?", prefix, nearest);
}

static const char *find_flags(const char *keyword, GError **error)
{
    g_auto(GStrv) known = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(grammar); i++) {
        if (g_str_equal(keyword, grammar[i].keyword))
            return grammar[i].flags;
        strv_append(&known, grammar[i].keyword);
    }
    refuse_word("instruction", "", keyword, known, error);
    error_hint(error, "a line that continues must end with \\; a recipe's name must end in .yaml");
    return NULL;
}

static bool read_flags(Instruction *instruction, char escape, GError **error)
{
    const char *names = find_flags(instruction->keyword, error);
    if (!names)
        return false;
    g_auto(GStrv) known = g_strsplit(names, " ", -1);
    while (g_str_has_prefix(instruction->rest, "--")) {
        g_autoptr(GString) flag = g_string_new(NULL);
        instruction->rest = skip_blanks(scan_word(instruction->rest + 2, escape, flag));
        if (!flag->len)
            break;
        g_autofree char *name = g_strndup(flag->str, strcspn(flag->str, "="));
        if (!g_strv_contains((const char *const *)known, name))
            return refuse_word("flag", "--", name, known, error);
        if (!strchr(flag->str, '=') &&
            !g_strv_contains(STRINGS("link", "parents", "keep-git-dir", "unpack"), name))
            return error_set(error, ERROR_USAGE, "write '--%s=VALUE', with no space", name);
        if (instruction_get_flag(instruction, name) &&
            !g_strv_contains(STRINGS("mount", "exclude", "device"), name))
            return error_set(error, ERROR_USAGE, "'--%s' is given twice", name);
        strv_append(&instruction->flags, flag->str);
    }
    return true;
}

static bool read_heredoc_body(Parser *parser, Heredoc *heredoc, GError **error)
{
    g_autoptr(GString) body = g_string_new(NULL);
    while (parser->lines[parser->next]) {
        const char *line = parser->lines[parser->next++];
        if (g_str_equal(line + (heredoc->strips_tabs ? strspn(line, "\t") : 0), heredoc->name)) {
            heredoc->body = g_strdup(body->str);
            return true;
        }
        g_string_append_printf(body, "%s\n", line);
    }
    error_set(error, ERROR_USAGE, "the heredoc '%s' never ends", heredoc->name);
    return error_hint(error, "end it with a line that holds only %s", heredoc->name);
}

static bool read_heredocs(Parser *parser, Instruction *instruction, GError **error)
{
    g_auto(GStrv) words = dockerfile_split_words(instruction->rest, '\\');
    for (char **word = words; *word; word++) {
        const char *arrows = *word + strspn(*word, "0123456789");
        if (!g_str_has_prefix(arrows, "<<"))
            continue;
        bool strips_tabs = arrows[2] == '-';
        const char *name = arrows[2] ? arrows + 2 + strips_tabs : word[1];
        if (!name || !*name || strchr(name, '<'))
            continue;
        GString *plain = g_string_new(NULL);
        scan_word(name, '\\', plain);
        Heredoc *heredoc = g_new0(Heredoc, 1);
        *heredoc = (Heredoc){ .marker = g_strjoin(" ", *word, arrows[2] ? NULL : name, NULL),
                              .name = g_string_free(plain, FALSE),
                              .body = NULL,
                              .strips_tabs = strips_tabs,
                              .is_quoted = strpbrk(name, "'\"") != NULL };
        g_ptr_array_add(instruction->heredocs, heredoc);
        if (!read_heredoc_body(parser, heredoc, error))
            return false;
    }
    return true;
}

static bool read_instruction(Parser *parser, const char *line, GPtrArray *instructions,
                             GError **error)
{
    size_t length = strcspn(line, DOCKERFILE_BLANKS);
    Instruction *instruction = g_new0(Instruction, 1);
    *instruction = (Instruction){
        .line = parser->start,
        .keyword = g_ascii_strup(line, (gssize)length),
        .text = g_strdup(skip_blanks(line + length)),
        .flags = g_new0(char *, 1),
        .heredocs = g_ptr_array_new_with_free_func((GDestroyNotify)heredoc_free),
    };
    instruction->rest = instruction->text;
    g_ptr_array_add(instructions, instruction);
    if (!read_flags(instruction, parser->escape, error))
        return false;
    if (!*instruction->rest && !g_strv_contains(STRINGS("CMD", "ENTRYPOINT"), instruction->keyword))
        return error_set(error, ERROR_USAGE, "%s needs an argument", instruction->keyword);
    return !g_regex_match_simple("^(ONBUILD\\s+)?(RUN|COPY|ADD)\\s.*<<", line,
                                 G_REGEX_CASELESS | G_REGEX_RAW, 0) ||
           read_heredocs(parser, instruction, error);
}

static bool read_instructions(Parser *parser, GPtrArray *instructions, GError **error)
{
    for (;;) {
        g_autofree char *line = read_logical_line(parser);
        if (!*line)
            return true;
        if (instructions->len == MOST_INSTRUCTIONS)
            return error_set(error, ERROR_USAGE, "there are more than %d instructions",
                             MOST_INSTRUCTIONS);
        if (!read_instruction(parser, line, instructions, error))
            return false;
    }
}

GPtrArray *dockerfile_parse(const char *text, const char *name, char *escape, GError **error)
{
    g_auto(GStrv) lines = text_split_lines(text);
    Parser parser = { lines, .escape = '\\' };
    g_autoptr(GPtrArray) instructions =
        g_ptr_array_new_with_free_func((GDestroyNotify)instruction_free);
    if (!read_directives(&parser, error) || !read_instructions(&parser, instructions, error)) {
        error_wrap(error, "%s:%d", name, parser.start);
        error_locate(error, NULL, parser.start);
        return NULL;
    }
    *escape = parser.escape;
    return g_steal_pointer(&instructions);
}
