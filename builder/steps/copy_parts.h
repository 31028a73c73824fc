/* Shared between the files of the copy step. */
#pragma once

#include "builder/steps/copy.h"
#include "builder/store/context.h"
#include "image/layer_read.h"
#include "support/file.h"

/* One file or folder to copy. */
typedef struct {
    Context *context; /* borrowed from the Copy */
    char *name;
    GPtrArray *entries; /* what context_scan() gave */
    char *commit;       /* if set, it stands for the entries in cache keys */
    bool unpack;        /* if it turns out to be an archive */
    SourceKind kind;
} CopyItem;

struct Copy {
    const CopyRequest *request;
    const Host *host;
    Suspects *suspects;
    GPtrArray *contexts;
    GPtrArray *folders; /* of TempDir: what was fetched */
    GPtrArray *items;
    char *destination;
    bool into_directory;
    char *owner; /* NULL for root, or whoever owns a file in its image or archive */
    bool is_for_mount;
    GHashTable *linked; /* the entries that are in layers of their own, and so are not written */
};

/* For --link: adds large files as weights, and says so in `inputs`. */
bool copy_link_large_files(Copy *copy, const Supply *supply, const char *title, json_t *inputs,
                           GError **error);

/* Downloads a URL into `folder`, or finds it in the store by its checksum. Gives the file's path.
 */
char *copy_fetch_url(const Copy *copy, const char *url, const char *folder, GError **error);
/* The name that a download has in a destination folder. */
char *copy_name_url(const char *url);
/* Checks out `ref`, or HEAD without one, in `folder`. Gives the commit. */
char *copy_fetch_git(const Copy *copy, const char *remote, const char *ref, const char *folder,
                     GError **error);

/* Whether the file is a tar archive, plain or packed by gzip, bzip2, xz or zstd. */
bool tarball_is_one(int fd);
/* For a file that seems to be none: fails if a limit of the decompressor hides what it holds. */
bool tarball_rule_out(int fd, const char *name, GError **error);
bool tarball_read(int fd, EntryVisitor visit, void *context, GError **error);
