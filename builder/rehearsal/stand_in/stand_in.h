/*
 * The library that a rehearsal lends to an image, in the place of NVIDIA's. It computes nothing.
 *
 * It implements only what NVIDIA's public headers declare, from which its numbers and layouts come.
 * Programs reach it through the shims of builder/rehearsal/shim.h, by the names in
 * data/functions.txt. One function serves several whose first arguments agree, and leaves out the
 * arguments that it does not read. It calls nothing that glibc 2.17 lacks.
 */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

#include "builder/rehearsal/stand_in/node.h"
#include "builder/smoke/probe/old_glibc.h"

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define STAND_IN(type, name, ...)                                                                  \
    __attribute__((visibility("default"))) type stand_in_##name(__VA_ARGS__);                      \
    type stand_in_##name(__VA_ARGS__)

/* For an argument that only holds its place. */
#define UNUSED __attribute__((unused))
#define UNREAD_(counter) UNUSED void *unread##counter
#define UNREAD_NUMBERED(counter) UNREAD_(counter)
#define UNREAD UNREAD_NUMBERED(__COUNTER__)
/* NOLINTEND(bugprone-macro-parentheses) */

#define CALLER __builtin_return_address(0)

/* The runtime and the driver agree on these. */
typedef enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_CONFIGURATION = 9,
    INSUFFICIENT_DRIVER = 35,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    NO_KERNEL_IMAGE = 209,
    UNSUPPORTED_PTX = 222,
    NOT_SUPPORTED = 801,
} Status;

/* device.c */

extern NodeModel node;
extern char primary_context;
int device_count(void);
int device_attribute(int attribute);
void device_get_uuid(unsigned char uuid[16]);

/* events.c */

void note(const char *key, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* These two tell only the first few of their kind. */
void note_read(const char *how);
Status note_unmodelled(const char *what);
/* An error that the node would give. `address` is in the file at fault, and either may be NULL. */
Status note_error(Status error, const void *address, const char *kernel);
/* The program goes on using the GPU, so an earlier error has not ended it. */
void note_work(void);
/* Keeps a failure for cudaGetLastError(), as the runtime does and the driver does not. */
Status runtime_result(Status status);
/* A value that no other handle has. */
void *handle_new(void);

/* memory.c */

void memory_note_launch(void);
bool memory_is_device(const void *address);
uint64_t memory_in_use(void);
/* Addresses on the device that do not count, since each module's variables are few. */
void *memory_for_variable(void);

/* contents.c */

/* Something may have written anywhere on the device. */
void contents_forget(void);

/* fatbin.c */

typedef struct {
    Status status;
    int capability; /* of the code that would be loaded */
} Loading;

/* What the node's driver would make of a fatbin, its wrapper, a cubin or PTX. */
Loading code_load(const void *code);
