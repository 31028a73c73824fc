/*
 * Small reads from anywhere in a file that cannot be trusted.
 *
 * A read that cannot be served fails and leaves a defect, of which the first is kept. Each file has
 * an allowance of reads, so that tables which loop or overlap cannot take long or fill the memory.
 */
#pragma once

#include <stdint.h>

#include "support/error.h"

typedef struct {
    uint64_t offset;
    uint64_t size;
} Extent;

typedef struct {
    int fd;
    uint64_t size;
    char *defect;   /* for the caller to take */
    uint64_t spent; /* of the allowance; callers add what they copy more than once */

    /* The rest is private. */
    Extent held;
    char buffer[1024];
} Window;

/* Records a defect, and evaluates to false. */
bool window_reject(Window *window, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* In these, `what` names the part of the file for a defect. */
bool window_contains(Window *window, Extent extent, const char *what);
bool window_read(Window *window, uint64_t offset, void *into, size_t length, const char *what);
/* The string at `index` in a table of strings. */
char *window_dup_string(Window *window, Extent table, uint64_t index, const char *what);
/* How many zero bytes `extent` starts with. This costs none of the allowance. */
uint64_t window_count_zeros(const Window *window, Extent extent);
