/*
 * Takes credentials out of text that is shown or kept. Unlike support/credential.h, this errs on
 * the side of hiding. All functions are thread-safe, and give a copy.
 */
#pragma once

#include <glib.h>

#define REDACTED "***"

/* From now on, redact_message() hides this value wherever it stands. */
void redact_remember(const char *value);

/* For all that is printed: hides what was remembered, and each address's login, query and tokens.
 */
char *redact_message(const char *text);
/*
 * For a command that is published, as in an image's history. Hides passwords and tokens. Since any
 * part of a path may be one, an address keeps only its host and the name of its file.
 */
char *redact_command(const char *text);
/*
 * For telling whether two texts ask for the same: hides what changes when a token is renewed. The
 * path of a file or repository stays whole, since another may hold something else.
 */
char *redact_renewable(const char *text);
/* Hides the folders of each address that look like tokens, and nothing else. */
char *redact_path_tokens(const char *text);
