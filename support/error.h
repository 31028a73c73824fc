/*
 * Errors that carry a remedy.
 *
 * The function that fails names the cause and the subject with error_set() or error_errno(). Its
 * callers prefix what they were doing with error_wrap(). Any of them may add a hint. All of these
 * evaluate to false, so that they can be returned, and accept a NULL `error`.
 *
 * Only cmd/ prints errors. It turns the code into an exit status.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef enum {
    ERROR_FAILED,    /* the work failed: a step, the network, the disk */
    ERROR_NOT_FOUND, /* the same, for callers that can do without the subject */
    ERROR_DENIED,    /* the same, for want of permission or credentials */
    ERROR_DAMAGED,   /* the same, since bytes are not what they should be */
    ERROR_USAGE,     /* a bad flag, recipe or lock file */
    ERROR_VERDICT,   /* a check, test or smoke test said no, or no tag fits */
    ERROR_NO_GPU,    /* a GPU was required and the host has none */
} ErrorCode;

#define error_set(...) (error_set_(__VA_ARGS__), error_false())
/* Appends the words for errno, and takes the code from it. */
#define error_errno(...) (error_errno_(__VA_ARGS__), error_false())
#define error_wrap(...) (error_wrap_(__VA_ARGS__), error_false())
/* The first hint stays, since it was given nearest to the cause. */
#define error_hint(...) (error_hint_(__VA_ARGS__), error_false())
#define error_recode(error, code) (error_recode_(error, code), error_false())
/* Moves `*cause` to `*error`. */
#define error_take(error, cause) (g_propagate_error(error, g_steal_pointer(cause)), error_false())
/* Records the step (may be NULL) and the line of the recipe, for --json. */
#define error_locate(error, step, line) (error_locate_(error, step, line), error_false())

/* False for NULL. Errors from GLib itself count as ERROR_FAILED. */
bool error_is(const GError *error, ErrorCode code);
const char *error_get_hint(const GError *error);
const char *error_get_step(const GError *error);
int error_get_line(const GError *error);

/* The macros above exist so that compilers and analysers can see the constant result. */
static inline bool error_false(void)
{
    return false;
}

void error_set_(GError **error, ErrorCode code, const char *format, ...) G_GNUC_PRINTF(3, 4);
void error_errno_(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
void error_wrap_(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
void error_hint_(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
void error_recode_(GError **error, ErrorCode code);
void error_locate_(GError **error, const char *step, int line);
