/*
 * Which files of a build context hold credentials.
 *
 * A file's path says how closely it is read: .env and its like for any setting that sounds secret,
 * other text for keys and addresses, code for random values with a secret's name, and the code of
 * tests and examples only for tokens of a well-known form. Templates, test data and installed
 * packages are not read.
 */
#pragma once

#include <stdint.h>

#include "support/credential.h"

/* Raise it whenever more comes to be found, since clean contexts are remembered. */
#define CREDENTIAL_FILE_FORMAT 2

/* Whether a file is worth reading. `path` is relative, to a context or an archive. */
bool credential_file_is_candidate(const char *path, uint64_t size);
/* The same for a folder or an archive: false if nothing in it would be. */
bool credential_file_may_lie_in(const char *path);

/* Adds the secret values to `values`, and says what the first is. NULL if there is none. */
const char *credential_file_read(const char *path, GBytes *content, GPtrArray *values);
/* The same for any text. */
const char *credential_text_read(const char *text, CredentialScope scope, GPtrArray *values);
