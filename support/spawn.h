/* Runs a program of the host to its end, in no sandbox. It is killed if cukiln dies. */
#pragma once

#include "support/error.h"

/* All borrowed. Only `argv` is needed. */
typedef struct {
    const char *const *argv; /* argv[0] is looked up on PATH */
    const char *const *env;  /* in place of this process's */
    const char *directory;
    const char *input;
    bool shows_errors;      /* on cukiln's own standard error, so `errors` stays NULL */
    bool keeps_descriptors; /* those that do not close on exec anyway */
} Spawn;

typedef struct {
    int wait_status;
    char *output, *errors;
} SpawnResult;

void spawn_result_clear(SpawnResult *result);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SpawnResult, spawn_result_clear)

/* Fails only if the program cannot start. */
bool spawn_try(const Spawn *spawn, SpawnResult *result, GError **error);
