/*
 * The scanner: one layer's entries, with what the interesting files among them hold.
 *
 * A tree and the tar that it was unpacked from give the same result, which depends on nothing else.
 */
#pragma once

#include "builder/inventory/binary.h"
#include "builder/inventory/package.h"
#include "builder/store/tree_scan.h"
#include "image/entry.h"
#include "support/source.h"

typedef struct ScannedFile {
    Entry *entry;        /* the store keeps no time, and only a folder's xattrs */
    Binary *binary;      /* may be NULL */
    GPtrArray *packages; /* of Package, if this is an installer's record; otherwise NULL */
    GBytes *content;     /* if scan_keeps_content(), or a pointer of Git LFS; a NUL follows it */
} ScannedFile;

ScannedFile *scanned_file_new(void);

/* A scan is an array of ScannedFile, in the layer's order. */
GPtrArray *scan_new(void);
/* `known` maps the paths of files that must not be opened to ScannedFile, whose binary it takes. */
GPtrArray *scan_tree(const Tree *tree, GHashTable *known, unsigned jobs, GError **error);
/* The same for only what `filter` passes. */
GPtrArray *scan_part_of_tree(const Tree *tree, PathFilter filter, void *context, unsigned jobs,
                             GError **error);
/* Reads a layer's blob. Holds one ELF file at a time in `scratch_dir`. */
GPtrArray *scan_stream(Source *blob, const char *scratch_dir, GError **error);

/*
 * The small files that are kept whole: the system's settings, and those in which packages tell
 * their version or build. The latter go by common names, so that a new row in workloads.txt needs
 * no rescan.
 */
bool scan_keeps_content(const char *path);

/* Whether a file is worth opening to see if it is a program or a library. */
bool scan_may_be_binary(const Entry *entry);

/* Stored scans of another format are ignored. Raise it whenever the scanner's result changes. */
#define SCAN_FORMAT 8

json_t *scan_to_record(GPtrArray *scan);
/* NULL for a NULL, damaged or outdated record. It may have come from a registry's cache. */
GPtrArray *scan_from_record(const json_t *record);
