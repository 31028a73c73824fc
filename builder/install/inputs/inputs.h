/*
 * All that an installer reads from outside its request: the build context, addresses, the site's
 * settings, and files that earlier steps put in the image.
 *
 * An installer has no other way to those, which `make lint` checks. Reading something also records
 * it, and reading it again gives the same answer, so the record is what the step really used.
 *
 * A step lets the installer describe its request, makes the cache key from the record, and
 * seals it. If the step then reads anything more, its result is dropped, and it starts again under
 * the fuller key. So an input that describe() overlooks costs time, and never gives a wrong image.
 *
 * Some inputs cannot be known without the network or the image, so the lock file's `inputs` digest
 * leaves them out. The lock file lists those as `reads`, which are compared as the step runs.
 */
#pragma once

#include "builder/credentials/suspects.h"
#include "builder/sandbox/sandbox.h"
#include "builder/store/account.h"

typedef struct Inputs Inputs;

/* All borrowed. Only `context_dir` is needed to read files of the context. */
typedef struct {
    const char *context_dir;
    const char *recipe_file; /* for its ignore file; may be NULL */
    const Store *store;
    const Network *network; /* with NULL, every address reads as empty, and there are no settings */
    Suspects *suspects;     /* is shown the projects and wheels that are read; may be NULL */
    const char *micromamba; /* --micromamba; may be NULL */
    /* Of Digest: the image's trees that came from copies and commands. May be NULL. */
    const GArray *unpinned_trees;
} InputSources;

Inputs *inputs_new(InputSources sources);
void inputs_free(Inputs *inputs);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Inputs, inputs_free)

/* The context */

/* As host_path_resolve(). The functions below take what it gives. */
char *inputs_resolve(Inputs *inputs, const char *path, GError **error);
/* The same for all that a shell pattern, or else a plain path, names from `folder`. Sorted. */
GPtrArray *inputs_glob(Inputs *inputs, const char *folder, const char *pattern);
/* Borrowed. */
const char *inputs_read_file(Inputs *inputs, const char *path, uint64_t limit, GError **error);
/* Whatever its line ends: a checkout on Windows is no reason to call a lock file stale. */
Digest inputs_digest_text(const char *text);
/* The path as the user would type it, for messages. */
char *inputs_dup_shown_path(const Inputs *inputs, const char *path);

/*
 * A wheel or a project. Within a folder these see what a copy step would, less environments,
 * images, bytecode and lock files, which change without the project changing.
 */
bool inputs_digest_path(Inputs *inputs, const char *path, Digest *digest, GError **error);
/* Build backends write into a project, so they get a copy, at the same place under `to`. */
bool inputs_copy_path(Inputs *inputs, const char *path, const char *to, const Account *owner,
                      GError **error);

/* Addresses and the image */

/* `url` may hold ${ID}, and the secret "netrc" may supply its login. Borrowed. */
const char *inputs_read_url(Inputs *inputs, const Sandbox *sandbox, const char *url, uint64_t limit,
                            GError **error);
/* For a file that decides the solution. */
char *inputs_read_image_file(Inputs *inputs, const Rootfs *rootfs, const char *path,
                             GError **error);
/* The same for one that only the solver's program will open, or a folder of them. */
void inputs_note_image_path(Inputs *inputs, const Rootfs *rootfs, const char *path);
/* The same for what a program in the image has found out. */
void inputs_note_finding(Inputs *inputs, const char *name, const char *text);

/* The site. An installer sees only the settings that its describe() has asked for. */

/* Borrowed. It starts with no mirrors. */
const Network *inputs_get_network(const Inputs *inputs);
void inputs_use_mirrors(Inputs *inputs, const char *const *names);
/* Each adds that tool's mirrors, the host's own settings for it, and the user's copy of it. */
bool inputs_use_pip(Inputs *inputs, GError **error);
bool inputs_use_conda(Inputs *inputs, const Sandbox *sandbox, GError **error);

/* What the host's pip says about where packages are: name -> value. Borrowed; may be NULL. */
json_t *inputs_get_pip_settings(const Inputs *inputs);
/* The same for conda, as in conda/condarc.h, with variables expanded. */
json_t *inputs_get_conda_settings(const Inputs *inputs);
/* The path of the "uv" or "micromamba" that the user chose, or NULL. */
const char *inputs_get_program(const Inputs *inputs, const char *name);

/* For the step */

/* Gives the record for the cache key. With `locked_reads`, the step's reads must equal those. */
json_t *inputs_seal(Inputs *inputs, const json_t *locked_reads);
/* Fails if the step has to start again. An installer may call it, to waste less work. */
bool inputs_check(const Inputs *inputs, GError **error);
/* Call it once the step has succeeded on `below`, since only then does a missing read count. */
bool inputs_finish(Inputs *inputs, const Rootfs *below, GError **error);
/* The name of something that was read and is not in the key, or NULL. */
const char *inputs_get_unkeyed(const Inputs *inputs);
/* The name of a read that differs from `locked_reads`, or NULL. */
const char *inputs_get_stale(const Inputs *inputs);
/* Whether an address was read as empty, for want of a `network`. */
bool inputs_skipped_addresses(const Inputs *inputs);
/* For the lock file: name -> digest. Borrowed. */
json_t *inputs_get_reads(const Inputs *inputs);
