#include "tests/unit/testing.h"

#include "builder/recipe/dockerfile.h"
#include "builder/recipe/dockerfile_expand.h"
#include "builder/recipe/schedule.h"
#include "support/mode.h"
#include "support/text.h"

TEST(words_expand_as_in_buildkit)
{
    static const char *const cases[][2] = {
        { "'$V' \"$V\" \\$V", "$V a.b.c $V" },     { "\"a\\b\\\"\" a\\b", "a\\b\" ab" },
        { "${U:-${V%%.*}}${E-x}${E:+x}", "a" },    { "${V#*.} ${V##*.} ${V%.*}", "b.c c a.b" },
        { "${V/./-} ${V//./\\/}", "a-b.c a/b/c" }, { "${V#\\*} $ $1$$", "a.b.c $ " },
    };
    Expander expander = { (GStrv)STRINGS("V=a.b.c", "E="), '\\', &(size_t){ 0 } };
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = expander_expand(&expander, cases[i][0], &error);
        assert_ok(text);
        assert_string_equal(text, cases[i][1]);
    }
    for (const char *const *bad = STRINGS("${", "${}", "${V:1}", "${V/a}", "'a", "${E:?}"); *bad;
         bad++) {
        assert_null(expander_expand(&expander, *bad, &error));
        assert_error(error, ERROR_USAGE, *bad, NULL);
    }
}

TEST(modes_change_as_with_chmod)
{
    static const struct {
        const char *text;
        mode_t before, after;
    } cases[] = { { "640", 0777, 0640 },         { "+x", 0644, 0755 },
                  { "u=rwX,go=rX", 0600, 0644 }, { "u=rwX,go=rX", 0700, 0755 },
                  { "g=u-w", 0600, 0640 },       { "u+s,o=", 0755, 04750 } };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_true(mode_check(cases[i].text, NULL));
        assert_int_equal(mode_apply(cases[i].text, cases[i].before, false), cases[i].after);
    }
    for (const char *const *bad = STRINGS("", "8", "17777", "u", "u+x,"); *bad; bad++)
        assert_false(mode_check(*bad, NULL));
}

static int count_needed_stages(const char *text, GError **error)
{
    g_autoptr(Plan) plan = plan_new(".", "Dockerfile");
    if (!dockerfile_read(text, plan, error))
        return 0;
    plan->goal = plan->stages->pdata[plan->stages->len - 1];
    g_autoptr(GPtrArray) order = plan_bind(plan, &(PlanOptions){ 0 }, NULL, error)
                                     ? plan_schedule(plan, NULL, NULL, error)
                                     : NULL;
    return order ? (int)order->len : 0;
}

/* As a file is while somebody types it. */
TEST(a_file_cut_off_anywhere_is_planned_or_refused)
{
    static const char text[] =
        "# escape=\\\nARG A=1 B\nFROM --platform=$BUILDPLATFORM x:${A%.*} AS unused\n"
        "FROM scratch AS one\nENV a=\"b c\" \\\n d=${a:-'e'}\nLABEL f g\nEXPOSE 1:2/udp\n"
        "VOLUME [\"/v\"]\nHEALTHCHECK --interval=1m3s CMD [\"a\"]\nSTOPSIGNAL 9\nWORKDIR w\n"
        "ONBUILD COPY --from=image --chmod=u+x <<-'E' /x\n\ttext\nE\nFROM one\nSHELL [\"s\"]\n"
        "RUN --mount=type=secret,id=a,env=A --mount=from=0,dst=m,rw <<E\n#!/bin/sh\nE\n"
        "ADD --checksum=ab git@host:r.git#v /r\nUSER u\nCMD c\nENTRYPOINT []\n";
    for (size_t length = 0; length < sizeof text; length++) {
        g_autofree char *part = g_strndup(text, length);
        g_autoptr(GError) error = NULL;
        assert_true(count_needed_stages(part, &error) ? !error : error_is(error, ERROR_USAGE));
    }
    assert_int_equal(count_needed_stages(text, NULL), 4);
}
