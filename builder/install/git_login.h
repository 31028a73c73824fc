/*
 * Git hands a repository's address to its helpers as an argument, which every user of the host can
 * read. A process's variables are private, so logins travel there instead.
 */
#pragma once

#include <glib.h>

/*
 * Gives `text` without the logins of the HTTP addresses that follow `lead`, such as "git+", and
 * sets the variables in `*env` with which Git finds them.
 */
char *git_logins_move(const char *text, const char *lead, GStrv *env);
