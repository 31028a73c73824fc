#include "builder/recipe/dockerfile_expand.h"

#include <string.h>

enum {
    DEEPEST_NESTING = 32,
    LONGEST_RESULT = 4 << 20,
    MOST_GROWTH = 128 << 20,
};

typedef struct {
    Expander *expander;
    const char *next;
    int depth;
    bool in_pattern; /* escapes stay, to tell a star from a wildcard */
} Cursor;

static bool expand_up_to(Cursor *cursor, char end, GString *result, GError **error);

bool growth_add(size_t *growth, size_t bytes, GError **error)
{
    *growth += bytes;
    if (*growth <= MOST_GROWTH)
        return true;
    error_set(error, ERROR_USAGE, "the file's variables and settings grow past the limit of %d MiB",
              MOST_GROWTH >> 20);
    return error_hint(error, "a value counts again for each later instruction; keep long ones in "
                             "files");
}

static bool take(Cursor *cursor, char wanted)
{
    bool found = *cursor->next == wanted;
    cursor->next += found;
    return found;
}

/* The shell's own parameters, such as $1 and $@, are names too, and never set. */
static char *take_name(Cursor *cursor)
{
    const char *start = cursor->next;
    if (g_ascii_isdigit(*start)) {
        cursor->next += strspn(start, "0123456789");
    } else if (*start && strchr("@*#?-$!", *start)) {
        cursor->next++;
    } else {
        while (g_ascii_isalnum(*cursor->next) || *cursor->next == '_')
            cursor->next++;
    }
    return g_strndup(start, (gsize)(cursor->next - start));
}

static const char *look_up(const Cursor *cursor, const char *name)
{
    const char *value = g_environ_getenv(cursor->expander->variables, name);
    cursor->expander->met_unset |= !value;
    return value;
}

static char *take_operand(Cursor *cursor, char end, bool is_pattern, GError **error)
{
    Cursor inner = { .expander = cursor->expander,
                     .next = cursor->next,
                     .depth = cursor->depth + 1,
                     .in_pattern = is_pattern };
    g_autoptr(GString) operand = g_string_new(NULL);
    if (inner.depth > DEEPEST_NESTING) {
        error_set(error, ERROR_USAGE, "it nests deeper than %d", DEEPEST_NESTING);
        return NULL;
    }
    if (!expand_up_to(&inner, end, operand, error))
        return NULL;
    cursor->next = inner.next;
    return g_strdup(operand->str);
}

static GRegex *compile_pattern(const char *head, const char *pattern, const char *star,
                               const char *tail)
{
    g_autoptr(GString) regex = g_string_new(head);
    for (const char *c = pattern; *c; c++) {
        if (*c == '*' || *c == '?') {
            g_string_append(regex, *c == '*' ? star : ".");
            continue;
        }
        c += *c == '\\' && c[1];
        g_string_append_printf(regex, "\\x%02x", (guchar)*c);
    }
    return g_regex_new(g_string_append(regex, tail)->str, G_REGEX_RAW | G_REGEX_DOTALL, 0, NULL);
}

/* Stops early, and leaves it to expand_dollar() to refuse the result. */
static gboolean append_replacement(G_GNUC_UNUSED const GMatchInfo *match, GString *result,
                                   void *replacement)
{
    return g_string_append(result, replacement)->len > LONGEST_RESULT;
}

/* ${NAME#PREFIX}, ${NAME%SUFFIX} and ${NAME/OLD/NEW}, each also with its sign doubled. */
static char *edit_value(Cursor *cursor, char sign, const char *value, GError **error)
{
    bool doubled = take(cursor, sign);
    g_autofree char *pattern = take_operand(cursor, sign == '/' ? '/' : '}', true, error);
    g_autofree char *replacement = !pattern      ? NULL
                                   : sign == '/' ? take_operand(cursor, '}', false, error)
                                                 : g_strdup("");
    if (!replacement)
        return NULL;
    const char *head = sign == '#'   ? "^"
                       : sign == '%' ? (doubled ? "^.*?\\K" : "^.*\\K")
                                     : (doubled ? "" : "^.*?\\K");
    g_autoptr(GRegex) regex = compile_pattern(head, pattern, sign == '#' && !doubled ? ".*?" : ".*",
                                              sign == '%' ? "\\z" : "");
    char *edited =
        regex ? g_regex_replace_eval(regex, value, -1, 0, 0, append_replacement, replacement, NULL)
              : NULL;
    if (!edited)
        error_set(error, ERROR_USAGE, "its pattern is too long, or has too many stars");
    return edited;
}

