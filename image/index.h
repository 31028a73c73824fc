/* An index of images, one for each platform. */
#pragma once

#include "image/graph.h"
#include "image/image.h"

/*
 * Lists `images` (of Image) in the order of their platforms, none of which may come twice. It is in
 * Docker's form if they all are. `annotations` may be NULL.
 */
GBytes *index_assemble(const GPtrArray *images, const json_t *annotations, GError **error);
/* Each Image of the index that `image` was chosen from, or else that one alone. */
GPtrArray *index_list_images(Image *image, GError **error);
