/* Small things that GLib's string functions lack. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "support/error.h"

/* A NULL-terminated list of borrowed strings, alive until the end of the enclosing block. */
#define STRINGS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* In a printf-like function, the formatted text. Owned. */
#define TEXT_FROM_VARARGS(format)                                                                  \
    ({                                                                                             \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        char *formatted = g_strdup_vprintf(format, arguments);                                     \
        va_end(arguments);                                                                         \
        formatted;                                                                                 \
    })

/* Replaces the owned string in `*slot` with a copy of `value`, which may be NULL. */
void text_assign(char **slot, const char *value);

/* Replaces each match of a pattern in the bytes of `text`. \1 in `replacement` is a group. */
char *text_replace(const char *text, const char *pattern, const char *replacement);

/* These three also work on bytes. The last two give the pattern's first group. */
bool text_matches(const char *text, const char *pattern);
/* NULL if nothing matches. */
char *text_capture(const char *text, const char *pattern);
GStrv text_capture_all(const char *text, const char *pattern);
/* A copy that is one line of valid UTF-8, and cannot steer a terminal. */
char *text_make_printable(const char *text);

/*
 * A file's content as a string, with no byte order mark. UTF-16 that has one becomes UTF-8, and
 * other bytes stay as they are. NUL is refused. `name` serves error messages.
 */
char *text_decode(GBytes *content, const char *name, GError **error);
const char *text_skip_byte_order_mark(const char *text);
/* Cuts off the line ends that finish `text`, and no other space. */
void text_drop_line_ends(char *text);

/* An empty array of owned strings. */
GPtrArray *text_array_new(void);
/* Appends a copy of `value`, unless the array has it. */
void text_array_add_once(GPtrArray *strings, const char *value);
/* Sorts an array of strings by their bytes, whatever the locale. */
void text_array_sort(GPtrArray *strings);
char *text_array_join(const GPtrArray *strings, const char *separator);

/* Appends a copy of `value`. `*list` may be NULL. */
void strv_append(GStrv *list, const char *value);
/* Appends copies of `values`. Either list may be NULL. */
void strv_extend(GStrv *list, const char *const *values);

/* Sets each NAME=VALUE of `settings` in the environment `*env`. Either may be NULL. */
void env_overlay(GStrv *env, const char *const *settings);

/* The candidate that `word` most likely misspells, ignoring case, or NULL if none is close. */
const char *text_nearest(const char *word, const char *const *candidates);

/*
 * The lines of a file as an editor saved it: without a byte order mark or line ends of any kind.
 * Blank lines stay, so that indexes are line numbers.
 */
GStrv text_split_lines(const char *text);
