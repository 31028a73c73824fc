#include "builder/recipe/variables.h"

#include <string.h>

#include "support/text.h"

enum {
    DEEPEST_NESTING = 32,
    LONGEST_VALUE = 128 * 1024, /* the kernel's limit for one string */
    LARGEST_ENV = 2 << 20,      /* and its usual one for them all */
};

typedef struct {
    const char *next;
    GStrv env;
    int depth;
} Expansion;

static bool expand_until(Expansion *expansion, char end, GString *result, GError **error);

/* NULL if no name comes next. */
static const char *take_variable(Expansion *expansion)
{
    const char *start = expansion->next;
    if (!g_ascii_isalpha(*start) && *start != '_')
        return NULL;
    while (g_ascii_isalnum(*expansion->next) || *expansion->next == '_')
        expansion->next++;
    g_autofree char *name = g_strndup(start, (gsize)(expansion->next - start));
    return g_environ_getenv(expansion->env, name) ?: "";
}

static bool expand_braces(Expansion *expansion, GString *result, GError **error)
{
    const char *value = take_variable(expansion);
    bool fallback = g_str_has_prefix(expansion->next, ":-");
    bool alternative = g_str_has_prefix(expansion->next, ":+");
    g_autoptr(GString) word = g_string_new(NULL);
    if (value && (fallback || alternative) && expansion->depth++ < DEEPEST_NESTING) {
        expansion->next += 2;
        if (!expand_until(expansion, '}', word, error))
            return false;
        expansion->depth--;
    }
    if (!value || *expansion->next != '}')
        return error_set(error, ERROR_USAGE, "a '${' is not closed, or holds an unknown form");
    expansion->next++;
    g_string_append(result, (*value ? alternative : fallback) ? word->str : value);
    return true;
}

static bool expand_until(Expansion *expansion, char end, GString *result, GError **error)
{
    while (*expansion->next && *expansion->next != end) {
        char c = *expansion->next++;
        const char *value = c == '$' ? take_variable(expansion) : NULL;
        if (value) {
            g_string_append(result, value);
        } else if (c == '$' && *expansion->next == '{') {
            expansion->next++;
            if (!expand_braces(expansion, result, error))
                return false;
        } else {
            g_string_append_c(result,
                              c == '\\' && *expansion->next == '$' ? *expansion->next++ : c);
        }
        if (result->len > LONGEST_VALUE)
            return error_set(error, ERROR_USAGE, "it grows past %d bytes", LONGEST_VALUE);
    }
    return true;
}

char *variables_expand(const char *text, GStrv env, GError **error)
{
    g_autoptr(GString) result = g_string_new(NULL);
    if (expand_until(&(Expansion){ text, env }, '\0', result, error))
        return g_strdup(result->str);
    error_wrap(error, "cannot expand '%.200s'", text);
    error_hint(error, "write $NAME, ${NAME}, ${NAME:-DEFAULT} or ${NAME:+OTHER}, or \\$ for a '$'");
    return NULL;
}

bool variables_assign(GStrv *env, GStrv assignments, GError **error)
{
    for (size_t size = 0; assignments && *assignments; assignments++) {
        g_autofree char *expanded = variables_expand(*assignments, *env, error);
        if (!expanded)
            return false;
        size += strlen(expanded);
        if (size > LARGEST_ENV)
            return error_set(error, ERROR_USAGE, "the variables grow past the limit of %d MiB",
                             LARGEST_ENV >> 20);
        env_overlay(env, STRINGS(expanded));
    }
    return true;
}
