/* Looks through the small files in a tar or ZIP archive, such as a wheel, without unpacking it. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool (*wants)(const char *path, uint64_t size, void *context);
    void (*visit)(const char *path, GBytes *content, void *context);
    void *context;
} MemberVisitor;

/* Whether the name is an archive's, and it is small enough to look through in passing. */
bool members_are_worth_reading(const char *path, uint64_t size);
/* Visits as much as can be read, which is nothing if the file is no archive. */
void members_visit(int fd, const MemberVisitor *visitor);
