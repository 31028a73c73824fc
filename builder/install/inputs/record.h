/* Shared between the files of this folder. */
#pragma once

#include "builder/install/inputs/inputs.h"

struct Inputs {
    InputSources sources;
    Network network;      /* the site's, but with a table of mirrors of its own */
    GHashTable *texts;    /* path or address -> what was read there */
    json_t *record;       /* kind -> name -> value */
    json_t *reads;        /* for the lock file */
    json_t *locked_reads; /* NULL if there is nothing to compare with */
    json_t *pip_settings, *conda_settings, *programs;
    bool sealed;
    /* What is read from now on may have been named by something that the lock's digest lacks. */
    bool beyond_digest;
    unsigned address_count;
    char *unkeyed, *stale;
};

/* For the cache key. Consumes `value`, and says whether the name is new. */
bool inputs_record(Inputs *inputs, const char *kind, const char *name, json_t *value);
/* For the lock file. */
void inputs_add_read(Inputs *inputs, const char *name, const Digest *digest);

/* Adds the settings of one pip.conf to `settings`. Exported for its fuzz target. */
bool pip_conf_parse(const char *text, json_t *settings, GError **error);
