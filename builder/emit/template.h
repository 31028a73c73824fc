/*
 * Fills in the YAML templates in data/, so that no value can change a document's structure.
 *
 *     key: {{name}}       the value, of any type; also after a list's dash
 *     - {{each name}}     an item for each of an array's
 *     line {{if name}}    the line as it stands
 *     # a {{name}} b      a text, made printable
 *
 * Where the value is missing or null, its line goes, with the lines indented below it and the
 * comment above it.
 */
#pragma once

#include "support/json.h"

void template_fill(GString *text, const char *template, const json_t *values);
