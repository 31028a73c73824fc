/*
 * Suspects: the credentials that a build has been given, and that its steps could thus publish.
 *
 * Whatever enters a build is shown here first: secrets, variables, commands and the context's
 * files. builder/credentials/leaks.h then looks for them in what each step wrote. So a key that a
 * package ships or generates is nobody's finding, and one from the context is found under any name.
 * Each suspect's values are also hidden from all later output.
 */
#pragma once

#include "builder/store/context.h"
#include "support/json.h"

typedef struct {
    char *name;       /* for waivers: a path in the context, a variable, or a secret's ID */
    char *what;       /* such as "a private key from 'id_rsa'" */
    char *remedy;     /* a sentence without its capital and stop */
    GBytes *content;  /* of a file or secret, less the space at its end; may be NULL */
    GPtrArray *marks; /* strings that give it away within any file */
} Suspect;

typedef struct Suspects Suspects;

/* `secrets` is of Secret, and may be NULL. Borrows the store. */
Suspects *suspects_new(const Store *store, const GPtrArray *secrets);
Suspects *suspects_ref(Suspects *suspects);
void suspects_unref(Suspects *suspects);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Suspects, suspects_unref)

/* Of Suspect. */
const GPtrArray *suspects_get_all(const Suspects *suspects);

/* Each is NAME=VALUE. Those that the `base` has too are not the user's. Both may be NULL. */
void suspects_add_variables(Suspects *suspects, GStrv variables, GStrv base);
void suspects_add_command(Suspects *suspects, GStrv argv);

typedef struct {
    const Context *context;
    const GPtrArray *entries; /* of Entry */
    /* Of their names and content, so that the same files are read only once. */
    const Digest *fingerprint;
    const char *alias; /* the path that a single file will have in the image; may be NULL */
    bool unpacks;      /* the one entry is read as an archive, whatever its name and size */
    bool is_heredoc;   /* so no ignore file can leave it out */
} SuspectFiles;

bool suspects_add_files(Suspects *suspects, const SuspectFiles *files, GError **error);
/*
 * Adds those of the entries that are copies of a --secret, and counts them. The count belongs in
 * the step's key, since a run without that secret saw nothing wrong with them.
 */
guint suspects_add_secret_files(Suspects *suspects, const Context *context,
                                const GPtrArray *entries);

/* Whether a file is the suspect, or holds a part of it. */
bool suspect_is_in(const Suspect *suspect, GBytes *content);
/* The same by the size alone: false if it cannot be. */
bool suspect_may_be_in(const Suspect *suspect, uint64_t size);
