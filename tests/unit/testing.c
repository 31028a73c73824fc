#include "tests/unit/testing.h"

#include <string.h>

#include "support/text.h"

static GArray *tests;

void testing_add(struct CMUnitTest test)
{
    tests = tests ?: g_array_new(FALSE, FALSE, sizeof test);
    g_array_append_val(tests, test);
}

int testing_run(void)
{
    return _cmocka_run_group_tests("tests", (struct CMUnitTest *)tests->data, tests->len, NULL,
                                   NULL);
}

__attribute__((weak)) int main(void)
{
    return testing_run();
}

void testing_fail(const char *file, int line, const char *format, ...)
{
    char *message = TEXT_FROM_VARARGS(format);
    print_error("%s\n", message);
    g_free(message);
    _fail(file, line);
    abort();
}

void testing_assert_contains(const char *file, int line, const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        testing_fail(file, line, "\"%s\" lacks \"%s\"", text ? text : "(null)", part);
}

void testing_assert_error(const char *file, int line, GError **error, ErrorCode code,
                          const char *message, const char *hint)
{
    if (!*error)
        testing_fail(file, line, "expected an error with \"%s\"", message);
    if (!error_is(*error, code))
        testing_fail(file, line, "\"%s\" has code %d, not %d", (*error)->message, (*error)->code,
                     code);
    testing_assert_contains(file, line, (*error)->message, message);
    if (hint)
        testing_assert_contains(file, line, error_get_hint(*error), hint);
    g_clear_error(error);
}
