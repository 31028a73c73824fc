/* Writes a layer's tar stream. The bytes depend on the entries and the files' contents alone. */
#pragma once

#include "image/entry.h"
#include "support/sink.h"

/* Reads each ENTRY_FILE from its path below the directory `root`. Does not finish `sink`. */
bool layer_write(const GPtrArray *entries, int root, Sink *sink, GError **error);

/* Writes a file's content to `sink`, without finishing that. */
typedef bool (*ContentReader)(const Entry *entry, Sink *sink, void *context, GError **error);
bool layer_write_with(const GPtrArray *entries, ContentReader read, void *context, Sink *sink,
                      GError **error);
