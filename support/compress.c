#include "support/compress.h"

#include <isa-l/igzip_lib.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "support/size.h"

#define GZIP_LEAD 16

typedef struct {
    const char *name;
    int default_level;
    int highest_level;
    size_t chunk_size; /* part of the output format: changing it changes every digest */
    unsigned chunks_per_job;
    int revision; /* raise it when the output changes, so that no earlier layer is reused */
} FormatTraits;

static const FormatTraits formats[] = {
    /* ISA-L's level 3 gives different bytes on different CPUs. */
    [COMPRESSION_GZIP] = { "gzip", 2, 2, 1 * MIB, 3, 2 },
    [COMPRESSION_ZSTD] = { "zstd", 3, 19, 8 * MIB, 1, 1 },
};

typedef struct {
    uint8_t *input;
    size_t input_length;
    uint8_t *output;
    size_t output_length; /* 0 if compression failed */
    uint32_t crc;         /* of the input, for gzip */
    ZSTD_CCtx *zstd;
    uint8_t *gzip_tables;
    bool done;
} Chunk;

struct Compressor {
    Compression compression;
    size_t chunk_size;
    size_t output_size;
    GThreadPool *pool;
    GMutex lock;
    GCond chunk_done;
    GQueue spare;
    int allowance; /* chunks that may yet be allocated */
    int cancelled; /* atomic */
};

typedef struct {
    Sink sink;
    Compressor *compressor;
    Chunk *filling;
    GQueue submitted;
    bool has_header;
    uint32_t crc, length; /* of the input, for gzip's trailer */
} CompressSink;

bool compression_parse(const char *text, Compression *compression, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(text, ":", 2);
    for (size_t i = 0; parts[0] && i < G_N_ELEMENTS(formats); i++) {
        const FormatTraits *format = &formats[i];
        if (g_ascii_strcasecmp(parts[0], format->name) != 0)
            continue;
        gint64 level = format->default_level;
        if (parts[1] &&
            !g_ascii_string_to_signed(parts[1], 10, 1, format->highest_level, &level, NULL)) {
            error_set(error, ERROR_USAGE, "the level of %s is from 1 to %d, not '%s'", format->name,
                      format->highest_level, parts[1]);
            return error_hint(error, "for the smallest layers, use zstd:19");
        }
        *compression = (Compression){ (CompressionFormat)i, (int)level };
        return true;
    }
    error_set(error, ERROR_USAGE, "unknown compression '%s'", text);
    return error_hint(error, "use gzip or zstd, with a level if you like: zstd:9");
}

char *compression_to_key(Compression compression)
{
    const FormatTraits *format = &formats[compression.format];
    return g_strdup_printf("%s:%d:%d", format->name, compression.level, format->revision);
}

/* The blocks refer to nothing before them, end on a byte, and leave the stream open. */
static size_t compress_gzip(const Compressor *compressor, Chunk *chunk)
{
    int level = compressor->compression.level;
    uint32_t tables_size = level == 1 ? ISAL_DEF_LVL1_DEFAULT : ISAL_DEF_LVL2_DEFAULT;
    if (!chunk->gzip_tables)
        chunk->gzip_tables = g_malloc0(tables_size);

    struct isal_zstream stream;
    isal_deflate_init(&stream);
    stream.level = (uint32_t)level;
    stream.level_buf = chunk->gzip_tables;
    stream.level_buf_size = tables_size;
    stream.gzip_flag = IGZIP_GZIP_NO_HDR; /* which sums the input while that is in the cache */
    stream.next_in = chunk->input;
    stream.next_out = chunk->output;
    stream.avail_out = (uint32_t)compressor->output_size;

    /*
     * When ISA-L's main loop meets a stream's first byte, it hashes the stream's address in place
     * of data, and about one chunk in 10,000 comes out differently from run to run. A lead too
     * short for that loop gets the stream past its first byte.
     */
    uint32_t lead = (uint32_t)MIN(chunk->input_length, GZIP_LEAD);
    stream.avail_in = lead;
    stream.flush = SYNC_FLUSH;
    if (isal_deflate(&stream) != COMP_OK)
        return 0;
    stream.avail_in += (uint32_t)chunk->input_length - lead;
    if (stream.avail_in && isal_deflate(&stream) != COMP_OK)
        return 0;
    chunk->crc = stream.internal_state.crc;
    bool whole = !stream.avail_in && stream.internal_state.state == ZSTATE_NEW_HDR;
    return whole ? stream.total_out : 0;
}

static size_t compress_zstd(const Compressor *compressor, Chunk *chunk)
{
    if (!chunk->zstd && !(chunk->zstd = ZSTD_createCCtx()))
        return 0;
    size_t length =
        ZSTD_compressCCtx(chunk->zstd, chunk->output, compressor->output_size, chunk->input,
                          chunk->input_length, compressor->compression.level);
    return ZSTD_isError(length) ? 0 : length;
}

static void compress_chunk(void *item, void *context)
{
    Chunk *chunk = item;
    Compressor *compressor = context;
    chunk->output_length = compressor->compression.format == COMPRESSION_GZIP
                               ? compress_gzip(compressor, chunk)
                               : compress_zstd(compressor, chunk);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&compressor->lock);
    chunk->done = true;
    g_cond_broadcast(&compressor->chunk_done);
}

static void chunk_free(void *item)
{
    Chunk *chunk = item;
    g_free(chunk->input);
    g_free(chunk->output);
    g_free(chunk->gzip_tables);
    ZSTD_freeCCtx(chunk->zstd);
    g_free(chunk);
}

