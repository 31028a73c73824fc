/*
 * The whole pipeline: for each platform carry out the plan, gate the trees and stream the layers,
 * and then name the image or the index.
 *
 * A name appears in the store or at a destination only after every gate of every platform has
 * passed.
 */
#pragma once

#include "builder/gates.h"
#include "builder/publish/files.h"
#include "builder/stages.h"

/* Where the result goes. All but `names` may be empty. */
typedef struct {
    GPtrArray *names;        /* of Address: its tags in the store */
    GPtrArray *destinations; /* of Address */
    GArray *files;           /* of FilesOutput */
    GPtrArray *caches_from;  /* of Address */
    GPtrArray *caches_to;    /* of Address */
    bool caches_all_stages;  /* in those */
    bool attaches_cache;     /* at the destinations */
    bool replaces_cache;     /* where a destination's tag holds one */
    bool as_docker;          /* under Docker's manifest */
} BuildOutputs;

/* All borrowed. */
typedef struct {
    const Host *host;
    const GArray *platforms; /* of BuildOptions; at least one */
    BuildOutputs outputs;
    GateOptions gates;
    GStrv labels;              /* NAME=VALUE; may be NULL */
    GStrv annotations;         /* likewise */
    json_t *index_annotations; /* may be NULL */
    json_t *from_git;          /* more annotations; may be NULL */
    Compression compression;
    int64_t date; /* of the image, in seconds since 1970 */
    bool sbom, provenance;
    const Address *failure_name; /* for what a failed build leaves; may be NULL */
} BuildRequest;

typedef struct {
    const BuildOptions *options;
    GateResults gates;
    json_t *slim; /* NULL without --slim */
    Image *image;
    GBytes *sbom;
} PlatformResult;

/* Starts as { 0 }, and is filled in as far as the build gets. */
typedef struct {
    GPtrArray *platforms; /* of PlatformResult */
    Descriptor *root;     /* the index, or the only manifest */
    uint64_t pushed_bytes;
    json_t *replaced_layers; /* of the manifest that had the name before; may be NULL */
} BuildResult;

void build_result_clear(BuildResult *result);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BuildResult, build_result_clear)
/* Of Image, borrowed from a build that has succeeded. */
GPtrArray *build_result_list_images(const BuildResult *result);

/* Tries the layouts and archives that the build would write, and changes none. */
bool build_check_files(const BuildRequest *request, GError **error);

bool build_image(const BuildRequest *request, BuildResult *result, GError **error);
