/*
 * What the user sees on standard error while waiting.
 *
 * On a terminal, one status line at the bottom is redrawn with the running meters or a command's
 * latest output. Elsewhere every message is a plain line. All functions are thread-safe.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef enum {
    PROGRESS_QUIET, /* warnings only; the mode until progress_start() */
    PROGRESS_PLAIN,
    PROGRESS_TERMINAL,
} ProgressMode;

void progress_start(ProgressMode mode);
/* Erases the status line. Call it before printing anything else. */
void progress_clear(void);

/* A heading, for the work that now begins. */
void progress_step(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* A fact under the current heading, such as a choice made for the user. */
void progress_note(const char *format, ...) G_GNUC_PRINTF(1, 2);
void progress_warn(const char *format, ...) G_GNUC_PRINTF(1, 2);
unsigned progress_count_warnings(void);
/* One line that a command wrote. */
void progress_output(const char *line);

/* Counts bytes towards a total. Functions that take a meter accept NULL. */
typedef struct Meter Meter;

Meter *meter_new(const char *label, uint64_t total);
void meter_grow(Meter *meter, uint64_t more_total);
/* `bytes` is negative when a transfer starts again. */
void meter_add(Meter *meter, int64_t bytes);
/* Leaves a line with the amount and the rate, if anything was counted. */
void meter_free(Meter *meter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Meter, meter_free)
