#include "builder/store/ignore.h"

#include <fnmatch.h>

#include "support/text.h"

typedef struct {
    GStrv components;
    bool exception;
} Pattern;

struct IgnoreList {
    GArray *patterns;
};

static void pattern_clear(void *item)
{
    g_strfreev(((Pattern *)item)->components);
}

IgnoreList *ignore_list_parse(const char *text, const char *name, GError **error)
{
    g_autoptr(IgnoreList) list = g_new0(IgnoreList, 1);
    list->patterns = g_array_new(FALSE, FALSE, sizeof(Pattern));
    g_array_set_clear_func(list->patterns, pattern_clear);
    g_auto(GStrv) lines = text_split_lines(text);
    for (int i = 0; lines[i]; i++) {
        char *line = lines[i];
        if (*line == '#' || !*g_strstrip(line))
            continue;
        Pattern pattern = { .exception = *line == '!' };
        line = g_strchug(line + pattern.exception);
        if (!*line) {
            error_set(error, ERROR_USAGE, "%s:%d: '!' needs a pattern after it", name, i + 1);
            return NULL;
        }
        g_autofree char *absolute = g_build_path("/", "/", line, NULL);
        g_autofree char *clean = g_canonicalize_filename(absolute, NULL);
        pattern.components = g_strsplit(clean + 1, "/", -1);
        if (*pattern.components)
            g_array_append_val(list->patterns, pattern);
        else
            pattern_clear(&pattern);
    }
    return g_steal_pointer(&list);
}

void ignore_list_free(IgnoreList *list)
{
    if (list)
        g_array_unref(list->patterns);
    g_free(list);
}

/* With `open_ended`, also if something below the path could match. */
static bool matches(char **pattern, char **path, bool open_ended)
{
    /* Only the latest stars need be tried again, since what follows them matches at its earliest.
     */
    char **stars = NULL, **retry = NULL;
    while (*pattern && *path) {
        /* Two stars stand for any number of folders, whether alone or leading a name. */
        if (g_str_has_prefix(*pattern, "**")) {
            stars = pattern;
            retry = path + 1;
        }
        if (g_str_equal(*pattern, "**")) {
            pattern++;
        } else if (fnmatch(*pattern, *path, 0) == 0) {
            pattern++;
            path++;
        } else if (stars) {
            pattern = stars;
            path = retry;
        } else {
            return false;
        }
    }
    return !*pattern || open_ended;
}

static const Pattern *last_match(const IgnoreList *list, const char *path, bool look_below)
{
    g_auto(GStrv) components = g_strsplit(path, "/", -1);
    for (guint i = list->patterns->len; i > 0; i--) {
        const Pattern *pattern = &g_array_index(list->patterns, Pattern, i - 1);
        if (matches(pattern->components, components, look_below && pattern->exception))
            return pattern;
    }
    return NULL;
}

bool ignore_list_excludes(const IgnoreList *list, const char *path)
{
    const Pattern *pattern = last_match(list, path, false);
    return pattern && !pattern->exception;
}

bool ignore_list_may_readmit(const IgnoreList *list, const char *directory)
{
    const Pattern *pattern = last_match(list, directory, true);
    return pattern && pattern->exception;
}

char *ignore_line_for(const char *path)
{
    GString *line = g_string_new(*path == '#' || *path == '!' ? "/" : "");
    for (; *path; path++)
        g_string_append_printf(line, "%s%c", strchr("*?[\\", *path) ? "\\" : "", *path);
    return g_string_free(line, FALSE);
}
