/*
 * Private indexes: how a step's secrets reach an installer.
 *
 * The secret called "netrc" is the installer's netrc file. Every secret is also a variable, so
 * ${ID} works in the address of a mirror, channel or index. Keep such an address as it was written,
 * expand it only on its way into a command, and pass whatever comes back through
 * index_auth_redact() or url_without_credentials() before it reaches a pin, a file or a message.
 */
#pragma once

#include "builder/sandbox/sandbox.h"

/* The netrc file's path inside the sandbox, or NULL if the step has none. */
const char *index_auth_get_netrc(const Sandbox *sandbox);

/* For Command.env: ID=VALUE for each secret whose ID can name a variable, and NETRC. Never NULL. */
GStrv index_auth_dup_env(const Sandbox *sandbox);

/*
 * Replaces each ${NAME} with that secret, less its line end, or else with the step's variable.
 * Within a URL's user and password, the value is percent-encoded. An unknown name is ERROR_USAGE.
 */
char *index_auth_expand(const Sandbox *sandbox, const char *text, GError **error);
/* The reverse, for secrets only: each one's value, plain or encoded, becomes ${ID}. */
char *index_auth_redact(const Sandbox *sandbox, const char *text);

/*
 * Git hands a repository's address to its helpers as an argument, which every user of the host can
 * read. This gives `text` without the logins of the HTTP addresses that follow `lead`, such as
 * "git+", and sets the variables in `*env` with which Git finds them.
 */
char *git_logins_move(const char *text, const char *lead, GStrv *env);

/* Drops "user:password@" and conda's "/t/TOKEN" from every URL in `text`. */
char *url_without_credentials(const char *text);
/* Drops the query, where a token may be too, from every URL in `text`. */
char *url_without_query(const char *text);
