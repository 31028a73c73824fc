/*
 * Records: packages as channels and conda-meta describe them, which is as pins with "depends".
 * A step's pins are the difference between the records before it and after.
 */
#pragma once

#include "builder/install/conda/session.h"

/*
 * The packages in an environment, less their lists of files. Empty for a new prefix.
 * "requested_spec" is how the environment's history last asked for each.
 */
json_t *conda_records_read(const Rootfs *rootfs, const char *prefix, GError **error);

/* The records of the named packages and of all that they need, each after what it needs. */
json_t *conda_records_closure(const json_t *records, const char *const *names);
GStrv conda_records_dup_names(const json_t *records);

/* Whether the record's own "depends" name this package. */
bool conda_record_needs(Pin record, const char *name);
/* Whether both are there and are the same build. Pins will do. */
bool conda_same_build(Pin a, Pin b);

/* The pins that turn one environment's records into the other's. */
json_t *conda_pin_changes(const CondaSession *session, const json_t *before, const json_t *after);
/* The pins of the step's explicit list. Asks its channels only for hashes that it lacks. */
json_t *conda_pin_urls(const CondaSession *session, GError **error);

/* The records of those pins that these channels still have. */
json_t *conda_look_up(const CondaSession *session, const json_t *pins, GStrv channels,
                      GError **error);
/* The addresses of the pins' channels. */
GStrv conda_pins_dup_channels(const CondaSession *session, const json_t *pins);
