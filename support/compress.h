/*
 * Compression on several cores.
 *
 * Input is cut into chunks of a fixed size, each compressed on its own and written in order. The
 * output therefore does not depend on the number of threads. zstd's chunks are frames. gzip's are
 * blocks of one member, since some readers, such as SOCI before 0.14, stop after the first.
 */
#pragma once

#include "support/sink.h"

typedef enum {
    COMPRESSION_GZIP,
    COMPRESSION_ZSTD,
} CompressionFormat;

typedef struct {
    CompressionFormat format;
    int level;
} Compression;

/* Reads "gzip" or "zstd", with an optional ":LEVEL". */
bool compression_parse(const char *text, Compression *compression, GError **error);
/* For cache keys: the format, the level and the revision of the bytes that they give. */
char *compression_to_key(Compression compression);

/* The threads and buffers that sinks share. Memory grows with `jobs`, not with the input. */
typedef struct Compressor Compressor;

Compressor *compressor_new(Compression compression, unsigned jobs);
/* Its sinks must be freed first. */
void compressor_free(Compressor *compressor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Compressor, compressor_free)

Compression compressor_get_compression(const Compressor *compressor);
/* Makes every later write to its sinks fail. Thread-safe. */
void compressor_cancel(Compressor *compressor);

/* Different threads may each drive a sink of the same compressor. */
Sink *sink_compress_new(Sink *next, Compressor *compressor);
