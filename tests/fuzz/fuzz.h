/*
 * The fuzz targets. `make fuzz` runs them under libFuzzer, and the unit tests replay their seeds.
 *
 * Each has NAME.c, NAME.dict and seeds/NAME/. It is handed `size` bytes that a NUL follows, and
 * aborts if a property does not hold. Once a finding is mended, its input joins the seeds.
 */
#pragma once

#include "support/error.h"

typedef void FuzzFunction(const char *data, size_t size);

FuzzFunction fuzz_binary, fuzz_credential, fuzz_dockerfile, fuzz_fields, fuzz_inventory, fuzz_layer,
    fuzz_lock, fuzz_model, fuzz_nvidia_smi, fuzz_project, fuzz_recipe, fuzz_reference,
    fuzz_rehearsal, fuzz_requirement;

/* Parts of fuzz_requirement(). */
FuzzFunction fuzz_nvidia_require, fuzz_range, fuzz_workloads;

/* NULL if there is none of that name. */
FuzzFunction *fuzz_find(const char *name);
void fuzz_run(FuzzFunction *target, const void *data, size_t size);

#define PROPERTY(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *what);

/*
 * Whether `call`, which uses a GError *error in scope, succeeded. It must set an error exactly
 * when it fails, and blame the user.
 */
#define ACCEPTS(call) fuzz_judge(__FILE__, __LINE__, !!(call), &error)
static inline bool fuzz_judge(const char *file, int line, bool succeeded, GError **error)
{
    if (succeeded ? *error != NULL : !error_is(*error, ERROR_USAGE))
        fuzz_fail(file, line, *error ? (*error)->message : "it gives no error");
    g_clear_error(error);
    return succeeded;
}

/* A folder that lasts as long as the process. */
const char *fuzz_get_folder(void);
/* Writes a file in that folder, and gives its path. */
char *fuzz_write(const char *name, const char *data, size_t size);
/* A file with no name, open at its start. */
int fuzz_open(const void *data, size_t size);

/* The text as Windows saves it: with CRLF and a byte order mark. NULL if it has either already. */
char *fuzz_dup_for_windows(const char *text);

/*
 * The tars (of GBytes) of an image's layers, from a script that mutates better than a tar does.
 *
 * Each entry is "@KIND PATH [LINK]" at the start of a line, and its content follows that line. The
 * kinds are f, x (executable), d, s, h, p, c, and a: a folder with the extended attribute LINK.
 * "@-" starts the next layer.
 */
GPtrArray *fuzz_make_layers(const char *script, size_t size);
