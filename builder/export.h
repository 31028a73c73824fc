/* Packs the steps' trees into layers, each of which is uploaded while the next is compressed. */
#pragma once

#include "builder/publish/publish.h"
#include "builder/steps/working_image.h"

enum {
    MOST_RUNNABLE_LAYERS = 125 /* Docker's limit */
};

typedef struct {
    Compression compression;
    uint64_t most_layer_bytes; /* 0 for the default */
    int64_t created;           /* the image's date, in Unix time */
} ExportOptions;

/* Returns the image, with the base's layers first. No layer that it adds repeats an earlier one. */
Image *export_image(WorkingImage *working, const ExportOptions *options, Publisher *publisher,
                    GError **error);
