#include "tests/unit/testing.h"

#include "builder/recipe/variables.h"
#include "builder/sandbox/transcript.h"
#include "builder/store/ignore.h"
#include "support/text.h"

TEST(variables_expand_as_in_a_dockerfile)
{
    static const char *const cases[][2] = {
        { "$A/${A}x $Ax", "1/1x " },
        { "${E:-d} ${A:-d} ${U:-${A}}", "d 1 1" },
        { "x${A:+:$A}${E:+:$E}", "x:1" },
        { "\\$A $ $1 a\\b $", "$A $ $1 a\\b $" },
    };
    GStrv env = (GStrv)STRINGS("A=1", "E=");
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = variables_expand(cases[i][0], env, &error);
        assert_ok(text);
        assert_string_equal(text, cases[i][1]);
    }
    for (const char *const *bad = STRINGS("${A", "${}", "${A:-x", "${A^^}"); *bad; bad++) {
        assert_null(variables_expand(*bad, env, &error));
        assert_error(error, ERROR_USAGE, *bad, "${NAME:-DEFAULT}");
    }
}

TEST(ignore_patterns_match_as_in_docker)
{
    static const struct {
        const char *patterns, *path;
        bool excluded;
    } cases[] = {
        { "*.pyc", "a.pyc", true },        { "*.pyc", "src/a.pyc", false },
        { "**/*.pyc", "a.pyc", true },     { "**.pyc", "a/b/c.pyc", true },
        { "/data/", "data/a/b", true },    { "./data", "database", false },
        { "a/**/z", "a/b/c/z", true },     { "a/**", "a", false },
        { "*\n!src", "src/a", false },     { "!src\n*", "src/a", true },
        { "# a\n\n  b  \r\n", "b", true }, { ".", "a", false },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(IgnoreList) list = ignore_list_parse(cases[i].patterns, "list", NULL);
        if (ignore_list_excludes(list, cases[i].path) != cases[i].excluded)
            fail_msg("'%s' on '%s'", cases[i].patterns, cases[i].path);
    }
    g_autoptr(IgnoreList) list = ignore_list_parse("*\n!data/keep", "list", NULL);
    assert_true(ignore_list_may_readmit(list, "data"));
    assert_false(ignore_list_may_readmit(list, "other"));
}

TEST(secrets_are_masked_across_reads_and_in_urls)
{
    static const char netrc[] = "machine example.org login me password p@ss:word\n";
    g_autoptr(GBytes) value = g_bytes_new_static(netrc, strlen(netrc));
    g_autoptr(GPtrArray) secrets = g_ptr_array_new();
    g_ptr_array_add(secrets, &(Secret){ "netrc", value });
    g_autoptr(Transcript) transcript = transcript_new(secrets, false);
    for (const char *const *piece = STRINGS("sent p@s", "s:word\r\n", "me:p%40ss%3Aword@"); *piece;
         piece++)
        transcript_add(transcript, *piece, strlen(*piece));
    g_autofree char *tail = transcript_finish(transcript);
    assert_string_equal(tail, "sent ***\nme:***@");
}