Compressor *compressor_new(Compression compression, unsigned jobs)
{
    const FormatTraits *format = &formats[compression.format];
    Compressor *compressor = g_new0(Compressor, 1);
    compressor->compression = compression;
    compressor->chunk_size = format->chunk_size;
    compressor->output_size = format->chunk_size + format->chunk_size / 64;
    compressor->allowance = (int)(jobs * format->chunks_per_job + 2);
    compressor->pool = g_thread_pool_new(compress_chunk, compressor, (int)jobs, FALSE, NULL);
    g_mutex_init(&compressor->lock);
    g_cond_init(&compressor->chunk_done);
    return compressor;
}

void compressor_free(Compressor *compressor)
{
    if (!compressor)
        return;
    g_thread_pool_free(compressor->pool, FALSE, TRUE);
    g_queue_clear_full(&compressor->spare, chunk_free);
    g_mutex_clear(&compressor->lock);
    g_cond_clear(&compressor->chunk_done);
    g_free(compressor);
}

Compression compressor_get_compression(const Compressor *compressor)
{
    return compressor->compression;
}

void compressor_cancel(Compressor *compressor)
{
    g_atomic_int_set(&compressor->cancelled, true);
}

/* NULL once the allowance is spent, unless the caller has no chunk of its own to wait for. */
static Chunk *chunk_borrow(Compressor *compressor, bool needed)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&compressor->lock);
    Chunk *chunk = g_queue_pop_head(&compressor->spare);
    if (!chunk && (compressor->allowance > 0 || needed)) {
        compressor->allowance--;
        chunk = g_new0(Chunk, 1);
        chunk->input = g_malloc(compressor->chunk_size);
        chunk->output = g_malloc(compressor->output_size);
    }
    return chunk;
}

static void chunk_return(Compressor *compressor, Chunk *chunk)
{
    chunk->input_length = 0;
    chunk->done = false;
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&compressor->lock);
    g_queue_push_head(&compressor->spare, chunk);
}

static Chunk *await_oldest(CompressSink *self)
{
    Chunk *chunk = g_queue_pop_head(&self->submitted);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&self->compressor->lock);
    while (!chunk->done)
        g_cond_wait(&self->compressor->chunk_done, &self->compressor->lock);
    return chunk;
}

static bool is_gzip(const CompressSink *self)
{
    return self->compressor->compression.format == COMPRESSION_GZIP;
}

/* RFC 1952's, with no name, time or system. */
static bool emit_gzip_header(CompressSink *self, GError **error)
{
    static const uint8_t header[] = { 0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff };
    bool is_due = is_gzip(self) && !self->has_header;
    self->has_header = true;
    return !is_due || sink_write(self->sink.next, header, sizeof header, error);
}

static bool emit_gzip_trailer(const CompressSink *self, GError **error)
{
    static const uint8_t empty_final_block[] = { 3, 0 };
    const uint32_t trailer[] = { GUINT32_TO_LE(self->crc), GUINT32_TO_LE(self->length) };
    return sink_write(self->sink.next, empty_final_block, sizeof empty_final_block, error) &&
           sink_write(self->sink.next, trailer, sizeof trailer, error);
}

static bool emit_oldest(CompressSink *self, GError **error)
{
    Chunk *chunk = await_oldest(self);
    bool written = chunk->output_length
                       ? sink_write(self->sink.next, chunk->output, chunk->output_length, error)
                       : error_set(error, ERROR_FAILED, "cannot compress: out of memory");
    self->crc = (uint32_t)crc32_combine(self->crc, chunk->crc, (z_off_t)chunk->input_length);
    chunk_return(self->compressor, chunk);
    return written;
}

static void submit(CompressSink *self)
{
    g_queue_push_tail(&self->submitted, self->filling);
    g_thread_pool_push(self->compressor->pool, g_steal_pointer(&self->filling), NULL);
}

static bool compress_sink_write(Sink *sink, const void *data, size_t length, GError **error)
{
    CompressSink *self = (CompressSink *)sink;
    size_t chunk_size = self->compressor->chunk_size;
    if (g_atomic_int_get(&self->compressor->cancelled))
        return error_set(error, ERROR_FAILED, "cancelled");
    if (!emit_gzip_header(self, error))
        return false;
    self->length += (uint32_t)length;
    for (size_t done = 0; done < length;) {
        while (!self->filling) {
            self->filling = chunk_borrow(self->compressor, self->submitted.length == 0);
            if (!self->filling && !emit_oldest(self, error))
                return false;
        }
        Chunk *chunk = self->filling;
        size_t part = MIN(length - done, chunk_size - chunk->input_length);
        memcpy(chunk->input + chunk->input_length, (const char *)data + done, part);
        chunk->input_length += part;
        done += part;
        if (chunk->input_length == chunk_size)
            submit(self);
    }
    return true;
}

static bool compress_sink_finish(Sink *sink, GError **error)
{
    CompressSink *self = (CompressSink *)sink;
    if (!emit_gzip_header(self, error))
        return false;
    if (self->filling)
        submit(self);
    while (self->submitted.length) {
        if (!emit_oldest(self, error))
            return false;
    }
    return !is_gzip(self) || emit_gzip_trailer(self, error);
}

static void compress_sink_clear(Sink *sink)
{
    CompressSink *self = (CompressSink *)sink;
    if (self->filling)
        chunk_return(self->compressor, self->filling);
    while (self->submitted.length)
        chunk_return(self->compressor, await_oldest(self));
}

Sink *sink_compress_new(Sink *next, Compressor *compressor)
{
    CompressSink *self = g_new0(CompressSink, 1);
    self->sink = (Sink){ compress_sink_write, compress_sink_finish, compress_sink_clear, next };
    self->compressor = compressor;
    return &self->sink;
}
