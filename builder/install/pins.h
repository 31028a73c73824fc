/*
 * Pins, as builder/install/install.h defines them. Every `pins` argument may be NULL.
 *
 * Two fields mean the same for all installers. "installer" marks a pin that one installer holds for
 * another, as conda does for an environment file's pip section. "removed" marks a package that the
 * step takes out of the image.
 */
#pragma once

#include "support/json.h"

/* Appends a pin, and lends it so that more fields can be set. */
json_t *pins_add(json_t *pins, const char *name, const char *version);
void pins_sort(json_t *pins);
/* Borrowed; NULL if there is none, or the package is "removed". */
const json_t *pins_find(const json_t *pins, const char *name);
/* NULL likewise. */
const char *pins_get_version(const json_t *pins, const char *name);
/* The bytes to download, as far as the pins have a "size". */
int64_t pins_sum_sizes(const json_t *pins);

/* Puts each pin of `later` into `pins`, in place of any of the same name, and sorts them. */
void pins_merge(json_t *pins, const json_t *later);

/* Appends `others` to `pins`, marked as `installer`'s, and sorts them. */
void pins_adopt(json_t *pins, const json_t *others, const char *installer);
/* A new array of the pins marked as `installer`'s, less the mark. NULL selects the unmarked. */
json_t *pins_select(const json_t *pins, const char *installer);

/* Drops the pins that `earlier` has at the same version. */
void pins_subtract(json_t *pins, const json_t *earlier);

/* Merges a step's pins into `table`, which maps each installer's name to its pins. */
void pins_file_by_installer(json_t *table, const json_t *pins, const char *installer);
