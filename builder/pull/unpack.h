/* Turns an image's layers into trees. */
#pragma once

#include "builder/host/host.h"
#include "builder/store/rootfs.h"

/* One tree for each layer. Downloads and unpacks only the layers whose trees the store lacks. */
Rootfs *unpack_image(const Host *host, const Image *image, GError **error);
/* Spares the unpacking of a layer, given its chain ID and a draft that equals it. */
bool unpack_adopt_draft(const Store *store, Tree *draft, const Digest *id, GError **error);

/* The same files. For an image that was built here, its steps' trees stand in for their layers. */
Rootfs *unpack_to_run(const Host *host, const Image *image, GError **error);
/* Notes which trees make up the layers above the base's. `tree_ids` is NULL if there are none. */
bool unpack_record_steps(const Store *store, const Image *image, guint base_layers,
                         const char *const *tree_ids, GError **error);
