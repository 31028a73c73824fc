/* What every unit test includes: cmocka, and assertions on errors. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support/error.h"

/* A test enlists itself, so none can be forgotten. cmocka hands it a state that few need. */
#define TEST(name) TEST_BETWEEN(NULL, NULL, name)
#define TEST_BETWEEN(set_up, tear_down, name)                                                      \
    static void name(void **state);                                                                \
    __attribute__((constructor)) static void add_##name(void)                                      \
    {                                                                                              \
        testing_add((struct CMUnitTest){ #name, name, set_up, tear_down });                        \
    }                                                                                              \
    static void name(G_GNUC_UNUSED void **state)

void testing_add(struct CMUnitTest test);
/* Runs them all. A file needs a main() only to prepare something first. */
int testing_run(void);

/* Runs `call`, which uses a GError *error in scope, and shows the message if it fails. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if (!(call))                                                                               \
            testing_fail(__FILE__, __LINE__, "%s: %s", #call, error ? error->message : "false");   \
    } while (0)

#define assert_contains(text, part) testing_assert_contains(__FILE__, __LINE__, text, part)

/* Checks the code and a part of the message and of the hint (NULL: any), then clears the error. */
#define assert_error(error, code, message, hint)                                                   \
    testing_assert_error(__FILE__, __LINE__, &(error), code, message, hint)

_Noreturn void testing_fail(const char *file, int line, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
void testing_assert_contains(const char *file, int line, const char *text, const char *part);
void testing_assert_error(const char *file, int line, GError **error, ErrorCode code,
                          const char *message, const char *hint);
