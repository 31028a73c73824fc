/* Records: packages as channels and conda-meta describe them. They are pins with "depends". */
#pragma once

#include "builder/install/pins.h"
#include "builder/store/rootfs.h"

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
