#include "tests/unit/testing.h"

#include <sys/mman.h>

#include "support/compress.h"
#include "support/file.h"
#include "support/size.h"
#include "support/source.h"
#include "support/text.h"

/* More than two of the largest chunks, with stretches that compress and stretches that do not. */
static GByteArray *sample_new(void)
{
    GByteArray *sample = g_byte_array_set_size(g_byte_array_new(), 17 * MIB + 123);
    uint32_t noise = 1;
    for (guint i = 0; i < sample->len; i++) {
        noise = noise * 1664525 + 1013904223;
        sample->data[i] = i / (3 * MIB) % 2 ? noise >> 24 : i % 251;
    }
    return sample;
}

static GByteArray *compressed_new(const GByteArray *input, const char *kind, unsigned jobs,
                                  size_t piece)
{
    g_autoptr(GError) error = NULL;
    Compression compression;
    assert_ok(compression_parse(kind, &compression, &error));
    GByteArray *output = g_byte_array_new();
    g_autoptr(Compressor) compressor = compressor_new(compression, jobs);
    g_autoptr(Sink) bytes = sink_bytes_new(output, GIB);
    g_autoptr(Sink) sink = sink_compress_new(bytes, compressor);
    for (size_t at = 0; at < input->len; at += piece)
        assert_ok(sink_write(sink, input->data + at, MIN(piece, input->len - at), &error));
    assert_ok(sink_finish(sink, &error));
    return output;
}

static bool decompress(const GByteArray *input, Digest *digest, GError **error)
{
    auto_fd int fd = memfd_create("input", MFD_CLOEXEC);
    assert_int_equal(pwrite(fd, input->data, input->len, 0), input->len);
    g_autoptr(Source) file = source_fd_new(fd, "input");
    g_autoptr(Source) plain = source_decompress_new(file);
    g_autoptr(Sink) hash = sink_sha256_new(NULL, digest, NULL);
    return source_copy(plain, hash, error) && sink_finish(hash, error);
}

TEST(output_is_the_same_for_any_thread_count_and_reads_back)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GByteArray) sample = sample_new();
    Digest expected = digest_of_data(sample->data, sample->len), actual;
    for (const char *const *kind = STRINGS("gzip", "GZIP:1", "zstd"); *kind; kind++) {
        g_autoptr(GByteArray) alone = compressed_new(sample, *kind, 1, sample->len);
        g_autoptr(GByteArray) shared = compressed_new(sample, *kind, 5, 70001);
        assert_true(alone->len < sample->len * 2 / 3);
        assert_int_equal(alone->len, shared->len);
        assert_int_equal(memcmp(alone->data, shared->data, alone->len), 0);
        assert_ok(decompress(alone, &actual, &error));
        assert_string_equal(actual.text, expected.text);
    }
}

/* The flush that ends the lead is an empty stored block. compress_gzip() says why it matters. */
TEST(gzip_chunks_start_with_a_lead_and_hold_any_length)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GByteArray) sample = sample_new();
    static const guint lengths[] = { MIB + 1, MIB, 17, 16, 1 };
    for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
        g_byte_array_set_size(sample, lengths[i]);
        g_autoptr(GByteArray) packed = compressed_new(sample, "gzip", 1, sample->len);
        assert_non_null(memmem(packed->data, MIN(packed->len, 48), "\0\0\xff\xff", 4));
        /* Only a lone member's trailer has the length of all the input. */
        uint32_t length = GUINT32_TO_LE(sample->len);
        assert_memory_equal(packed->data + packed->len - sizeof length, &length, sizeof length);
        Digest expected = digest_of_data(sample->data, sample->len), actual;
        assert_ok(decompress(packed, &actual, &error));
        assert_string_equal(actual.text, expected.text);
    }
}

TEST(truncated_input_is_an_error)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GByteArray) sample = g_byte_array_set_size(sample_new(), 100000);
    for (const char *const *kind = STRINGS("gzip", "zstd"); *kind; kind++) {
        g_autoptr(GByteArray) cut = compressed_new(sample, *kind, 1, sample->len);
        Digest digest;
        assert_false(decompress(g_byte_array_set_size(cut, cut->len - 1), &digest, &error));
        assert_error(error, ERROR_DAMAGED, "ends early", NULL);
    }
}

TEST(a_full_sink_stops_the_compressor)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GByteArray) sample = sample_new();
    g_autoptr(GByteArray) output = g_byte_array_new();
    g_autoptr(Compressor) compressor = compressor_new((Compression){ COMPRESSION_GZIP, 1 }, 2);
    g_autoptr(Sink) bytes = sink_bytes_new(output, 100);
    g_autoptr(Sink) sink = sink_compress_new(bytes, compressor);
    assert_false(sink_write(sink, sample->data, sample->len, &error));
    assert_error(error, ERROR_FAILED, "larger than the limit", NULL);
}
