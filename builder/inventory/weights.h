/* How an image tells of its models and their weights, so that nobody has to download those. */
#pragma once

#include "image/descriptor.h"
#include "image/entry.h"

/* A JSON array of {name, source, revision, license, path, size, weights, hub_cache}. */
#define MODELS_LABEL "io.cukiln.models"
/* Of a layer that holds only large files of data: a JSON array of [path, size, mode, uid, gid]. */
#define WEIGHTS_FILES_ANNOTATION "io.cukiln.weights.files"

/* The label's well-formed models, in a new array. */
json_t *models_read_label(const json_t *config);
/* Takes the place of a model at the same path. */
void models_add_to_label(json_t *config, json_t *model);

/* The value of that annotation, for the files among these entries. */
json_t *weights_describe_files(const GPtrArray *entries);
/* Those and their parents, with no times. NULL unless the layer has an annotation that fits it. */
GPtrArray *weights_list_entries(const Descriptor *layer);

/* In order of preference. */
typedef enum {
    WEIGHTS_SAFETENSORS,
    WEIGHTS_PICKLE,
    WEIGHTS_GGUF,
    WEIGHTS_ONNX,
    WEIGHTS_KERAS,
    WEIGHTS_FLAX,
    WEIGHTS_OTHER,
    WEIGHTS_NONE,
} WeightsFormat;

/* By a file's name. A pickle may hold anything, and so may a name that ends in .bin. */
WeightsFormat weights_format_of(const char *path);

/* Whether a file of this size could be a pointer of Git LFS, and whether this text is one. */
bool lfs_pointer_may_have_size(uint64_t size);
bool lfs_is_pointer(const char *text);
