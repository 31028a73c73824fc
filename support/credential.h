/*
 * Recognises credentials in text: logins and tokens in addresses, private keys, the tokens of
 * well-known services, and the values of settings such as HF_TOKEN.
 *
 * A finding stops a build, so placeholders ("${TOKEN}", "<password>", "changeme") are none.
 * Everything here is thread-safe, and takes text in any encoding that extends ASCII.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* What is being read. Each finds all that those before it do. */
typedef enum {
    CREDENTIALS_IN_EXAMPLE,  /* only tokens whose form gives them away */
    CREDENTIALS_IN_CODE,     /* random values with a name such as WANDB_API_KEY */
    CREDENTIALS_IN_TEXT,     /* private keys, web addresses and HTTP headers */
    CREDENTIALS_IN_COMMAND,  /* any address, NAME=VALUE, netrc's entries, --password VALUE */
    CREDENTIALS_IN_SETTINGS, /* NAME: VALUE and NAME = VALUE */
} CredentialScope;

typedef struct {
    size_t start, length; /* of the secret part alone */
    const char *kind;     /* such as "a private key" */
} Credential;

/* Of Credential, in the text's order. No two overlap. */
GArray *credential_find_all(const char *text, CredentialScope scope);

/* Whether a word looks drawn at random. Git's commits and the usual digests do not count. */
bool credential_is_opaque(const char *word);
/* Whether a secret is so unlike ordinary text that wherever it turns up, it has been copied. */
bool credential_is_distinctive(const char *value);
