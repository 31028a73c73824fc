/* The flags of `build` that say where the result and the cache go, in cukiln's or Docker's words.
 */
#pragma once

#include "builder/build.h"
#include "cmd/cli.h"

typedef struct {
    GStrv tags, outputs, caches_from, caches_to;
    char *format;
    gboolean push, load, replaces_cache;
    bool is_dockers; /* `buildx build`, to which an output with no type is a folder */

    /* What the fields of --output ask for beside. */
    char *compression;
    GStrv annotations;
    GStrv names;
} OutputFlags;

void output_flags_add(OutputFlags *flags, Cli *cli);
void output_flags_clear(OutputFlags *flags);
/* `platforms` is how many there are. Clear `outputs` after a failure too. */
bool output_flags_read(OutputFlags *flags, const Plan *plan, guint platforms, BuildOutputs *outputs,
                       GError **error);
void build_outputs_clear(BuildOutputs *outputs);

/* One that can be a new image's tag in the store. */
Address *name_parse(const char *text, GError **error);
