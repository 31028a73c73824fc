/* Between jansson and GLib. The getters accept NULL and values of the wrong type. */
#pragma once

#include <jansson.h>

#include "support/error.h"

json_t *json_parse(const void *text, size_t length, GError **error);
json_t *json_parse_bytes(GBytes *bytes, GError **error);
/* Compact, with sorted keys: equal values give equal bytes. */
GBytes *json_to_bytes(const json_t *value);

/*
 * A JSON string; JSON null for NULL. A byte that is not UTF-8 is spelt as U+FFFD and its value in
 * hexadecimal, so texts that differ only in such bytes still give different keys.
 */
json_t *json_text(const char *text);
/* `text` in quotes and with escapes, which TOML reads as JSON does. */
char *json_quote(const char *text);
const char *json_get_text(const json_t *object, const char *key);
json_int_t json_get_integer(const json_t *object, const char *key);

/* `list` may be NULL. */
json_t *json_from_strv(const char *const *list);
/* The strings of an array; never NULL. */
GStrv json_to_strv(const json_t *array);

/* The object under `key`, which is added if missing. Borrowed. */
json_t *json_ensure_object(json_t *parent, const char *key);
/* Gives each key that is one of `names` in other capitals that spelling, as Go programs read it. */
void json_respell_keys(json_t *object, const char *const *names);
