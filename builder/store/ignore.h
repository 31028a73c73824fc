/* A build context's .dockerignore or .containerignore, with Docker's rules. */
#pragma once

#include "support/error.h"

typedef struct IgnoreList IgnoreList;

/* `name` serves error messages. */
IgnoreList *ignore_list_parse(const char *text, const char *name, GError **error);
void ignore_list_free(IgnoreList *list);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(IgnoreList, ignore_list_free)

/* `path` is relative to the context. The last pattern that matches it, or a parent, decides. */
bool ignore_list_excludes(const IgnoreList *list, const char *path);
/* Whether an exception could bring back something below the excluded `directory`. */
bool ignore_list_may_readmit(const IgnoreList *list, const char *directory);

/* The line that excludes `path` and nothing else. */
char *ignore_line_for(const char *path);
