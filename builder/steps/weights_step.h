/* What a model step and COPY --link share: the way from files to layers of weights in the image. */
#pragma once

#include "builder/steps/step.h"

/*
 * Reads only the files that no registry of this build has. `order` needs its files and its reader.
 * With `below`, the folders on the way keep the owners and modes that they have there.
 */
bool weights_step_apply(const BuildOptions *options, WorkingImage *working, const char *title,
                        WeightsOrder order, const Rootfs *below, GError **error);

/* Refuses credentials in entries of a tree, which go into layers with no draft to be searched. */
bool weights_step_screen(WorkingImage *working, const Tree *tree, const GPtrArray *entries,
                         GError **error);
