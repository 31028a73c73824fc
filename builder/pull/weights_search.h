/* Finds layers of weights where earlier builds have published them. */
#pragma once

#include "builder/host/host.h"
#include "builder/layers/weights.h"

/*
 * Offers the store what it lacks for `order`, from the images that `addresses` name. With
 * `tries_other_tags`, also from others in their repositories. What cannot be read is passed over.
 */
void weights_search(const Host *host, const WeightsOrder *order, const GPtrArray *addresses,
                    bool tries_other_tags);
