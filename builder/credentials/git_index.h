/* The files that a Git repository tracks, as gitformat-index(5) has them for SHA-1. */
#pragma once

#include <glib.h>

/* Path -> the ID of its content, in hex. Stops quietly at what it does not understand. */
GHashTable *git_index_parse(GBytes *index);
/* The ID that Git gives a file of this content. */
char *git_dup_blob_id(GBytes *content);
