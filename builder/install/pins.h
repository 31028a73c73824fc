/*
 * Pins: the exact packages that a step resolved to.
 *
 * A list of pins is a JSON array of objects, sorted by "name". It goes as it is into lock files and
 * cache keys, so it holds no credentials and no default channel's URL. Every `pins` argument may be
 * NULL. conda's records have the same form, so all this works on them too.
 */
#pragma once

#include "support/json.h"

/* One object of such a list, from which it borrows. Each field has its key's name, or is zero. */
typedef struct {
    json_t *json; /* NULL if there is no such pin */
    size_t index;
    const char *name, *version;
    const char *installer; /* if not the step's own, as for an environment file's pip section */
    bool removed;          /* the step takes the package out of the image */
    int64_t size;          /* of the download */

    /* conda */
    const char *build, *channel, *subdir, *sha256, *md5;
    const char *format; /* unless it is "conda" */
    const char *spec;   /* if the step asks for the package by name */

    /* pip */
    const json_t *hashes;     /* "sha256" as a list: the files that this Python can install */
    const char *torch;        /* the variant, if cukiln chose one of PyTorch's indexes */
    json_t *files;            /* address -> SHA-256 or null, where a project has chosen the index */
    const char *index_url;    /* "index", unless that is the main one */
    const char *url, *commit; /* for a file or a repository, in place of an index */
    const char *subdirectory; /* of a project below the top of `url` */
    const char *path;         /* as in a PipRequirement */
    bool editable;
} Pin;

Pin pin_of(const json_t *json);
Pin pins_get(const json_t *pins, size_t index);
#define PINS_FOR_EACH(pin, pins)                                                                   \
    for (Pin pin = pins_get(pins, 0); (pin).json; (pin) = pins_get(pins, (pin).index + 1))

/* These two pass over a package that is `removed`. */
Pin pins_find(const json_t *pins, const char *name);
bool pins_have(const json_t *pins, const char *name);
int64_t pins_sum_sizes(const json_t *pins);
/* A new list of the pins of which `current` has another version. */
json_t *pins_list_changed(const json_t *pins, const json_t *current);

/* Appends a pin, and lends its object so that more keys can be set. */
json_t *pins_add(json_t *pins, const char *name, const char *version);
void pins_sort(json_t *pins);
/* Puts each pin of `later` into `pins`, in place of any of the same name, and sorts them. */
void pins_merge(json_t *pins, const json_t *later);
/* Drops the pins that `earlier` has at the same version. */
void pins_subtract(json_t *pins, const json_t *earlier);

/* Appends `others` to `pins`, marked as `installer`'s, and sorts them. */
void pins_adopt(json_t *pins, const json_t *others, const char *installer);
/* A new list of the pins marked as `installer`'s, less the mark. NULL selects the unmarked. */
json_t *pins_select(const json_t *pins, const char *installer);
/* Merges a step's pins into `table`, which maps each installer's name to its pins. */
void pins_group_by_installer(json_t *table, const json_t *pins, const char *installer);
