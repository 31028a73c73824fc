#include "support/text.h"

#include <string.h>

void text_assign(char **slot, const char *value)
{
    char *copy = g_strdup(value);
    g_free(*slot);
    *slot = copy;
}

char *text_replace(const char *text, const char *pattern, const char *replacement)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    return g_regex_replace(regex, text, -1, 0, replacement, 0, NULL);
}

bool text_matches(const char *text, const char *pattern)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW, 0);
}

char *text_capture(const char *text, const char *pattern)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    return g_regex_match(regex, text, 0, &match) ? g_match_info_fetch(match, 1) : NULL;
}

GStrv text_capture_all(const char *text, const char *pattern)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    g_autoptr(GStrvBuilder) groups = g_strv_builder_new();
    for (g_regex_match(regex, text, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *group = g_match_info_fetch(match, 1);
        g_strv_builder_add(groups, group);
    }
    return g_strv_builder_end(groups);
}

char *text_make_printable(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *clean = g_string_new(NULL);
    for (const char *c = valid; *c; c = g_utf8_next_char(c)) {
        gunichar letter = g_utf8_get_char(c);
        bool ends_line = g_unichar_break_type(letter) == G_UNICODE_BREAK_MANDATORY;
        g_string_append_unichar(clean, g_unichar_isprint(letter) && !ends_line ? letter : '?');
    }
    return g_string_free(clean, FALSE);
}

GPtrArray *text_array_new(void)
{
    return g_ptr_array_new_with_free_func(g_free);
}

void text_array_add_once(GPtrArray *strings, const char *value)
{
    if (!g_ptr_array_find_with_equal_func(strings, value, g_str_equal, NULL))
        g_ptr_array_add(strings, g_strdup(value));
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void text_array_sort(GPtrArray *strings)
{
    g_ptr_array_sort(strings, compare_strings);
}

char *text_array_join(const GPtrArray *strings, const char *separator)
{
    GString *joined = g_string_new(NULL);
    for (guint i = 0; i < strings->len; i++)
        g_string_append_printf(joined, "%s%s", i ? separator : "", (char *)strings->pdata[i]);
    return g_string_free(joined, FALSE);
}

void strv_append(GStrv *list, const char *value)
{
    strv_extend(list, STRINGS(value));
}

void strv_extend(GStrv *list, const char *const *values)
{
    guint length = *list ? g_strv_length(*list) : 0;
    guint added = values ? g_strv_length((GStrv)values) : 0;
    *list = g_renew(char *, *list, length + added + 1);
    for (guint i = 0; i < added; i++)
        (*list)[length + i] = g_strdup(values[i]);
    (*list)[length + added] = NULL;
}

void env_overlay(GStrv *env, const char *const *settings)
{
    for (; settings && *settings; settings++) {
        g_auto(GStrv) parts = g_strsplit(*settings, "=", 2);
        if (parts[0] && parts[1])
            *env = g_environ_setenv(*env, parts[0], parts[1], TRUE);
    }
}

/* Edits needed to turn one word into the other; swapping two neighbours counts as one. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t rows = strlen(a) + 1, columns = strlen(b) + 1;
    g_autofree size_t *cost = g_new0(size_t, rows * columns);
    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < columns; j++) {
            size_t *cell = &cost[i * columns + j];
            if (!i || !j) {
                *cell = i + j;
                continue;
            }
            *cell = MIN(cell[-1], *(cell - columns)) + 1;
            *cell = MIN(*cell, *(cell - columns - 1) + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                *cell = MIN(*cell, *(cell - 2 * columns - 2) + 1);
        }
    }
    return cost[rows * columns - 1];
}

const char *text_nearest(const char *word, const char *const *candidates)
{
    enum {
        LONGEST_WORD = 256
    };
    g_autofree char *typed = g_ascii_strdown(word, (gssize)strnlen(word, LONGEST_WORD));
    size_t best = strlen(typed) / 3 + 2;
    const char *nearest = NULL;
    for (; *candidates; candidates++) {
        g_autofree char *candidate = g_ascii_strdown(*candidates, -1);
        size_t distance = edit_distance(typed, candidate);
        if (distance < best && distance < MAX(strlen(typed), strlen(candidate))) {
            best = distance;
            nearest = *candidates;
        }
    }
    return nearest;
}

const char *text_skip_byte_order_mark(const char *text)
{
    static const char mark[] = "\xef\xbb\xbf";
    return g_str_has_prefix(text, mark) ? text + strlen(mark) : text;
}

/* NULL if a character is cut, malformed or NUL. Unlike iconv, this needs no module of the host. */
static char *convert_utf16(const guint8 *bytes, size_t length, bool big_endian)
{
    glong count = (glong)(length / 2), converted;
    g_autofree gunichar2 *units = g_new0(gunichar2, count + 1);
    for (glong i = 0; i < count; i++, bytes += 2)
        units[i] = (gunichar2)(bytes[!big_endian] << 8 | bytes[big_endian]);
    g_autofree char *text = g_utf16_to_utf8(units, count, &converted, NULL, NULL);
    return text && (size_t)converted * 2 == length ? g_steal_pointer(&text) : NULL;
}

char *text_decode(GBytes *content, const char *name, GError **error)
{
    gsize length;
    const guint8 *bytes = g_bytes_get_data(content, &length) ?: "";
    unsigned mark = length < 2 ? 0 : bytes[0] << 8 | bytes[1];
    g_autofree char *text = NULL;
    if (mark == 0xfeff || mark == 0xfffe)
        text = convert_utf16(bytes, length, mark == 0xfeff);
    else if (!memchr(bytes, '\0', length))
        text = g_strndup((const char *)bytes, length);
    if (text)
        return g_strdup(text_skip_byte_order_mark(text));
    error_set(error, ERROR_USAGE, "'%s' is neither UTF-8 nor UTF-16 with a byte order mark", name);
    error_hint(error, "save it as UTF-8");
    return NULL;
}

void text_drop_line_ends(char *text)
{
    for (size_t length = strlen(text); length && strchr("\r\n", text[length - 1]);)
        text[--length] = '\0';
}

GStrv text_split_lines(const char *text)
{
    text = text_skip_byte_order_mark(text);
    g_autoptr(GStrvBuilder) lines = g_strv_builder_new();
    while (*text) {
        size_t length = strcspn(text, "\r\n");
        g_autofree char *line = g_strndup(text, length);
        g_strv_builder_add(lines, line);
        text += length;
        text += *text == '\r';
        text += *text == '\n';
    }
    return g_strv_builder_end(lines);
}
