/* Packs the steps' trees into layers, each of which is uploaded while the next is compressed. */
#pragma once

#include "builder/layers/packer.h"
#include "builder/publish/publish.h"
#include "builder/steps/working_image.h"

enum {
    MOST_RUNNABLE_LAYERS = 125 /* Docker's limit */
};

/*
 * Returns the image, with the base's layers first. No layer that it adds repeats an earlier one.
 * `created` is its date, in Unix time.
 */
Image *export_image(WorkingImage *working, const Packer *packer, int64_t created,
                    Publisher *publisher, GError **error);
