/* Which micromamba will do, its maker's release for machines that have none, and its errors. */
#pragma once

#include "builder/sandbox/sandbox.h"

/* The path of the host's own, or NULL. */
char *micromamba_find_on_host(void);

/* Judges the output of `micromamba --version`. */
bool micromamba_check_version(const char *output, GError **error);

/*
 * The path, in the sandbox's store, of the release that data/micromamba.tsv pins. It is downloaded
 * once: from `mirrors.micromamba` if the site has that, else from its maker.
 */
char *micromamba_fetch(const Sandbox *sandbox, const char *platform, GError **error);

#define CHANNEL_REMEDY                                                                             \
    "check the channel's address; if it is private, give the step its token with --secret"

/*
 * Turns what a failed command wrote, and its JSON `answer` (may be NULL), into an error without
 * secrets: ERROR_NOT_FOUND if there was no solution. `locked` says that a lock file chose the
 * packages. Returns false.
 */
bool micromamba_explain(const Sandbox *sandbox, const json_t *answer, const char *output,
                        bool locked, GError **error);
