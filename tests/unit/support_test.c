#include "tests/unit/testing.h"

#include <errno.h>

#include "support/digest.h"
#include "support/parallel.h"
#include "support/sink.h"
#include "support/size.h"
#include "support/text.h"

TEST(hint_and_code_survive_wrapping)
{
    g_autoptr(GError) error = NULL;
    errno = ENOSPC;
    error_errno(&error, "layer %d", 3);
    error_wrap(&error, "cannot pull '%s'", "base");
    error_hint(&error, "a later hint");
    assert_error(error, ERROR_FAILED, "cannot pull 'base': layer 3: no space left", "--store");
}

TEST(glib_errors_take_hints)
{
    g_autoptr(GError) error = g_error_new_literal(G_FILE_ERROR, G_FILE_ERROR_ISDIR, "cause");
    error_hint(&error, "remedy");
    assert_error(error, ERROR_FAILED, "cause", "remedy");
}

TEST(sizes_are_read_as_people_write_them)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {
        { "6GB", 6000000000 }, { " 1.5 GiB", 1610612736 }, { "500m", 500000000 },
        { "2Gi", 2 * GIB },    { "1024", 1024 },           { "4.1gb", 4100000000 },
    };
    g_autoptr(GError) error = NULL;
    uint64_t bytes;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_ok(size_parse(cases[i].text, &bytes, &error));
        assert_int_equal(bytes, cases[i].bytes);
    }
    for (const char *const *bad = STRINGS("", "GB", "-1GB", "1,5GB", "0", "6GiG", "1e3", "inf");
         *bad; bad++) {
        assert_false(size_parse(*bad, &bytes, &error));
        assert_error(error, ERROR_USAGE, "is not a size", "6GB");
    }
}

TEST(sizes_print_with_three_digits)
{
    assert_string_equal(size_format(999).text, "999 B");
    assert_string_equal(size_format(999600).text, "1.00 MB");
    assert_string_equal(size_format(4090000000).text, "4.09 GB");
}

TEST(nearest_spelling_is_offered_only_when_close)
{
    const char *const *keys = STRINGS("base", "steps", "entrypoint", "r");
    assert_string_equal(text_nearest("setps", keys), "steps");
    assert_string_equal(text_nearest("ENTRY_POINT", keys), "entrypoint");
    assert_null(text_nearest("volumes", keys));
    assert_null(text_nearest("x", keys));
}

TEST(lines_split_on_every_line_end)
{
    g_auto(GStrv) lines = text_split_lines("\xef\xbb\xbfx\r\n\ny\rz");
    assert_true(g_strv_equal((const char *const *)lines, STRINGS("x", "", "y", "z")));
}

TEST(verification_rejects_other_short_and_long_content)
{
    static const char *const cases[][2] = { { "abd", "digest mismatch" },
                                            { "ab", "ends after 2 of 3" },
                                            { "abcd", "longer than" } };
    Digest digest = digest_of_data("abc", 3);
    assert_string_equal(digest_get_hex(&digest),
                        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Sink) sink = sink_verify_new(NULL, &digest, 3);
        assert_false(sink_write(sink, cases[i][0], strlen(cases[i][0]), &error) &&
                     sink_finish(sink, &error));
        assert_error(error, ERROR_DAMAGED, cases[i][1], NULL);
    }
}

static bool fail_third(size_t index, void *context, GError **error)
{
    (*(size_t *)context)++;
    return index != 2 || error_set(error, ERROR_DENIED, "job %zu", index);
}

TEST(first_failed_job_cancels_the_rest)
{
    g_autoptr(GError) error = NULL;
    size_t ran = 0;
    assert_false(parallel_for(100, 1, fail_third, &ran, &error));
    assert_error(error, ERROR_DENIED, "job 2", NULL);
    assert_int_equal(ran, 3);
}

#define BYTES(literal) literal, sizeof(literal) - 1

TEST(text_is_decoded_by_its_byte_order_mark)
{
    static const struct {
        const char *bytes;
        size_t length;
        const char *text;
    } cases[] = {
        { BYTES(""), "" },
        { BYTES("\xff\xfe"), "" },
        { BYTES("\xef\xbb\xbfx\xc3\xa9"), "x\u00e9" },
        { BYTES("x\xe9"), "x\xe9" },
        { BYTES("\xff\xfex\0\xe9\0\x3d\xd8\x80\xde"), "x\u00e9\U0001f680" },
        { BYTES("\xfe\xff\0x\0\xe9\xd8\x3d\xde\x80"), "x\u00e9\U0001f680" },
        { BYTES("x\0y\0"), NULL },
        { BYTES("\xff\xfex\0y"), NULL },
        { BYTES("\xff\xfex\0\x3d\xd8"), NULL },
        { BYTES("\xff\xfe\x80\xdex\0"), NULL },
        { BYTES("\xff\xfe\0\0x\0\0\0"), NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(GBytes) content = g_bytes_new_static(cases[i].bytes, cases[i].length);
        g_autofree char *text = text_decode(content, "file", &error);
        if (cases[i].text)
            assert_string_equal(text, cases[i].text);
        else
            assert_error(error, ERROR_USAGE, "'file' is neither UTF-8 nor", "save it as UTF-8");
    }
}

TEST(keys_tell_apart_bytes_that_are_not_utf8)
{
    g_autoptr(GHashTable) keys = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const char *const *texts = STRINGS("x\xe9", "x\xe8", "x\xe9\xe9", "x\ufffd", "x\\xE9", "x");
    for (; *texts; texts++) {
        json_auto_t *value = json_text(*texts);
        assert_true(g_hash_table_add(keys, g_strdup(digest_of_json(value).text)));
    }
    json_auto_t *valid = json_text("x\u00e9\ufffd");
    assert_string_equal(json_string_value(valid), "x\u00e9\ufffd");
}