/* ${NAME-DEFAULT}, ${NAME+OTHER} and ${NAME?MESSAGE}. */
static char *choose_value(Cursor *cursor, char sign, const char *name, const char *value,
                          GError **error)
{
    g_autofree char *operand = take_operand(cursor, '}', false, error);
    if (!operand)
        return NULL;
    if (sign == '?' && !value) {
        error_set(error, ERROR_USAGE, "%s: %s", name, *operand ? operand : "it needs a value");
        error_hint(error, "pass --build-arg %s=VALUE", name);
        return NULL;
    }
    return g_strdup(sign == '+' ? (value ? operand : "") : value ?: operand);
}

static char *expand_braces(Cursor *cursor, GError **error)
{
    g_autofree char *name = take_name(cursor);
    const char *value = look_up(cursor, name);
    bool empty_is_unset = take(cursor, ':');
    char sign = *cursor->next;
    if (!*name || !sign || !strchr(empty_is_unset ? "-+?" : "}-+?#%/", sign)) {
        error_set(error, ERROR_USAGE, "a '${' is not closed, or holds an unknown form");
        error_hint(error, "a name may be followed by :- :+ :? - + ? # ## %% %%%% / or //");
        return NULL;
    }
    cursor->next++;
    if (sign == '}')
        return g_strdup(value ?: "");
    if (strchr("#%/", sign))
        return edit_value(cursor, sign, value ?: "", error);
    return choose_value(cursor, sign, name, value && !*value && empty_is_unset ? NULL : value,
                        error);
}

static bool expand_dollar(Cursor *cursor, GString *result, GError **error)
{
    bool braced = take(cursor, '{');
    g_autofree char *text = braced ? expand_braces(cursor, error) : take_name(cursor);
    if (!text)
        return false;
    const char *value = braced ? text : *text ? look_up(cursor, text) ?: "" : "$";
    if (g_string_append(result, value)->len > LONGEST_RESULT)
        return error_set(error, ERROR_USAGE, "it grows past the limit of %d MiB",
                         LONGEST_RESULT >> 20);
    return growth_add(cursor->expander->growth, strlen(value), error);
}

static bool expand_quoted(Cursor *cursor, char quote, GString *result, GError **error)
{
    char escape = cursor->expander->escape;
    while (!take(cursor, quote)) {
        if (!*cursor->next)
            return error_set(error, ERROR_USAGE, "a %c is not closed", quote);
        char c = *cursor->next++, following = *cursor->next;
        if (quote == '"' && c == '$') {
            if (!expand_dollar(cursor, result, error))
                return false;
        } else if (quote == '"' && c == escape &&
                   (following == '"' || following == '$' || following == escape)) {
            g_string_append_c(result, *cursor->next++);
        } else {
            g_string_append_c(result, c);
        }
    }
    return true;
}

static bool expand_up_to(Cursor *cursor, char end, GString *result, GError **error)
{
    while (*cursor->next && *cursor->next != end) {
        char c = *cursor->next++;
        if (c == '$') {
            if (!expand_dollar(cursor, result, error))
                return false;
        } else if ((c == '"' || c == '\'') && !cursor->expander->keeps_quotes) {
            if (!expand_quoted(cursor, c, result, error))
                return false;
        } else if (c != cursor->expander->escape) {
            g_string_append_c(result, c);
        } else if (*cursor->next) {
            g_string_append(result, cursor->in_pattern ? "\\" : "");
            g_string_append_c(result, *cursor->next++);
        }
    }
    return !end || take(cursor, end) || error_set(error, ERROR_USAGE, "a '${' lacks its '%c'", end);
}

char *expander_expand(Expander *expander, const char *word, GError **error)
{
    g_autoptr(GString) result = g_string_new(NULL);
    if (expand_up_to(&(Cursor){ expander, word }, '\0', result, error))
        return g_strdup(result->str);
    error_wrap(error, "cannot expand '%.200s'", word);
    return NULL;
}
