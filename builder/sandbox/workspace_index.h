/* What a workspace remembers of each of its files. For workspace*.c only. */
#pragma once

#include "builder/sandbox/workspace.h"

/* No change to a file, nor another file in its place, leaves these as they were. */
typedef struct {
    uint64_t inode;
    int64_t born, changed; /* nanoseconds; `born` is 0 where the disk does not say */
    mode_t type;           /* 0 if there is no such file */
} Stamp;

Stamp stamp_read(const Tree *tree, const char *path);
bool stamp_is_same_file(Stamp a, Stamp b);
bool stamp_equal(Stamp a, Stamp b);

typedef struct {
    Stamp copy;
    Stamp source;         /* of the file that it was copied from; zero for a link to the draft's */
    GHashTable *children; /* of a directory: name -> WorkspaceFile */
} WorkspaceFile;

struct Workspace {
    Tree *files;
    WorkspaceFile *top;
};
